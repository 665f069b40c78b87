"""`compile`, `show`, `stubs` and `fmt`."""

from __future__ import annotations

import enum
import json
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from perdure.cli import options
from perdure.cli.console import NO, Console, verb
from perdure_core.errors import UsageError

if TYPE_CHECKING:
    from perdure_core.ir.plan import Plan


verbs = typer.Typer()


class Form(enum.StrEnum):
    flow = "flow"
    python = "python"
    mermaid = "mermaid"
    json = "json"


def _plan_of(target: str, console: Console) -> Plan:
    from perdure.compiling import compiled
    from perdure.targets import load_target
    from perdure_core.ir.plan import Plan

    found = load_target(target, lambda warning: console.remark(str(warning)))
    if isinstance(found, Plan):
        return found
    for warning in compiled(found).warnings:
        console.remark(str(warning))
    return compiled(found).plan


Unlinked = Annotated[
    bool, typer.Option("--unlinked", help="Choose no revisions of modules, and so need no store.")
]


def _linked_plan_of(target: str, console: Console, db: str, unlinked: bool) -> Plan:
    from perdure.cli.versions import earlier_plan
    from perdure.linking import linked

    plan = earlier_plan(target, db) or _plan_of(target, console)
    return plan if unlinked else linked(plan, db)


@verbs.command("compile")
def compile_plan(
    target: options.Target,
    output: Annotated[
        Path | None, typer.Option("-o", "--output", metavar="FILE", help="Write the Plan here.")
    ] = None,
    db: options.Db = options.DEFAULT_DB,
    unlinked: Unlinked = False,
    as_json: options.Json = False,
) -> None:
    """Compile a flow to a sealed Plan, and print its id."""
    with verb(as_json) as console:
        plan = _linked_plan_of(target, console, db, unlinked)
        if output is not None:
            if str(output) == "-":
                raise UsageError(
                    f"-o takes a file; to print it, use `perdure show {target} --json`"
                )
            if output.suffix.lower() in (".py", ".flow"):
                raise UsageError(f"{output} would be overwritten with JSON; name a .json file")
            try:
                output.write_text(json.dumps(plan.to_json(), indent=1) + "\n")
            except OSError as error:
                raise UsageError(f"{output} cannot be written: {error.strerror}") from None
        console.answer({"plan_id": plan.id}, plan.id)


@verbs.command()
def show(
    target: options.Target,
    form: Annotated[
        Form | None, typer.Option("--as", help="The form to print; flow by default.")
    ] = None,
    db: options.Db = options.DEFAULT_DB,
    unlinked: Unlinked = False,
    as_json: options.Json = False,
) -> None:
    """Print a flow's Plan, to read or to keep.

    TARGET may also be file.py:flow@REVISION, a stored Plan's id, or a flow's name for its head.

    Example: perdure show shop.py:checkout --as flow > checkout.flow
    """
    with verb(as_json, prints_a_file=True) as console:
        plan = _linked_plan_of(target, console, db, unlinked)
        if form is Form.json or form is None and as_json:
            console.answer(plan.to_json(), json.dumps(plan.to_json(), indent=2))
            return
        form = form or Form.flow
        text = _printed(plan, form)
        if form is Form.flow and target.lower().endswith(".json") and not _gives(plan, text):
            console.remark(
                "note: this Plan was not made by Perdure's compiler, so this text does not "
                "compile to its plan_id"
            )
        console.answer({"plan_id": plan.id, "as": form.value, "text": text}, text.rstrip("\n"))


def _gives(plan: Plan, text: str) -> bool:
    from perdure_compiler.diagnostics import CompileError
    from perdure_compiler.flow.build import FlowFile

    try:
        return FlowFile("", text).plan(plan.entry).id == plan.id
    except CompileError:
        return False


def _printed(plan: Plan, form: Form) -> str:
    from perdure_compiler.printers import flow, mermaid, python

    if form is Form.flow:
        return flow.FlowPrinter(plan.ir).plan()
    return (python.as_python if form is Form.python else mermaid.as_mermaid)(plan.ir)


@verbs.command()
def stubs(
    target: options.Target,
    output: Annotated[
        Path | None, typer.Option("-o", "--output", metavar="FILE", help="Write a new file here.")
    ] = None,
    as_json: options.Json = False,
) -> None:
    """Write typed Python stubs for the steps of a .flow file or a Plan.

    Example: perdure stubs checkout.flow -o steps.py
    """
    with verb(as_json, prints_a_file=True) as console:
        from perdure.loading import is_flow_file, read_flow_file
        from perdure_compiler.printers.python import stubs_for

        if is_flow_file(target):
            whole = read_flow_file(target)
            text = stubs_for(whole.definitions, whole.steps)
        else:
            ir = _plan_of(target, console).ir
            text = stubs_for(ir["definitions"], ir["steps"])
        if output is None:
            return console.answer({"text": text}, text.rstrip("\n"))
        try:
            with output.open("x", encoding="utf-8") as file:
                file.write(text)
        except FileExistsError:
            raise UsageError(f"{output} exists, and may hold your steps; name a new file") from None
        except OSError as error:
            raise UsageError(f"{output} cannot be written: {error.strerror}") from None
        console.answer({"file": str(output), "text": text}, f"wrote {output}")


@verbs.command()
def fmt(
    paths: Annotated[
        list[str],
        typer.Argument(metavar="PATH...", help=".flow files, folders of them, or - for stdin."),
    ],
    check: Annotated[
        bool, typer.Option("--check", help="Change nothing, and exit 1 if any file would change.")
    ] = False,
    as_json: options.Json = False,
) -> None:
    """Lay .flow files out in the standard way, keeping their comments."""
    with verb(as_json) as console:
        from perdure.cli import flow_files

        results = flow_files.format_all(paths)
        changed = [file for file, (_, differs) in results.items() if differs]
        if "-" in results and not check:
            text = results["-"][0]
            return console.answer({"text": text}, "") if as_json else flow_files.write("-", text)
        for file in () if check else changed:
            flow_files.write(file, results[file][0])
        lines = [f"{'would reformat' if check else 'reformatted'} {file}" for file in changed]
        if len(changed) < len(results) or not results:
            lines.append(f"{len(results) - len(changed)} of {len(results)} already formatted")
        console.answer({"files": list(results), "changed": changed}, "\n".join(lines))
    raise typer.Exit(NO if check and changed else 0)
