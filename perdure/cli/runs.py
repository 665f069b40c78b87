"""`runs ...`: looking at Runs, messaging them, and replaying or forking them."""

from __future__ import annotations

from typing import TYPE_CHECKING, Annotated, Any

import typer

from perdure.cli import options, run_commands
from perdure.cli.clients import with_client, with_run
from perdure.cli.console import NO, verb

if TYPE_CHECKING:
    from perdure.client import AsyncClient
    from perdure.records import Status
    from perdure.run import Run


app = typer.Typer(
    help="Look at Runs, message them and mend them.", no_args_is_help=True, rich_markup_mode=None
)

Value = Annotated[str, typer.Argument(metavar="JSON", help="The value; @file or - for stdin.")]
#: So that a negative number is a value.
_VALUE_SETTINGS = {"ignore_unknown_options": True}


@app.command("list")
def list_runs(
    state: options.State = None,
    flow: options.FlowName = None,
    limit: Annotated[
        int, typer.Option(min=0, metavar="N", help="The most to list; 0 for all.")
    ] = 1000,
    db: options.Db = options.DEFAULT_DB,
    as_json: options.Json = False,
) -> None:
    """List Runs, newest first."""
    with verb(as_json) as console:
        from perdure.cli import run_report

        async def listed(client: AsyncClient) -> list[dict[str, Any]]:
            rows = await client._rows(state, flow, limit + 1 if limit else None)
            if limit and len(rows) > limit:
                console.remark(f"showing the newest {limit}; --limit 0 shows all")
            return [run_report.of_row(row, client._plan(row)) for row in rows[: limit or None]]

        found = with_client(db, listed)
        console.answer(found, "" if as_json else run_report.list_text(found))


@app.command()
def show(
    id: options.RunId, db: options.Db = options.DEFAULT_DB, as_json: options.Json = False
) -> None:
    """Show where a Run stands, its variables, and what it waits for."""
    with verb(as_json) as console:
        from perdure.cli import run_report

        report = with_run(db, id, run_report.details)
        console.answer(report, run_report.summary_text(report, db))


@app.command()
def history(
    id: options.RunId, db: options.Db = options.DEFAULT_DB, as_json: options.Json = False
) -> None:
    """List a Run's events."""
    with verb(as_json) as console:
        from perdure.cli import run_report

        entries = with_run(db, id, lambda run: run.history())
        console.answer(
            as_json and run_report.history_json(entries),
            "" if as_json else run_report.history_text(entries),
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
        from perdure.targets import read_json

        given = read_json(value, "the signal's value (text needs double quotes)")
        with_run(db, id, lambda run: run.signal(name, given, key=key))
        console.answer(
            {"run_id": id, "signal": name, "accepted": True}, f"{name} is stored for {id}"
        )


@app.command()
def replay(
    id: options.RunId, db: options.Db = options.DEFAULT_DB, as_json: options.Json = False
) -> None:
    """Rebuild a Run from its events, calling no step, and compare it with what is stored.

    The answer is exact, projection-only or unavailable. Only exact exits with 0.
    """
    with verb(as_json) as console:
        import dataclasses

        found = with_run(db, id, lambda run: run.replay())
        proof = f"its {found.events} events lead to {found.state}"
        text = f"{found.fidelity}: {found.reason or f'{proof} ({found.digest})'}"
        console.answer(dataclasses.asdict(found), text)
    raise typer.Exit(0 if found.fidelity == "exact" else NO)


@app.command()
def fork(
    id: options.RunId,
    step: Annotated[
        str,
        typer.Option(
            "--step",
            metavar="STEP",
            help="Begin at the first step of this name, or at this number in `runs history`.",
        ),
    ],
    new_id: Annotated[
        str | None, typer.Option("--id", metavar="ID", help="The new Run's id.")
    ] = None,
    allow: Annotated[
        list[str] | None,
        typer.Option(metavar="STEP", help="A mutating effect that may happen again; repeatable."),
    ] = None,
    db: options.Db = options.DEFAULT_DB,
    as_json: options.Json = False,
) -> None:
    """Start a new Run from one of this Run's steps. Its effects wait for `runs release`.

    Example: perdure runs fork order-17 --step ship --allow ship
    """
    with verb(as_json) as console:

        async def forked(run: Run[Any]) -> Status:
            return await (await run.fork(step, id=new_id, allow=allow or ())).status()

        new = with_run(db, id, forked)
        console.answer({"run_id": new.run_id, "plan_id": new.plan_id, "source": id}, new.run_id)


app.add_typer(run_commands.verbs)
