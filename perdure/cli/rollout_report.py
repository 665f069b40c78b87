"""A rollout as JSON and as text."""

from __future__ import annotations

from typing import Any

import msgspec

from perdure.cli.console import table
from perdure_core.ir.plan import short_id
from perdure_runtime.evolution import canary
from perdure_runtime.evolution.gates import Stage
from perdure_runtime.machine.library.recorded import moment
from perdure_runtime.store import heads, rollouts
from perdure_runtime.store.rollouts import SIDES, Rollout, Tally
from perdure_runtime.store.sqlite import Database

_COUNTS = ("started", "completed", "failed", "suspended", "cancelled", "unfinished")


def report(db: Database, rollout: Rollout) -> dict[str, Any]:
    terms, judgement = rollout.terms, canary.judgement_of(db, rollout)
    stages, receipts = canary.stages_of(db, rollout), rollouts.receipts(db, rollout.key)
    is_live, running = rollout.state == "canary", heads.worker_builds(db)
    arms = {
        side: {
            "plan_id": release.plan_id,
            "build": release.pin or None,
            "has_worker": release.pin in running if release.pin else bool(running),
            **_total(stages, side),
        }
        for side, release in zip(SIDES, (terms.baseline, terms.candidate))
    }
    return {
        "flow": rollout.flow,
        "state": rollout.state,
        "percent": _plain(rollout.percent),
        "baseline": terms.baseline.plan_id,
        "candidate": terms.candidate.plan_id,
        "stages": [*map(_plain, terms.stages), 100],
        "paused": is_live and rollout.paused,
        "awaiting_approval": is_live and canary.awaits_approval(rollout, judgement),
        "answer": judgement.answer,
        "reason": judgement.reason if is_live else receipts[-1].reason,
        "arms": arms,
        "gates": [reading._asdict() for reading in judgement.readings],
        "decisions": [
            msgspec.to_builtins(each) | {"at": moment(each.at).isoformat(timespec="seconds")}
            for each in receipts
        ],
    }


def _plain(percent: float) -> float:
    return int(percent) if percent % 1 == 0 else percent


def _total(stages: list[Stage], side: str) -> dict[str, int]:
    names = (*Tally.__struct_fields__, "unfinished")
    return {name: sum(getattr(getattr(stage, side), name) for stage in stages) for name in names}


def text_of(found: dict[str, Any]) -> str:
    flow, is_live = found["flow"], found["state"] == "canary"
    steps = " > ".join(f"[{p}%]" if p == found["percent"] else f"{p}%" for p in found["stages"])
    state = found["state"].replace("_", " ") + ", paused" * found["paused"]
    lines = [f"{flow}: {state}   {steps}"]
    lines += [f"{found['answer']}: {found['reason']}" if is_live else found["reason"]]
    if found["awaiting_approval"]:
        lines += [f"waiting for `perdure rollout promote {flow}`"]
    arms = [
        [side, short_id(arm["plan_id"]), arm["build"] or "any", *(str(arm[c]) for c in _COUNTS)]
        for side, arm in found["arms"].items()
    ]
    lines += ["", table([["ARM", "PLAN", "BUILD", *map(str.upper, _COUNTS)], *arms])]
    if not is_live and any(arm["unfinished"] for arm in found["arms"].values()):
        lines += [
            "these are the counts when it ended; `perdure runs list` has the Runs as they are"
        ]
    lines += [
        f"no worker of the {side}'s build is up, so its Runs wait; start one"
        for side, arm in found["arms"].items()
        if is_live and arm["build"] and not arm["has_worker"]
    ]
    gates = [
        [gate["gate"], str(gate["baseline_bad"]), str(gate["candidate_bad"])]
        + [_progress(gate[test], gate[f"{test}_needed"]) for test in ("worse", "as_good")]
        for gate in found["gates"]
    ]
    lines += ["", table([["RUNS THAT", "BASELINE", "CANDIDATE", "IS WORSE", "IS AS GOOD"], *gates])]
    decisions = [
        [each["at"], each["action"], f"{each['percent']:g}%", each["actor"], each["reason"]]
        for each in found["decisions"]
    ]
    return "\n".join([*lines, "", table([["WHEN", "DECISION", "TO", "BY", "WHY"], *decisions])])


def _progress(wealth: float, needed: float) -> str:
    return "shown" if wealth >= needed else f"{wealth:.1f} of {needed:g}"
