"""`rollout shadow`: what a candidate would have done on a flow's Runs."""

from __future__ import annotations

import dataclasses
from collections import Counter
from typing import TYPE_CHECKING, Annotated, Any

import typer

from perdure.cli import options
from perdure.cli.clients import with_client
from perdure.cli.console import NO, brief, verb
from perdure.cli.migrating import Ids
from perdure_core.errors import UsageError

if TYPE_CHECKING:
    from perdure.client import AsyncClient
    from perdure.shadowing import Shadowed
    from perdure_core.ir.plan import Plan
    from perdure_runtime.store.sqlite import Database

verbs = typer.Typer()

_SHOWN_RUNS, _WIDTH = 20, 200
_WORDS = {
    "added": "would also call {step} with {candidate}",
    "removed": "would not call {step} with {recorded}",
    "arguments": "would call {step} with {candidate}, not {recorded}",
    "order": "would call {step} in another order",
    "outcome": "would come to {candidate}, not {recorded}",
}


def _candidate(argument: str, location: str) -> Plan:
    """For a flow's name, that of its rollout."""
    from perdure.cli.versions import load_version
    from perdure.transactions import transact
    from perdure_runtime.store import heads, plans, rollouts

    def of_rollout(db: Database) -> Plan | None:
        if argument not in heads.names(db):
            return None
        if not (latest := rollouts.of_flow(db, argument, limit=1)):
            raise UsageError(
                f"{argument} has had no rollout, so it has no candidate; name the version to"
                f" rehearse, as in file.py:{argument}"
            )
        return plans.load(db, latest[0].terms.candidate.plan)

    return transact(location, of_rollout) or load_version(argument, location).plan


def _assumed(arguments: list[str]) -> dict[str, Any]:
    from perdure.targets import read_json

    pairs = [each.partition("=") for each in arguments]
    if not all(sign for _, sign, _ in pairs):
        raise UsageError("--assume takes a step's name and its result, such as 'risk=0.1'")
    return {step: read_json(value, f"--assume {step}") for step, _, value in pairs}


def _lines(run: Shadowed) -> str:
    lines = [
        _WORDS[each.kind].format(
            step=each.step,
            recorded=brief(each.recorded, _WIDTH),
            candidate=brief(each.candidate, _WIDTH),
        )
        for each in run.differences
    ]
    lines += [f"stopped: {run.stopped}"] * bool(run.stopped)
    return "\n  ".join([f"{run.run_id}: {run.verdict}", *lines])


@verbs.command()
def shadow(
    target: Annotated[
        str,
        typer.Argument(
            metavar="NAME|TARGET", help="A flow, for its rollout's candidate, or any version of it."
        ),
    ],
    ids: Ids = None,
    days: Annotated[
        float | None, typer.Option(min=0, metavar="N", help="Only Runs of the last N days.")
    ] = None,
    limit: Annotated[
        int, typer.Option(min=0, metavar="N", help="The most Runs, newest first; 0 for all.")
    ] = 1000,
    assume: Annotated[
        list[str] | None,
        typer.Option(
            metavar="STEP=JSON", help="A step's result where none is recorded; repeatable."
        ),
    ] = None,
    follow: Annotated[
        bool, typer.Option("--follow", help="Go on with each Run as it ends, until Ctrl-C.")
    ] = False,
    db: options.Db = options.DEFAULT_DB,
    as_json: options.Json = False,
) -> None:
    """Rehearse a version on recorded Runs. No step is called. Exits 1 unless all are the same.

    Example: perdure rollout shadow shop.py:checkout --days 7
    """
    with verb(as_json) as console:
        import contextlib

        from perdure import shadowing

        plan, results = _candidate(target, db), _assumed(assume or [])
        counts = Counter(same=0, different=0, unknown=0)
        found: list[Shadowed] = []

        async def rehearse(client: AsyncClient) -> None:
            since = None if days is None else days * 86400
            async for run in shadowing.shadow(
                client,
                plan,
                ids=ids,
                since=since,
                limit=limit or None,
                assume=results,
                follow=follow,
            ):
                counts[run.verdict] += 1
                if run.verdict != "same" and as_json:
                    found.append(run)
                elif run.verdict != "same" and (
                    follow or counts.total() - counts["same"] <= _SHOWN_RUNS
                ):
                    console.answer(None, _lines(run))

        with contextlib.suppress(*[KeyboardInterrupt] * follow):
            with_client(db, rehearse)
        summary = ", ".join(f"{count} {verdict}" for verdict, count in counts.items())
        data = {"candidate": plan.id, **counts, "runs": list(map(dataclasses.asdict, found))}
        total = counts.total()
        console.answer(data, f"{total} Run{'s' * (total != 1)} rehearsed: {summary}")
    raise typer.Exit(0 if 0 < counts["same"] == counts.total() else NO)
