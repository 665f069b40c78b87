"""A flow to a Plan that is known to load, once for each process."""

from __future__ import annotations

import contextlib
import gc
from collections.abc import Iterator
from typing import Any

from perdure.patched import patched_constants
from perdure_compiler.diagnostics import CompileError, Diagnostic
from perdure_compiler.python.build import Compiled, compile_flow
from perdure_compiler.python.names import NOT_A_CONSTANT
from perdure_core.errors import PlanError, UsageError
from perdure_core.flows import Flow
from perdure_core.ir.plan import Plan
from perdure_runtime.machine.program import Program, load_program


def compiled(flow: Flow[..., Any]) -> Compiled:
    if not isinstance(flow, Flow):
        raise UsageError(f"expected a function decorated with @flow, not {flow!r}")
    if "_compiled" not in vars(flow):
        with _no_garbage_collection():
            vars(flow)["_compiled"] = _compile_and_load(flow)  # which keeps the program loaded
    return vars(flow)["_compiled"][0]  # type: ignore[no-any-return]


def _compile_and_load(flow: Flow[..., Any]) -> tuple[Compiled, Program]:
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
    return found, program


@contextlib.contextmanager
def _no_garbage_collection() -> Iterator[None]:
    """The collector would scan the growing trees again and again, and free none of them."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


def _patched(name: str) -> str:
    return (
        f"{name} does not have the value that its source gives it: other code has changed it, "
        "or its file was edited after it was imported"
    )


def _at(plan: Plan, place: int, code: str, message: str, help: str) -> Diagnostic:
    file, line = plan.source.position(place)
    return Diagnostic.on_line(code, message, help, file or "", line or 1)
