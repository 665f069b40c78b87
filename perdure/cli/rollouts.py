"""`rollout`: releasing a version to a share of new Runs, on evidence."""

from __future__ import annotations

import re
from collections.abc import Callable
from typing import TYPE_CHECKING, Annotated, Any

import typer

from perdure.cli import options, releases
from perdure.cli.console import NO, printable, verb
from perdure_core.errors import UsageError

if TYPE_CHECKING:
    from perdure_runtime.store.rollouts import Metric, Rollout
    from perdure_runtime.store.sqlite import Database

app = typer.Typer(help="Release a version to a share of new Runs.", no_args_is_help=True)

Name = Annotated[str, typer.Argument(metavar="NAME", help="The flow.")]
Reason = Annotated[str, typer.Option(metavar="TEXT", help="Why, for the receipt.")]
_BY_HAND = "decided by hand"
_WATCH_EVERY = 0.5


def _percents(text: str) -> list[float]:
    try:
        return [float(part.strip().removesuffix("%")) for part in text.split(",")]
    except ValueError:
        raise UsageError(f"--stages takes percentages, such as 5,25,100, not {text!r}") from None


def _metric(text: str) -> Metric:
    from perdure_runtime.store.rollouts import Metric

    found: Any = re.fullmatch(r"\s*([^<>]*[^<>\s])\s*([<>]=?)(.+)", text)
    try:
        return Metric(found[1], found[2], float(found[3]))
    except (TypeError, ValueError):
        raise UsageError(
            f"--metric takes a published name and a bound, such as 'score>=0.8', not {text!r}"
        ) from None


@app.command()
def start(
    target: releases.Version,
    stages: Annotated[
        str, typer.Option(metavar="LIST", help="The candidate's percentages of new Runs.")
    ] = "5,25,100",
    approve: releases.Approve = False,
    app: releases.App = None,
    build: releases.Build = None,
    baseline_build: Annotated[
        str | None, typer.Option(metavar="LABEL", help="The build of the baseline's workers.")
    ] = None,
    tolerance: Annotated[
        float,
        typer.Option(metavar="POINTS", help="Promote once it is shown to be less than this worse."),
    ] = 5.0,
    min_runs: Annotated[
        int, typer.Option(metavar="N", help="Completed Runs of the candidate at each stage.")
    ] = 100,
    min_time: Annotated[
        float, typer.Option(metavar="SECONDS", help="The least time at each stage.")
    ] = 0.0,
    slow: Annotated[
        float | None,
        typer.Option(metavar="SECONDS", help="Also compare the Runs that take longer than this."),
    ] = None,
    metric: Annotated[
        str | None,
        typer.Option(metavar="BOUND", help="Also compare a published number: 'score>=0.8'."),
    ] = None,
    manual: Annotated[
        bool, typer.Option("--manual", help="Wait for `rollout promote` before going to 100%.")
    ] = False,
    db: options.Db = options.DEFAULT_DB,
    as_json: options.Json = False,
) -> None:
    """Begin a canary. The workers advance it, promote it or roll it back.

    Example: perdure rollout start shop.py:checkout --stages 5,25,100
    """
    with verb(as_json) as console:
        from perdure.cli import rollout_report
        from perdure.cli.proposal import Proposal
        from perdure.client import AsyncClient
        from perdure.transactions import transact
        from perdure_core.policies import span
        from perdure_runtime.evolution import canary, deploying
        from perdure_runtime.starting import check_id
        from perdure_runtime.store.rollouts import Gates

        percents = canary.checked_stages(_percents(stages))
        gates = Gates(
            tolerance,
            min_runs,
            span(min_time, "--min-time"),
            None if slow is None else span(slow, "--slow"),
            None if metric is None else _metric(metric),
            manual,
        )
        canary.check_gates(gates)
        if baseline_build is not None:
            check_id(baseline_build, "a build's label")
        proposal = Proposal(target, db, app, build)
        if proposal.head is None:
            raise UsageError(
                f"{db} has no flow {proposal.flow!r} to be the baseline; `perdure deploy` one first"
            )
        proposal.require_approval(console, approve)
        plan, verdict, actor = proposal.version.plan, str(proposal.verdict), AsyncClient(db).actor

        def begin(db: Database) -> dict[str, Any]:
            deploying.check_unmoved(db, proposal.flow, proposal.head)
            rollout = canary.start(
                db, plan, proposal.code, percents, gates, verdict, actor, baseline_build
            )
            return rollout_report.report(db, rollout)

        found = transact(db, begin, "write")
        proposal.answer(console, found, rollout_report.text_of(found))


def _read(name: str, location: str) -> dict[str, Any]:
    from perdure.cli.rollout_report import report
    from perdure.transactions import transact
    from perdure_runtime.evolution.canary import latest

    return transact(location, lambda db: report(db, latest(db, name)))


@app.command()
def status(name: Name, db: options.Db = options.DEFAULT_DB, as_json: options.Json = False) -> None:
    """Show a flow's latest rollout: both arms, the gates and the decisions."""
    with verb(as_json) as console:
        from perdure.cli.rollout_report import text_of

        found = _read(name, db)
        console.answer(found, text_of(found))


@app.command()
def watch(name: Name, db: options.Db = options.DEFAULT_DB, as_json: options.Json = False) -> None:
    """Follow a rollout until it ends. Exits 1 if it is rolled back."""
    with verb(as_json) as console:
        import time

        from rich.console import Console
        from rich.live import Live
        from rich.text import Text

        from perdure.cli.rollout_report import text_of

        found, screen, said = _read(name, db), Console(stderr=True), ""
        with Live(console=screen, auto_refresh=False, transient=True) as live:
            while found["state"] == "canary":
                text = text_of(found)
                live.update(Text(printable(text)), refresh=True)
                headline = text.partition("\n")[0]
                if not screen.is_terminal and headline != said:
                    console.remark(said := headline)
                time.sleep(_WATCH_EVERY)
                found = _read(name, db)
        console.answer(found, text_of(found))
    raise typer.Exit(0 if found["state"] == "promoted" else NO)


def _act(
    name: str,
    location: str,
    as_json: bool,
    action: Callable[[Database, Rollout, str], Rollout],
    hoped_for: tuple[str, ...],
) -> None:
    """The gates go first, so that no command overtakes a breach that is already in the store."""
    with verb(as_json) as console:
        import asyncio

        from perdure.cli.rollout_report import report, text_of
        from perdure.client import AsyncClient
        from perdure_runtime.evolution.canary import latest
        from perdure_runtime.evolution.gatekeeper import Gatekeeper

        async def act() -> dict[str, Any]:
            async with AsyncClient(location, create=False) as client:
                store, actor = client._store, client.actor
                await Gatekeeper(store, client._catalog).look(name, may_advance=False)
                return await store.write(lambda db: report(db, action(db, latest(db, name), actor)))

        found = asyncio.run(act())
        console.answer(found, text_of(found))
        if found["state"] not in hoped_for:
            console.remark(
                f"Not done: the rollout of {name} is {found['state'].replace('_', ' ')}."
                " `perdure rollout start` begins another, and `perdure deploy` switches at once."
            )
    raise typer.Exit(0 if found["state"] in hoped_for else NO)


@app.command()
def pause(
    name: Name,
    reason: Reason = _BY_HAND,
    db: options.Db = options.DEFAULT_DB,
    as_json: options.Json = False,
) -> None:
    """Hold a rollout at its stage. A breach still rolls it back."""
    from perdure_runtime.evolution.canary import set_paused

    _act(name, db, as_json, lambda db, it, by: set_paused(db, it, True, by, reason), ("canary",))


@app.command()
def resume(
    name: Name,
    reason: Reason = _BY_HAND,
    db: options.Db = options.DEFAULT_DB,
    as_json: options.Json = False,
) -> None:
    """Let a paused rollout advance again."""
    from perdure_runtime.evolution.canary import set_paused

    _act(name, db, as_json, lambda db, it, by: set_paused(db, it, False, by, reason), ("canary",))


@app.command()
def promote(
    name: Name,
    one_stage: Annotated[
        bool, typer.Option("--one-stage", help="Go to the next stage only.")
    ] = False,
    reason: Reason = _BY_HAND,
    db: options.Db = options.DEFAULT_DB,
    as_json: options.Json = False,
) -> None:
    """Make the candidate the head now. Exits 1 if it has been rolled back."""
    from perdure_runtime.evolution import canary

    move = canary.advance if one_stage else canary.promote
    _act(name, db, as_json, lambda db, it, by: move(db, it, by, reason), ("canary", "promoted"))


@app.command()
def rollback(
    name: Name,
    reason: Reason = _BY_HAND,
    db: options.Db = options.DEFAULT_DB,
    as_json: options.Json = False,
) -> None:
    """Send all new Runs to the baseline, even after a promotion."""
    from perdure_runtime.evolution.canary import roll_back

    _act(name, db, as_json, lambda db, it, by: roll_back(db, it, by, reason), ("rolled_back",))


@app.command()
def unpin(name: Name, db: options.Db = options.DEFAULT_DB, as_json: options.Json = False) -> None:
    """Once a rollout is over, let workers of any build take the flow's Runs."""
    with verb(as_json) as console:
        from perdure.client import AsyncClient
        from perdure.transactions import transact
        from perdure_runtime.evolution import deploying

        actor = AsyncClient(db).actor
        count = transact(db, lambda db: deploying.unpin(db, name, actor), "write")
        text = f"Any worker may now take the Runs of {name}; {count} unfinished were pinned."
        console.answer({"flow": name, "unpinned": count}, text)
