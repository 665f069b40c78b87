"""`module publish`, `list`, `show` and `stub`."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Annotated, Any, TypeVar

import typer

from perdure.cli import options
from perdure.cli.console import table, verb
from perdure_core.errors import UsageError

if TYPE_CHECKING:
    from perdure_core.ir.plan import Plan
    from perdure_runtime.evolution.relinking import Published
    from perdure_runtime.store.sqlite import Database

T = TypeVar("T")

app = typer.Typer(help="Publish flows for other flows to use.", no_args_is_help=True)

Name = Annotated[str, typer.Argument(metavar="NAME", help="The module's name.")]
Revision = Annotated[
    str | None,
    typer.Option("--revision", metavar="ID", help="This revision, and not the newest."),
]


def _read(location: str, action: Callable[[Database], T]) -> T:
    from perdure.transactions import transact

    return transact(location, action)


def _revision(db: Database, module: str, wanted: str | None) -> Plan:
    from perdure_core.link.names import check_module_name, check_revision
    from perdure_runtime.store.modules import StoredLibrary

    check_module_name(module)
    if wanted is not None:
        check_revision(wanted)
    library = StoredLibrary(db)
    if not library.revisions(module):
        raise UsageError(library.missing(module))
    for revision in library.revisions(module):
        if revision.startswith(wanted or ""):
            return library.plan(revision)
    raise UsageError(f"{module} has no revision {wanted}; see `perdure module show {module}`")


def _when(microseconds: int) -> str:
    from perdure_runtime.machine.library.recorded import moment

    return moment(microseconds).isoformat(timespec="seconds")


@app.command()
def publish(
    target: options.Target,
    name: Annotated[
        str | None,
        typer.Option("--name", metavar="NAME", help="The module's name; the flow's by default."),
    ] = None,
    db: options.Db = options.DEFAULT_DB,
    as_json: options.Json = False,
) -> None:
    """Make a flow a module's newest revision, and relink the deployed flows that use it.

    Example: perdure module publish tax.py:sales_tax --name pricing.tax
    """
    with verb(as_json) as console:
        import asyncio

        from perdure.client import AsyncClient
        from perdure.targets import load_target

        async def work() -> Published:
            client = AsyncClient(db)
            try:  # not `async with`, which would make the store before the flow is checked
                return await client.publish(found, name=name)
            finally:
                await client.close()

        found = load_target(target, lambda warning: console.remark(str(warning)))
        done = asyncio.run(work())
        lines = [f"published {done.module} {done.revision}"]
        lines += [f"relinked {each.flow}: new Runs use {each.plan_id}" for each in done.relinked]
        lines += [f"blocked {each.flow}: {each.reason}" for each in done.blocked]
        if done.blocked:
            lines.append("a blocked flow keeps its head; see `perdure diff`, then `perdure deploy`")
        answer = {
            "module": done.module,
            "revision": done.revision,
            "relinked": [each._asdict() for each in done.relinked],
            "blocked": [each._asdict() for each in done.blocked],
        }
        console.answer(answer, "\n".join(lines))


@app.command("list")
def list_modules(db: options.Db = options.DEFAULT_DB, as_json: options.Json = False) -> None:
    """List the modules, each with its newest revision."""
    with verb(as_json) as console:
        from perdure_core.ir.plan import short_id
        from perdure_runtime.store import modules

        found = _read(db, lambda db: [modules.history(db, name) for name in modules.names(db)])
        listed: list[dict[str, Any]] = [
            {
                "module": history[0].module,
                "revision": history[0].revision,
                "revisions": len(history),
                "published_at": _when(history[0].at),
            }
            for history in found
        ]
        rows = [
            (
                each["module"],
                short_id(each["revision"]),
                str(each["revisions"]),
                each["published_at"],
            )
            for each in listed
        ]
        text = table([("MODULE", "NEWEST", "REVISIONS", "PUBLISHED"), *rows])
        console.answer(listed, text if rows else "no modules; see `perdure module publish`")


@app.command()
def show(
    name: Name,
    revision: Revision = None,
    db: options.Db = options.DEFAULT_DB,
    as_json: options.Json = False,
) -> None:
    """Show a module's signature, its revisions, and the flows whose heads hold each."""
    with verb(as_json) as console:
        from perdure_compiler.printers.flow import FlowPrinter
        from perdure_core.ir.plan import short_id
        from perdure_core.link.choosing import stubs_of
        from perdure_runtime.store import modules

        plan, history, users = _read(
            db,
            lambda db: (
                _revision(db, name, revision),
                modules.history(db, name),
                modules.users(db, name),
            ),
        )
        flow = plan.ir["definitions"][plan.entry]
        uses = sorted({stub["module"] for stub in stubs_of(plan).values()})
        revisions: list[dict[str, Any]] = [
            {
                "revision": each.revision,
                "published_at": _when(each.at),
                "actor": each.actor,
                "used_by": users.get(each.revision, []),
            }
            for each in history
        ]
        rows = [
            (
                short_id(each["revision"]),
                each["published_at"],
                each["actor"],
                _some(each["used_by"]),
            )
            for each in revisions
        ]
        lines = [
            f"module {name} {plan.id}",
            FlowPrinter(plan.ir).headline(flow),
            f"steps: {', '.join(plan.ir['steps']) or 'none'}",
            f"uses: {', '.join(uses) or 'none'}\n",
            table([("REVISION", "PUBLISHED", "BY", "USED BY"), *rows]),
        ]
        answer = {
            "module": name,
            "revision": plan.id,
            "input": flow["input"],
            "output": flow["output"],
            "steps": list(plan.ir["steps"]),
            "uses": uses,
            "revisions": revisions,
        }
        console.answer(answer, "\n".join(lines))


def _some(flows: list[str]) -> str:
    return ", ".join(flows[:5]) + f" and {len(flows) - 5} more" * (len(flows) > 5)


@app.command()
def stub(
    name: Name,
    revision: Revision = None,
    as_flow: Annotated[bool, typer.Option("--flow", help="Write .flow, and not Python.")] = False,
    db: options.Db = options.DEFAULT_DB,
    as_json: options.Json = False,
) -> None:
    """Print a module's typed stub, with its classes. With --revision, the stub pins it.

    Example: perdure module stub pricing.tax > tax_stub.py
    """
    with verb(as_json) as console:
        from perdure_compiler.printers import module_stub

        plan = _read(db, lambda db: _revision(db, name, revision))
        write = module_stub.as_flow if as_flow else module_stub.as_python
        text = write(name, plan, revision and plan.id)
        console.answer({"module": name, "revision": plan.id, "text": text}, text.rstrip("\n"))
