"""`run`, `start` and `worker`."""

from __future__ import annotations

import os
import signal
from typing import TYPE_CHECKING, Annotated, Any

import typer

from perdure.cli import options
from perdure.cli.console import NO, Console, verb
from perdure.cli.resources import Resources, given_to
from perdure_core.errors import Conflict, RunNotFound, UsageError

if TYPE_CHECKING:
    from collections.abc import Coroutine

    from perdure.client import Target
    from perdure.records import Status
    from perdure_core.flows import Flow
    from perdure_core.ir.plan import Plan

verbs = typer.Typer()

Build = Annotated[
    str | None, typer.Option(metavar="LABEL", help="This code's label in Runs' histories.")
]


async def _unless_stopped(work: Coroutine[Any, Any, Any], console: Console) -> None:
    """SIGTERM or Ctrl-C ends the work, and the engine then drains. A second one ends that."""
    import asyncio

    task, loop = asyncio.create_task(work), asyncio.get_running_loop()

    def stop(*_: object) -> None:
        for number in (signal.SIGTERM, signal.SIGINT):
            signal.signal(number, signal.SIG_DFL)
        loop.call_soon_threadsafe(task.cancel)

    for number in (signal.SIGTERM, signal.SIGINT):
        signal.signal(number, stop)
    await asyncio.wait([task])
    if task.cancelled():
        console.remark("stopping: steps under way may finish; signal again to stop at once")
    else:
        task.result()


async def _start(db: str, flow: Target, input: Any, id: str | None) -> Status:
    from perdure.client import AsyncClient

    client = AsyncClient(db, create=not isinstance(flow, str))
    try:  # not `async with`, which would open the store before the input is checked
        return await (await client.start(flow, input, id=id)).status()
    finally:
        await client.close()


async def _exists(db: str, id: str, flow: Flow[..., Any] | Plan) -> bool:
    """A Run that exists can be continued by its id alone."""
    from perdure.client import AsyncClient

    if not os.path.exists(db):
        return False
    async with AsyncClient(db) as client:
        try:
            existing = (await (await client.get(id)).status()).flow
        except RunNotFound:
            return False
    if existing != (getattr(flow, "name", None) or getattr(flow, "entry", None)):
        raise Conflict(f"Run {id!r} already exists, of flow {existing}; use another id")
    return True


@verbs.command()
def run(
    target: options.Target,
    input: options.Input = None,
    id: options.NewId = None,
    app: Annotated[
        str | None,
        typer.Option(metavar="FILE", help="The Python file with the steps, for a .json Plan."),
    ] = None,
    build: Build = None,
    resources: Resources = None,
    db: options.Db = options.DEFAULT_DB,
    as_json: options.Json = False,
) -> None:
    """Start a Run, or continue it, and work it until it ends, is suspended or waits for a message.

    Example: perdure run shop.py:checkout --input @order.json --id order-17
    """
    with verb(as_json) as console:
        import asyncio

        from perdure.cli import run_report
        from perdure.cli.one_run import OneRunEngine
        from perdure.targets import load_module, load_target, members, read_json
        from perdure_core.flows import Flow
        from perdure_core.steps import Step

        given = None if input is None else read_json(input, "--input")
        found = load_target(target)
        steps = members(load_module(app), Step) if app else []
        if not isinstance(found, Flow) and (
            missing := sorted(set(found.ir["steps"]) - {s.name for s in steps})
        ):
            fix = f"{app} does not have" if app else "add --app with the Python file that has"
            raise UsageError(
                f"the Plan calls steps that are not at hand: {fix} {', '.join(missing)}"
            )
        engine = OneRunEngine(
            db, [found] if isinstance(found, Flow) else [], steps=steps, build=build
        )

        async def work() -> dict[str, Any]:
            is_known = id is not None and input is None and await _exists(db, id, found)
            async with given_to(engine, resources):
                run_id = id if id and is_known else (await _start(db, found, given, id)).run_id
                async with engine:
                    started = await engine.get(run_id)
                    await _unless_stopped(engine.work(started, console.remark), console)
                    return await run_report.summary(started)

        summary = asyncio.run(work())
        console.answer(summary, run_report.summary_text(summary, db))
    unserved = any(wait["kind"] == "worker" for wait in summary["waiting_for"])
    raise typer.Exit(0 if summary["state"] in ("completed", "waiting") and not unserved else NO)


@verbs.command()
def start(
    target: Annotated[
        str,
        typer.Argument(
            metavar="TARGET-or-NAME", help="A target, or the name of a flow in the store."
        ),
    ],
    input: options.Input = None,
    id: options.NewId = None,
    db: options.Db = options.DEFAULT_DB,
    as_json: options.Json = False,
) -> None:
    """Store a new Run for a worker to take.

    Example: perdure start checkout --input @order.json
    """
    with verb(as_json) as console:
        import asyncio

        from perdure.targets import is_target, load_target, read_json

        given = None if input is None else read_json(input, "--input")
        status = asyncio.run(
            _start(db, load_target(target) if is_target(target) else target, given, id)
        )
        started = {"run_id": status.run_id, "plan_id": status.plan_id, "state": status.state}
        console.answer(started, status.run_id)


@verbs.command()
def worker(
    app: Annotated[
        str,
        typer.Argument(metavar="APP", help="The Python file or module with the flows and steps."),
    ],
    until_idle: Annotated[
        bool,
        typer.Option("--until-idle", help="Stop when no Run is runnable or due within 5 seconds."),
    ] = False,
    build: Build = None,
    resources: Resources = None,
    threads: Annotated[
        int, typer.Option(min=1, metavar="N", help="How many sync steps may run at once.")
    ] = 32,
    lease: Annotated[
        float,
        typer.Option(min=0.1, metavar="SECONDS", help="How long a frozen worker keeps its Runs."),
    ] = 10.0,
    drain: Annotated[
        float,
        typer.Option(
            min=0, metavar="SECONDS", help="How long steps may take to finish on SIGTERM."
        ),
    ] = 10.0,
    db: options.Db = options.DEFAULT_DB,
    as_json: options.Json = False,
) -> None:
    """Work the store's Runs with the steps in APP.

    Example: perdure worker shop.py
    """
    with verb(as_json) as console:
        import asyncio

        from perdure.engine import Engine
        from perdure.targets import load_module, members
        from perdure_core.flows import Flow
        from perdure_core.steps import Step

        module = load_module(app if app.endswith(".py") else app.rpartition(":")[0] or app)
        flows, steps = members(module, Flow), members(module, Step)
        if not flows and not steps:
            raise UsageError(f"{app} has no flows or steps; define or import them there")
        engine = Engine(
            db, flows, steps=steps, build=build, threads=threads, lease=lease, drain=drain
        )

        async def serve() -> str:
            async with given_to(engine, resources), engine:
                names = ", ".join(flow.name for flow in flows) or f"{len(steps)} steps"
                console.remark(f"worker {engine.build} serves {names} on {db}")
                await _unless_stopped(
                    engine.until_idle() if until_idle else asyncio.Event().wait(), console
                )
                return engine.build

        console.answer({"build": asyncio.run(serve()), "state": "stopped"}, "worker stopped")
