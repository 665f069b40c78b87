"""`diff`, `deploy` and `plans`."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from perdure.cli import options
from perdure.cli.console import NO, table, verb
from perdure_core.errors import UsageError

if TYPE_CHECKING:
    from perdure_runtime.store.sqlite import Database

verbs = typer.Typer()
plans_app = typer.Typer(help="The store's Plans and their history.", no_args_is_help=True)

_VERSION = "A target, file.py:flow@REVISION, a Plan's id, or a flow's name for its head."
Version = Annotated[str, typer.Argument(metavar="TARGET", help=_VERSION)]
FlowName = Annotated[str | None, typer.Argument(metavar="[NAME]", help="Only this flow.")]
Approve = Annotated[bool, typer.Option("--approve", help="Accept a `review` or `breaking` diff.")]
App = Annotated[
    str | None,
    typer.Option(metavar="FILE", help="What the workers run, if not the target's own module."),
]
Build = Annotated[
    str | None, typer.Option(metavar="LABEL", help="Give its Runs only to workers of this build.")
]


@verbs.command()
def diff(
    old: Annotated[str, typer.Argument(metavar="A", help=_VERSION)],
    new: Annotated[
        str | None, typer.Argument(metavar="[B]", help="Without it, A is compared with its head.")
    ] = None,
    html: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Also write a self-contained page.")
    ] = None,
    db: options.Db = options.DEFAULT_DB,
    as_json: options.Json = False,
) -> None:
    """Compare two versions of a flow. Exits 1 if the verdict is `review` or `breaking`.

    Example: perdure diff shop.py:checkout@main shop.py:checkout
    """
    with verb(as_json) as console:
        from perdure.cli import diff_views
        from perdure.cli.comparison import Comparison
        from perdure.cli.versions import load_version
        from perdure.transactions import has_store, transact

        if html is not None and html.suffix.lower() not in (".html", ".htm"):
            raise UsageError(f"{html} would be overwritten with HTML; name a .html file")
        after = load_version(new or old, db)
        comparison = Comparison(
            load_version(old if new else after.plan.entry, db, apart=True), after
        )
        if has_store(db):
            transact(db, comparison.count_runs)
        if html is not None:
            try:
                html.write_text(diff_views.page_of(comparison), encoding="utf-8")
            except OSError as error:
                raise UsageError(f"{html} cannot be written: {error.strerror}") from None
        diff_views.answer(console, comparison.to_json(), diff_views.text_of(comparison))
    raise typer.Exit(NO if comparison.needs_approval else 0)


@verbs.command()
def deploy(
    target: Version,
    approve: Approve = False,
    app: App = None,
    build: Build = None,
    db: options.Db = options.DEFAULT_DB,
    as_json: options.Json = False,
) -> None:
    """Send all new Runs of a flow to this version. Runs in flight stay on their Plans.

    Example: perdure deploy shop.py:checkout
    """
    with verb(as_json) as console:
        from perdure.cli.proposal import Proposal
        from perdure.client import AsyncClient
        from perdure.transactions import transact
        from perdure_runtime.evolution import deploying

        proposal = Proposal(target, db, app, build)
        proposal.require_approval(console, approve)
        plan, actor = proposal.version.plan, AsyncClient(db).actor

        def move(db: Database) -> None:
            deploying.check_unmoved(db, proposal.flow, proposal.head)
            deploying.move_head(db, plan, actor, "deploy", proposal.verdict, proposal.code)

        transact(db, move, "create")
        pin = f" on build {proposal.code.build!r}" * proposal.code.pinned
        proposal.answer(console, {}, f"New Runs of {plan.entry} use {plan.id}{pin}.")


@plans_app.command("list")
def list_plans(
    flow: FlowName = None, db: options.Db = options.DEFAULT_DB, as_json: options.Json = False
) -> None:
    """List the Plans, newest first, with how many unfinished Runs each still holds."""
    with verb(as_json) as console:
        from perdure.transactions import transact
        from perdure_core.ir.plan import short_id
        from perdure_runtime.evolution.deploying import existing_head
        from perdure_runtime.machine.library.recorded import moment
        from perdure_runtime.store import heads, plans, rollouts

        def read(db: Database) -> list[dict[str, Any]]:
            names = heads.names(db) if flow is None else [flow]
            roles = {each.terms.candidate.plan: "candidate" for each in rollouts.under_way(db)}
            roles |= {existing_head(db, name).release.plan: "head" for name in names}
            live = heads.live_counts(db)
            return [
                {
                    "plan_id": plan_id,
                    "flow": name,
                    "role": roles.get(key),
                    "live_runs": live.get(key, 0),
                    "created_at": moment(at).isoformat(timespec="seconds"),
                }
                for key, plan_id, name, at in plans.listed(db)
                if flow in (None, name)
            ]

        found = transact(db, read)
        rows = [
            [
                short_id(p["plan_id"]),
                p["flow"],
                p["role"] or "",
                str(p["live_runs"]),
                p["created_at"],
            ]
            for p in found
        ]
        console.answer(found, table([["PLAN", "FLOW", "ROLE", "LIVE RUNS", "CREATED"], *rows]))


@plans_app.command()
def log(
    flow: FlowName = None, db: options.Db = options.DEFAULT_DB, as_json: options.Json = False
) -> None:
    """Show each move of a flow's head, newest first."""
    with verb(as_json) as console:
        from perdure.transactions import transact
        from perdure_core.ir.plan import short_id
        from perdure_runtime.evolution.deploying import existing_head
        from perdure_runtime.machine.library.recorded import moment
        from perdure_runtime.store import heads

        def read(db: Database) -> list[dict[str, Any]]:
            if flow is not None:
                existing_head(db, flow)
            live = heads.live_counts(db)
            return [
                {
                    "at": moment(each.at).isoformat(timespec="seconds"),
                    "flow": each.flow,
                    "plan_id": each.release.plan_id,
                    "build": each.release.pin or None,
                    "cause": each.cause,
                    "verdict": each.verdict,
                    "actor": each.actor,
                    "live_runs": live.get(each.release.plan, 0),
                    "previous": each.previous_plan_id,
                }
                for each in heads.lineage(db, flow)
            ]

        found = transact(db, read)
        titles = ["WHEN", "FLOW", "PLAN", "BUILD", "CAUSE", "VERDICT", "BY", "LIVE RUNS"]
        shown = [each | {"plan_id": short_id(each["plan_id"])} for each in found]
        rows = [["" if v is None else str(v) for v in each.values()][:-1] for each in shown]
        console.answer(found, table([titles, *rows]))
