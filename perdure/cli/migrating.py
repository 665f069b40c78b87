"""`migrate` and `runs restart`: getting Runs in flight onto a new Plan."""

from __future__ import annotations

from collections import defaultdict
from typing import TYPE_CHECKING, Annotated, Any

import typer

from perdure.cli import options
from perdure.cli.clients import with_client, with_run
from perdure.cli.console import NO, verb
from perdure_core.errors import UsageError

if TYPE_CHECKING:
    from perdure.migrating import Migration, Variables
    from perdure.restarting import Restart
    from perdure.run import Run

verbs = typer.Typer()
run_verbs = typer.Typer()

Ids = Annotated[
    list[str] | None, typer.Option("--id", metavar="ID", help="Only this Run; repeatable.")
]
_VERSION = "file.py:flow, a Plan's file or id, or a flow's name for its head."
_LISTED_IDS = 5


def some_ids(ids: list[str]) -> str:
    more = len(ids) - _LISTED_IDS
    return ", ".join(ids[:_LISTED_IDS]) + f" and {more} more" * (more > 0)


def _function(argument: str) -> Variables:
    from perdure.targets import load_module

    module, _, name = argument.rpartition(":")
    if not module or not callable(found := getattr(load_module(module), name, None)):
        raise UsageError(f"--variables takes a function, as file.py:name; {argument} is not one")
    return found  # type: ignore[no-any-return]


def _text(report: Migration) -> str:
    """Runs that fare alike share a line."""
    from perdure_core.ir.plan import short_id

    groups: defaultdict[str, list[str]] = defaultdict(list)
    moved = "can move" if report.dry_run else "moved"
    for run in report.migrated:
        notes = {"already past": run.passed, "keeps its old": run.kept, "supplied": run.supplied}
        said = [f"{what} {', '.join(names)}" for what, names in notes.items() if names]
        groups["; ".join([moved, *said])].append(run.run_id)
    for blocked in report.blocked:
        groups[f"blocked: {blocked.reason}"].append(blocked.run_id)
    if not groups:
        return "no unfinished Run of this flow is on another Plan"
    plan = short_id(report.plan_id)
    counts = f"{len(report.migrated)} {moved} to {plan}, {len(report.blocked)} blocked"
    return "\n".join([counts, *(f"  {some_ids(ids)}\n    {what}" for what, ids in groups.items())])


@verbs.command()
def migrate(
    target: Annotated[str, typer.Argument(metavar="TARGET", help=_VERSION)],
    dry_run: Annotated[
        bool, typer.Option("--dry-run", help="Say what would happen, and change nothing.")
    ] = False,
    ids: Ids = None,
    state: options.State = None,
    from_plan: Annotated[
        str | None, typer.Option("--from", metavar="PLAN", help="Only Runs on this Plan.")
    ] = None,
    variables: Annotated[
        str | None,
        typer.Option(metavar="FILE:FUNCTION", help="Gets a Run's variables; gives those to set."),
    ] = None,
    db: options.Db = options.DEFAULT_DB,
    as_json: options.Json = False,
) -> None:
    """Move a flow's unfinished Runs to a new Plan, where that is safe. Exits 1 if any is blocked.

    Example: perdure migrate shop.py:checkout --dry-run
    """
    with verb(as_json) as console:
        from perdure import migrating
        from perdure.cli.versions import load_version

        plan = load_version(target, db).plan
        function = None if variables is None else _function(variables)
        report = with_client(
            db,
            lambda client: migrating.migrate(
                client,
                plan,
                dry_run=dry_run,
                ids=ids,
                state=state,
                from_plan=from_plan,
                variables=function,
            ),
        )
        data = {
            "plan_id": report.plan_id,
            "dry_run": dry_run,
            "migrated": [run.run_id for run in report.migrated],
            "blocked": list(map(vars, report.blocked)),
            "receipts": list(map(vars, report.migrated)),
        }
        console.answer(data, _text(report))
    raise typer.Exit(NO if report.blocked else 0)


@run_verbs.command()
def restart(
    id: options.RunId,
    target: Annotated[
        str | None, typer.Argument(metavar="[TARGET]", help=f"{_VERSION} By default, the head.")
    ] = None,
    effects: Annotated[
        str | None,
        typer.Option(metavar="undo|keep", help="What becomes of the effects that it has applied."),
    ] = None,
    new_id: Annotated[
        str | None, typer.Option("--id", metavar="ID", help="The replacement's id; ID-restart.")
    ] = None,
    input: options.Input = None,
    db: options.Db = options.DEFAULT_DB,
    as_json: options.Json = False,
) -> None:
    """Cancel a Run, and start a new one from the top with the same input.

    Example: perdure runs restart order-17 shop.py:checkout --effects undo
    """
    with verb(as_json) as console:
        from perdure import restarting
        from perdure.cli.versions import load_version
        from perdure.targets import read_json
        from perdure_runtime.machine.standing import FINISHED

        plan = None if target is None else load_version(target, db).plan
        given = None if input is None else read_json(input, "--input")

        async def replaced(run: Run[Any]) -> tuple[Restart, str]:
            choice: Any = effects
            done = await restarting.restart(run, plan, id=new_id, input=given, effects=choice)
            return done, (await done.run.status()).plan_id

        done, plan_id = with_run(db, id, replaced)
        fate = f"stays {done.old_state}" if done.old_state in FINISHED else "is being cancelled"
        lines = [f"{done.run.id} starts from the top; {id} {fate}"]
        lines += [f"  to be undone: {', '.join(done.undone)}"] * bool(done.undone)
        lines += [f"  stay applied, and may happen again: {', '.join(done.kept)}"] * bool(done.kept)
        data = {key: value for key, value in vars(done).items() if key != "run"}
        console.answer({"run_id": done.run.id, "plan_id": plan_id, **data}, "\n".join(lines))
