"""Plans from files: `.flow` text, Perdure's JSON, or Cymule's."""

from __future__ import annotations

import importlib
import os
import sys
from typing import TYPE_CHECKING

from perdure.compiling import compiled
from perdure_compiler.diagnostics import CompileError, Diagnostic
from perdure_core.errors import PlanError, UsageError
from perdure_core.flows import Flow
from perdure_core.ir.nodes import Node
from perdure_core.ir.plan import Plan
from perdure_core.values.as_json import parse_json
from perdure_runtime.machine.program import load_program

if TYPE_CHECKING:
    from perdure_compiler.flow.build import FlowFile

MAX_FILE_BYTES = 128 * 2**20


def load(path: str | os.PathLike[str], flow: str | None = None) -> Plan:
    """The Plan in a `.flow` or `.json` file, for `engine.start` and `Engine(flows=...)`.

    `flow` chooses among a `.flow` file's flows. By default it is the one that no other calls.
    """
    return load_with_warnings(os.fspath(path), flow)[0]


def load_with_warnings(path: str, flow: str | None) -> tuple[Plan, list[Diagnostic]]:
    if is_flow_file(path):
        found = read_flow_file(path)
        return _loadable(found, found.entry(flow)), found.warnings
    if not path.lower().endswith(".json"):
        raise UsageError(f"{path} is not a .flow or .json file; import a Python flow as usual")
    plan = _read_json_plan(path)
    if flow not in (None, plan.entry):
        raise UsageError(f"{path} is the Plan of {plan.entry}, not of {flow}")
    return plan, []


def problems_in(path: str) -> list[Diagnostic]:
    """The errors and warnings of all the flows in a `.flow` file."""
    try:
        found = read_flow_file(path)
        for name in found.outermost_flows():
            _loadable(found, name)
    except CompileError as error:
        return error.diagnostics
    return found.warnings


def is_flow_file(path: str) -> bool:
    return path.lower().endswith(".flow")


def read_file(path: str, what: str) -> bytes:
    """`-` is stdin."""
    try:
        with open(sys.stdin.fileno() if path == "-" else path, "rb", closefd=path != "-") as file:
            content = file.read(MAX_FILE_BYTES + 1)
    except OSError as error:
        raise UsageError(f"{what} {path} cannot be read: {error.strerror}") from None
    if len(content) > MAX_FILE_BYTES:
        raise UsageError(
            f"{what} {path} is over {MAX_FILE_BYTES // 2**20} MB; pass a reference to the data"
        )
    return content


def read_flow_file(path: str) -> FlowFile:
    from perdure_compiler.flow.build import FlowFile
    from perdure_compiler.flow.parser import decode

    return FlowFile(path, decode(path, read_file(path, "the file")), _standard)


def _standard(name: str) -> tuple[str, dict[str, Node]] | None:
    """The standard modules are built on this package, so they are loaded as a user's code is."""
    package = importlib.import_module("perdure_stdlib")
    if name not in package.__all__:
        return None
    wanted = getattr(package, name)
    if isinstance(wanted, Flow):
        return wanted.name, compiled(wanted).plan.ir["definitions"]
    beside = vars(sys.modules[wanted.__module__]).values()
    flow = next(each for each in beside if isinstance(each, Flow))
    return name, compiled(flow).plan.ir["definitions"]


def _loadable(found: FlowFile, entry: str) -> Plan:
    plan = found.plan(entry)
    try:
        vars(plan)["_program"] = load_program(plan)  # which keeps the program loaded
    except PlanError as error:
        line = plan.source.position(error.place)[1] if error.place else None
        raise CompileError([found.not_loadable(entry, error, line)]) from None
    return plan


def _read_json_plan(path: str) -> Plan:
    from perdure_core.cymule.lowering import is_cymule, seal_cymule

    document = parse_json(read_file(path, "the Plan"), path)
    try:
        plan = seal_cymule(document) if is_cymule(document) else Plan.from_json(document)
        vars(plan)["_program"] = load_program(plan)
    except PlanError as error:
        raise PlanError(f"{path}: {error}") from None
    return plan
