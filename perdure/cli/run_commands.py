"""An operator's verbs under `runs`, for one Run or for all that match a filter."""

from __future__ import annotations

import functools
from collections.abc import Awaitable, Callable
from typing import TYPE_CHECKING, Annotated, Any

import typer

from perdure.cli import options
from perdure.cli.clients import with_client, with_run
from perdure.cli.console import NO, table, verb
from perdure_core.errors import Conflict, ContractError, RunFinished, UsageError

if TYPE_CHECKING:
    from perdure.client import AsyncClient
    from perdure.run import Run

verbs = typer.Typer()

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


def _command(
    name: str,
    db: str,
    as_json: bool,
    id: str | None,
    state: Any,
    flow: str | None,
    precondition: str | None,
    act: Callable[[Run[Any]], Awaitable[None]],
) -> None:
    """One Run's refusal is an error. Among many, it is reported and the rest go on."""
    with verb(as_json) as console:
        import asyncio

        if (id is None) == (state is None) or id is not None and flow is not None:
            raise UsageError("give either a Run's id, or --state and optionally --flow")
        if id is None and precondition is not None:
            raise UsageError("a precondition is one Run's token, so it needs that Run's id")
        if id is not None:
            with_run(db, id, act)
            return console.answer(
                {"run_id": id, "command": name, "accepted": True}, f"{name} is stored for {id}"
            )

        async def on_each(client: AsyncClient) -> list[dict[str, Any]]:
            from perdure.run import Run

            async def on_one(run: Run[Any]) -> dict[str, Any]:
                try:
                    await act(run)
                except (Conflict, ContractError, RunFinished, UsageError) as error:
                    return {"run_id": run.id, "accepted": False, "reason": str(error)}
                return {"run_id": run.id, "accepted": True, "reason": None}

            return await asyncio.gather(
                *(on_one(Run(client, row)) for row in await client._rows(state, flow, None))
            )

        results = with_client(db, on_each)
        rows = [(each["run_id"], each["reason"] or f"{name} is stored") for each in results]
        console.answer(results, table(rows) or "no Runs match")
    raise typer.Exit(0 if all(each["accepted"] for each in results) else NO)


@verbs.command()
def cancel(
    id: SomeId = None,
    reason: Annotated[str, typer.Option(metavar="TEXT", help="Recorded as the Run's reason.")] = "",
    compensate: Annotated[bool, typer.Option(help="Whether to undo its effects.")] = True,
    state: options.State = None,
    flow: options.FlowName = None,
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
        precondition,
        lambda run: run.cancel(reason, compensate=compensate, key=key, precondition=precondition),
    )


@verbs.command()
def resume(
    id: SomeId = None,
    state: options.State = None,
    flow: options.FlowName = None,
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
        precondition,
        lambda run: run.resume(key=key, precondition=precondition),
    )


@verbs.command()
def compensate(
    id: SomeId = None,
    state: options.State = None,
    flow: options.FlowName = None,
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
        precondition,
        lambda run: run.compensate(key=key, precondition=precondition),
    )


@verbs.command()
def resolve(
    id: SomeId = None,
    applied: Annotated[
        str | None, typer.Option(metavar="RESULT", help="It happened, with this JSON result.")
    ] = None,
    not_applied: Annotated[
        bool, typer.Option("--not-applied", help="It did not happen, so it may be sent again.")
    ] = False,
    step: StepName = None,
    state: options.State = None,
    flow: options.FlowName = None,
    key: options.Key = None,
    precondition: Precondition = None,
    db: options.Db = options.DEFAULT_DB,
    as_json: options.Json = False,
) -> None:
    """Say what became of an effect whose outcome is unknown."""

    @functools.cache
    def result() -> Any:
        from perdure.targets import read_json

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
        precondition,
        lambda run: run.resolve(
            applied=not not_applied, result=result(), step=step, key=key, precondition=precondition
        ),
    )


@verbs.command()
def release(
    id: SomeId = None,
    step: StepName = None,
    state: options.State = None,
    flow: options.FlowName = None,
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
        precondition,
        lambda run: run.release(step, key=key, precondition=precondition),
    )
