"""`runs ...`: looking at Runs, messaging them, and an operator's commands."""

from __future__ import annotations

import functools
from collections.abc import Awaitable, Callable
from typing import TYPE_CHECKING, Annotated, Any, TypeVar

import typer

from perdure.cli import options
from perdure.cli.console import NO, table, verb
from perdure_core.errors import Conflict, RunFinished, UsageError

if TYPE_CHECKING:
    from perdure.client import AsyncClient
    from perdure.run import Run

T = TypeVar("T")

app = typer.Typer(
    help="Look at Runs, message them and mend them.", no_args_is_help=True, rich_markup_mode=None
)

State = Annotated[
    str | None, typer.Option("--state", metavar="STATE", help="Only Runs in this state.")
]
FlowName = Annotated[
    str | None, typer.Option("--flow", metavar="NAME", help="Only Runs of this flow.")
]
SomeId = Annotated[
    str | None, typer.Argument(metavar="[ID]", help="The Run's id. Or choose Runs with --state.")
]
Precondition = Annotated[
    str | None,
    typer.Option(metavar="TOKEN", help="Act only if `runs show` would still give this token."),
]
StepName = Annotated[
    str | None,
    typer.Option("--step", metavar="STEP", help="The effect's name, or its number in `runs show`."),
]
Value = Annotated[str, typer.Argument(metavar="JSON", help="The value; @file or - for stdin.")]
#: So that a negative number is a value.
_VALUE_SETTINGS = {"ignore_unknown_options": True}


def _with_client(db: str, use: Callable[[AsyncClient], Awaitable[T]]) -> T:
    import asyncio

    from perdure.client import AsyncClient

    async def connected() -> T:
        async with AsyncClient(db, create=False) as client:
            return await use(client)

    return asyncio.run(connected())


def _with_run(db: str, id: str, use: Callable[[Run[Any]], Awaitable[T]]) -> T:
    async def found(client: AsyncClient) -> T:
        return await use(await client.get(id))

    return _with_client(db, found)


@app.command("list")
def list_runs(
    state: State = None,
    flow: FlowName = None,
    limit: Annotated[
        int, typer.Option(min=0, metavar="N", help="The most to list; 0 for all.")
    ] = 1000,
    db: options.Db = options.DEFAULT_DB,
    as_json: options.Json = False,
) -> None:
    """List Runs, newest first."""
    with verb(as_json) as console:
        from perdure.cli import reports

        async def listed(client: AsyncClient) -> list[dict[str, Any]]:
            rows = await client._rows(state, flow, limit + 1 if limit else None)
            if limit and len(rows) > limit:
                console.remark(f"showing the newest {limit}; --limit 0 shows all")
            return [reports.of_row(row, client._plan(row)) for row in rows[: limit or None]]

        found = _with_client(db, listed)
        console.answer(found, "" if as_json else reports.list_text(found))


@app.command()
def show(
    id: options.RunId, db: options.Db = options.DEFAULT_DB, as_json: options.Json = False
) -> None:
    """Show where a Run stands, its variables, and what it waits for."""
    with verb(as_json) as console:
        from perdure.cli import reports

        report = _with_run(db, id, reports.details)
        console.answer(report, reports.summary_text(report, db))


@app.command()
def history(
    id: options.RunId, db: options.Db = options.DEFAULT_DB, as_json: options.Json = False
) -> None:
    """List a Run's events."""
    with verb(as_json) as console:
        from perdure.cli import reports

        entries = _with_run(db, id, lambda run: run.history())
        console.answer(
            as_json and reports.history_json(entries),
            "" if as_json else reports.history_text(entries),
        )


@app.command(context_settings=_VALUE_SETTINGS)
def signal(
    id: options.RunId,
    name: Annotated[str, typer.Argument(metavar="NAME", help="The signal's name.")],
    value: Value = "null",
    key: options.Key = None,
    db: options.Db = options.DEFAULT_DB,
    as_json: options.Json = False,
) -> None:
    """Send a signal to a Run.

    Example: perdure runs signal order-17 approved true --key click-1
    """
    with verb(as_json) as console:
        from perdure.cli.targets import read_json

        given = read_json(value, "the signal's value (text needs double quotes)")
        _with_run(db, id, lambda run: run.signal(name, given, key=key))
        console.answer(
            {"run_id": id, "signal": name, "accepted": True}, f"{name} is stored for {id}"
        )


def _command(
    name: str,
    db: str,
    as_json: bool,
    id: str | None,
    state: Any,
    flow: str | None,
    act: Callable[[Run[Any]], Awaitable[None]],
) -> None:
    """One Run's refusal is an error. Among many, it is reported and the rest go on."""
    with verb(as_json) as console:
        import asyncio

        if (id is None) == (state is None) or id is not None and flow is not None:
            raise UsageError("give either a Run's id, or --state and optionally --flow")
        if id is not None:
            _with_run(db, id, act)
            return console.answer(
                {"run_id": id, "command": name, "accepted": True}, f"{name} is stored for {id}"
            )

        async def on_each(client: AsyncClient) -> list[dict[str, Any]]:
            from perdure.run import Run

            async def on_one(run: Run[Any]) -> dict[str, Any]:
                try:
                    await act(run)
                except (Conflict, RunFinished, UsageError) as error:
                    return {"run_id": run.id, "accepted": False, "reason": str(error)}
                return {"run_id": run.id, "accepted": True, "reason": None}

            return await asyncio.gather(
                *(on_one(Run(client, row)) for row in await client._rows(state, flow, None))
            )

        results = _with_client(db, on_each)
        rows = [(each["run_id"], each["reason"] or f"{name} is stored") for each in results]
        console.answer(results, table(rows) or "no Runs match")
    raise typer.Exit(0 if all(each["accepted"] for each in results) else NO)


@app.command()
def cancel(
    id: SomeId = None,
    reason: Annotated[str, typer.Option(metavar="TEXT", help="Recorded as the Run's reason.")] = "",
    compensate: Annotated[bool, typer.Option(help="Whether to undo its effects.")] = True,
    state: State = None,
    flow: FlowName = None,
    key: options.Key = None,
    precondition: Precondition = None,
    db: options.Db = options.DEFAULT_DB,
    as_json: options.Json = False,
) -> None:
    """Cancel a Run: its `finally` blocks run, then its undos."""
    _command(
        "cancel",
        db,
        as_json,
        id,
        state,
        flow,
        lambda run: run.cancel(reason, compensate=compensate, key=key, precondition=precondition),
    )


@app.command()
def resume(
    id: SomeId = None,
    state: State = None,
    flow: FlowName = None,
    key: options.Key = None,
    precondition: Precondition = None,
    db: options.Db = options.DEFAULT_DB,
    as_json: options.Json = False,
) -> None:
    """Try again what suspended a Run.

    Example: perdure runs resume --state suspended --flow checkout
    """
    _command(
        "resume",
        db,
        as_json,
        id,
        state,
        flow,
        lambda run: run.resume(key=key, precondition=precondition),
    )


@app.command()
def compensate(
    id: SomeId = None,
    state: State = None,
    flow: FlowName = None,
    key: options.Key = None,
    precondition: Precondition = None,
    db: options.Db = options.DEFAULT_DB,
    as_json: options.Json = False,
) -> None:
    """Give up on a suspended Run: undo what it did, or may have done, and fail it."""
    _command(
        "compensate",
        db,
        as_json,
        id,
        state,
        flow,
        lambda run: run.compensate(key=key, precondition=precondition),
    )


@app.command()
def resolve(
    id: SomeId = None,
    applied: Annotated[
        str | None, typer.Option(metavar="RESULT", help="It happened, with this JSON result.")
    ] = None,
    not_applied: Annotated[
        bool, typer.Option("--not-applied", help="It did not happen, so it may be sent again.")
    ] = False,
    step: StepName = None,
    state: State = None,
    flow: FlowName = None,
    key: options.Key = None,
    precondition: Precondition = None,
    db: options.Db = options.DEFAULT_DB,
    as_json: options.Json = False,
) -> None:
    """Say what became of an effect whose outcome is unknown."""

    @functools.cache
    def result() -> Any:
        from perdure.cli.targets import read_json

        return None if applied is None else read_json(applied, "--applied")

    if (applied is None) != not_applied:
        raise typer.BadParameter("give either --applied RESULT or --not-applied")
    _command(
        "resolve",
        db,
        as_json,
        id,
        state,
        flow,
        lambda run: run.resolve(
            applied=not not_applied, result=result(), step=step, key=key, precondition=precondition
        ),
    )


@app.command()
def release(
    id: SomeId = None,
    step: StepName = None,
    state: State = None,
    flow: FlowName = None,
    key: options.Key = None,
    precondition: Precondition = None,
    db: options.Db = options.DEFAULT_DB,
    as_json: options.Json = False,
) -> None:
    """Let a Run's held effects go."""
    _command(
        "release",
        db,
        as_json,
        id,
        state,
        flow,
        lambda run: run.release(step, key=key, precondition=precondition),
    )
