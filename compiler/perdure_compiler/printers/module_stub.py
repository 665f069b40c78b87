"""What a module's callers declare: its stub, its contracts' classes, and its exceptions."""

from __future__ import annotations

from perdure_compiler.flow.reach import is_exception, reached_from
from perdure_compiler.printers.flow import FlowPrinter
from perdure_compiler.printers.python import PythonPrinter
from perdure_compiler.printers.types import step_parameters
from perdure_core.ir import make
from perdure_core.ir.nodes import Node
from perdure_core.ir.plan import Plan


def as_python(module: str, revision: Plan, pin: str | None) -> str:
    ir = _declarations(module, revision, pin)
    return PythonPrinter(ir).module(list(ir["definitions"]), f"The module {module}.")


def as_flow(module: str, revision: Plan, pin: str | None) -> str:
    return FlowPrinter(_declarations(module, revision, pin)).declarations()


def _declarations(module: str, revision: Plan, pin: str | None) -> Node:
    own, entry = revision.ir["definitions"], revision.entry
    contracts = {side: own[entry][side] for side in ("input", "output")}
    stub = make.node("use", module=module, pin=pin, params=step_parameters(own[entry]), **contracts)
    definitions = own | {entry: stub}
    wanted = [entry, *(name for name, node in own.items() if is_exception(node, own))]
    roots = [make.node("ref", name=name) for name in wanted]
    names, steps = reached_from(roots, definitions, revision.ir["steps"])
    return {
        "entry": entry,
        "definitions": {name: definitions[name] for name in sorted(names)},
        "steps": {name: revision.ir["steps"][name] for name in sorted(steps)},
    }
