"""A flow to a Plan that is known to load, once for each process."""

from __future__ import annotations

from typing import Any

from perdure.patched import patched_constants
from perdure_compiler.diagnostics import CompileError, Diagnostic
from perdure_compiler.python.build import Compiled, compile_flow
from perdure_compiler.python.names import NOT_A_CONSTANT
from perdure_core.errors import PlanError, UsageError
from perdure_core.flows import Flow
from perdure_core.ir.plan import Plan
from perdure_runtime.machine.program import load_program


def compiled(flow: Flow[..., Any]) -> Compiled:
    if not isinstance(flow, Flow):
        raise UsageError(f"expected a function decorated with @flow, not {flow!r}")
    if "_compiled" not in vars(flow):
        found = compile_flow(flow)
        try:
            program = load_program(found.plan)
        except PlanError as error:
            problem = "not-loadable", error.problem, "correct its definition"
            raise CompileError([_at(found.plan, error.place, *problem)]) from None
        problems = [
            _at(found.plan, place, "module-state", _patched(name), NOT_A_CONSTANT)
            for name, place in patched_constants(found.plan, found.originals, program.definitions)
        ]
        if problems:
            raise CompileError(problems)
        vars(flow)["_compiled"] = found, program  # which keeps the program loaded
    return vars(flow)["_compiled"][0]  # type: ignore[no-any-return]


def _patched(name: str) -> str:
    return (
        f"{name} does not have the value that its source gives it: other code has changed it, "
        "or its file was edited after it was imported"
    )


def _at(plan: Plan, place: int, code: str, message: str, help: str) -> Diagnostic:
    file, line = plan.source.position(place)
    return Diagnostic.on_line(code, message, help, file or "", line or 1)
