"""A Run as JSON, and that JSON as text."""

from __future__ import annotations

import linecache
import shlex
from datetime import UTC, datetime
from typing import Any

from perdure.cli.console import brief, table
from perdure.cli.options import DEFAULT_DB
from perdure.records import HistoryEntry
from perdure.run import Run, status_of
from perdure_core.errors import Conflict
from perdure_core.ir.plan import short_id
from perdure_core.values.as_json import as_json
from perdure_runtime.catalog import OpenPlan
from perdure_runtime.store import work
from perdure_runtime.store.runs import Row

Report = dict[str, Any]


def of_row(row: Row, plan: OpenPlan) -> Report:
    result = (
        as_json(plan.program.codec.decode(row.standing.value)) if row.state == "completed" else None
    )
    return {**as_json(status_of(row, plan)), "result": result}


async def summary(run: Run[Any]) -> Report:
    return of_row(await run._read(), run._plan)


async def details(run: Run[Any]) -> Report:
    report = await summary(run) | {"input": await run.input(), "incidents": await run.incidents()}
    report["live_workers"] = await run._store.read(work.live_workers)
    try:
        report |= {"variables": await run.variables(), "steps": await run.steps()}
    except Conflict:  # it cannot be rebuilt, as its reason says
        report |= {"variables": {}, "steps": []}
    return as_json(report)  # type: ignore[no-any-return]


def _time(text: str) -> str:
    return text[:19].replace("T", " ")


def _age(text: str) -> str:
    seconds = (datetime.now(UTC) - datetime.fromisoformat(text)).total_seconds()
    size, unit = next(
        (s, u)
        for s, u in ((86400, "d"), (3600, "h"), (60, "min"), (1, "s"))
        if seconds >= 2 * s or s == 1
    )
    return f"{max(seconds, 0) // size:.0f} {unit}"


def summary_text(report: Report, db: str) -> str:
    rows = [
        ("run", report["run_id"]),
        ("flow", f"{report['flow']} ({short_id(report['plan_id'])})"),
        ("state", report["state"]),
    ]
    if report["state"] == "completed":
        rows.append(("result", brief(report["result"])))
    if report["reason"]:
        rows.append(("reason", report["reason"]))
    if report["file"]:
        rows.append(("at", f"{report['file']}:{report['line']}"))
    for wait in report["waiting_for"][:3]:
        if wait["kind"] == "signal":
            words = ["perdure", "runs", "signal", report["run_id"], wait["name"], "JSON"]
            rows.append(("next", shlex.join(words + ["--db", db] * (db != DEFAULT_DB))))
    if "input" in report:
        rows += _detail_rows(report)
    return table(rows)


def _detail_rows(report: Report) -> list[tuple[str, str]]:
    rows = []
    if report["state"] in ("running", "compensating") and not report["live_workers"]:
        rows.append(("next", "no worker is up; start one with `perdure worker APP`"))
    if report["file"] and (line := linecache.getline(report["file"], report["line"]).strip()):
        rows.append(("source now", line))
    rows += [
        ("started", _time(report["created_at"]) + " UTC"),
        ("token", report["token"]),
        ("input", brief(report["input"])),
    ]
    rows += [
        ("variable", f"{name} = {brief(value, 200)}") for name, value in report["variables"].items()
    ]
    for step in report["steps"]:
        phase = (
            "unknown"
            if step["unknown"]
            else {"ready": "due or running", "sent": "dispatched"}.get(step["phase"], step["phase"])
        )
        text = (
            f"{step['number']} {'undo of ' * (step['role'] == 'undo')}{step['step']}: {phase},"
            f" began {_age(step['since'])} ago"
        )
        if step["heartbeat_at"]:
            text += f", heartbeat {_age(step['heartbeat_at'])} ago: {brief(step['progress'], 200)}"
        rows.append(("step", f"{text}, key {step['key']}"))
    return rows + [("INCIDENT", incident) for incident in report["incidents"]]


def list_text(reports: list[Report]) -> str:
    rows = [
        (
            r["run_id"],
            r["flow"],
            r["state"],
            _time(r["updated_at"]),
            (r["reason"] or brief(r["result"]) * (r["state"] == "completed"))[:70],
        )
        for r in reports
    ]
    return (
        table([("RUN", "FLOW", "STATE", "UPDATED (UTC)", "DETAIL"), *rows]) if rows else "no Runs"
    )


def history_json(entries: list[HistoryEntry]) -> list[Report]:
    return [
        as_json({"seq": e.seq, "at": e.at, "kind": e.kind, "step": e.step, **e.detail})
        for e in entries
    ]


def history_text(entries: list[HistoryEntry]) -> str:
    rows = [("SEQ", "TIME (UTC)", "EVENT", "STEP", "DETAIL")]
    for entry in entries:
        hidden = ("run_id", *(["build"] if entry.step else []))
        shown = {
            k: v
            for k, v in as_json(entry.detail).items()
            if k not in hidden and (v or k in ("value", "applied", "compensate"))
        }
        detail = " ".join(f"{key}={brief(value, 100)}" for key, value in shown.items())
        rows.append(
            (
                str(entry.seq),
                entry.at.strftime("%Y-%m-%d %H:%M:%S.%f")[:-3],
                entry.kind,
                entry.step or "",
                detail,
            )
        )
    return table(rows)
