"""A flow to a Plan that is known to load, once for each process."""

from __future__ import annotations

import importlib.util
import os
from typing import Any

from perdure_compiler.diagnostics import CompileError, Diagnostic
from perdure_compiler.python.build import Compiled, compile_flow
from perdure_core.errors import PlanError, UsageError
from perdure_core.flows import Flow
from perdure_core.values.as_json import as_json
from perdure_runtime.machine.program import load_program


def compiled(flow: Flow[..., Any]) -> Compiled:
    if not isinstance(flow, Flow):
        raise UsageError(f"expected a function decorated with @flow, not {flow!r}")
    if "_compiled" not in vars(flow):
        found = compile_flow(flow)
        try:
            program = load_program(found.plan)
        except PlanError as error:
            file, line = found.plan.source.position(error.place)
            problem = Diagnostic(
                "not-loadable", error.problem, "correct its definition", file or "", line or 1
            )
            raise CompileError([problem]) from None
        _check_constants(found, program.definitions)
        vars(flow)["_compiled"] = found, program  # which keeps the program loaded
    return vars(flow)["_compiled"][0]  # type: ignore[no-any-return]


def _check_constants(found: Compiled, computed: dict[str, Any]) -> None:
    """Another module may have changed a constant, which no reading of its own source would show."""
    for origin in found.plan.source.origins:
        live = found.constants.get(origin.name)
        if live is None or _edited_since_import(origin.file):
            continue
        if _differ(_plain(live), _plain(computed[origin.name])):
            message = f"{origin.qualname} no longer has the value that its source gives it"
            help = "pass it to the flow as an argument, or read it in a @component"
            line = found.plan.source.lines[origin.first - 1]
            raise CompileError([Diagnostic("module-state", message, help, origin.file, line)])


def _plain(value: Any) -> Any:
    is_data = type(value).__module__.startswith(
        ("builtins", "decimal", "datetime", "collections", "perdure_runtime.machine.constants")
    )
    return as_json(value) if is_data else ...


def _differ(live: Any, computed: Any) -> bool:
    """Only as far as both are plain data: functions and steps are not the same objects."""
    if isinstance(live, dict) and isinstance(computed, dict):
        return live.keys() != computed.keys() or any(
            _differ(v, computed[k]) for k, v in live.items()
        )
    if isinstance(live, list) and isinstance(computed, list):
        # A list made from a set has another order here.
        return len(live) != len(computed)
    if isinstance(live, float) and isinstance(computed, float):
        return abs(live - computed) > 1e-9 * abs(live)
    is_text = isinstance(live, str) and isinstance(computed, str)
    if is_text and (live.startswith("<") or sorted(live) == sorted(computed)):
        return False
    return ... not in (live, computed) and bool(live != computed)


def _edited_since_import(file: str) -> bool:
    """Then the source is the newer of the two, and it is what the Plan is made from."""
    try:
        return (
            os.stat(file).st_ctime_ns > os.stat(importlib.util.cache_from_source(file)).st_mtime_ns
        )
    except OSError:
        return False
