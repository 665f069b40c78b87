"""`compile` and `show`."""

from __future__ import annotations

import enum
import json
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from perdure.cli import options
from perdure.cli.console import Console, verb
from perdure_core.errors import UsageError

if TYPE_CHECKING:
    from perdure_core.ir.plan import Plan


verbs = typer.Typer()


class Form(enum.StrEnum):
    json = "json"


def _plan_of(target: str, console: Console) -> Plan:
    from perdure.cli.targets import load_target
    from perdure.compiling import compiled
    from perdure_core.ir.plan import Plan
    from perdure_runtime.machine.program import load_program

    found = load_target(target)
    if isinstance(found, Plan):
        load_program(found)
        return found
    for warning in compiled(found).warnings:
        console.remark(str(warning))
    return compiled(found).plan


@verbs.command("compile")
def compile_plan(
    target: options.Target,
    output: Annotated[
        Path | None, typer.Option("-o", "--output", metavar="FILE", help="Write the Plan here.")
    ] = None,
    as_json: options.Json = False,
) -> None:
    """Compile a flow to a sealed Plan, and print its id."""
    with verb(as_json) as console:
        plan = _plan_of(target, console)
        if output is not None:
            if output.suffix == ".py":
                raise UsageError(f"{output} would be overwritten with JSON; name a .json file")
            try:
                output.write_text(json.dumps(plan.to_json(), indent=1) + "\n")
            except OSError as error:
                raise UsageError(f"{output} cannot be written: {error.strerror}") from None
        console.answer({"plan_id": plan.id}, plan.id)


@verbs.command()
def show(
    target: options.Target,
    form: Annotated[Form, typer.Option("--as", help="The form to print.")] = Form.json,
    as_json: options.Json = False,
) -> None:
    """Print a flow's Plan."""
    with verb(True) as console:
        document = _plan_of(target, console).to_json()
        console.as_json = as_json
        console.answer(document, json.dumps(document, indent=2))
