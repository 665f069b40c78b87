"""Durable execution for Python. Users import this package alone."""

from __future__ import annotations

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from perdure.client import AsyncClient
    from perdure.engine import Engine
    from perdure.loading import load
    from perdure.migrating import migrate
    from perdure.records import HistoryEntry, Output, Replay, Status
    from perdure.restarting import restart
    from perdure.run import Run
    from perdure.shadowing import shadow
    from perdure.sync import Client, SyncRun
    from perdure_compiler.diagnostics import CompileError
    from perdure_core.context import StepContext, context
    from perdure_core.errors import (
        Conflict,
        ContractError,
        LinkError,
        NotApplied,
        PerdureError,
        PlanError,
        Rejected,
        RunCancelled,
        RunError,
        RunFailed,
        RunFinished,
        RunNotFound,
        RunSuspended,
        StalePrecondition,
        StoreError,
        UnstorableValue,
        UsageError,
    )
    from perdure_core.flows import Flow, Invocation, flow
    from perdure_core.intrinsics import Child, Request, publish, scope, start, wait
    from perdure_core.ir.plan import Plan
    from perdure_core.policies import NoRetry, Retry
    from perdure_core.steps import Component, Effect, component, effect
    from perdure_core.uses import use

__all__ = [
    "AsyncClient", "Child", "Client", "CompileError", "Component", "Conflict", "ContractError",
    "Effect", "Engine", "Flow", "HistoryEntry", "Invocation", "LinkError", "NoRetry", "NotApplied",
    "Output", "PerdureError", "Plan", "PlanError", "Rejected", "Replay", "Request", "Retry", "Run",
    "RunCancelled", "RunError", "RunFailed", "RunFinished", "RunNotFound", "RunSuspended",
    "StalePrecondition", "Status", "StepContext", "StoreError", "SyncRun", "UnstorableValue",
    "UsageError", "component", "context", "effect", "flow", "load", "migrate", "publish", "restart",
    "scope", "shadow", "start", "use", "wait",
]  # fmt: skip

#: Lightest first: declaring flows, or asking the CLI for help, must not load the runtime.
_HOMES = (
    *(
        f"perdure_core.{name}"
        for name in ("errors", "policies", "context", "steps", "flows", "intrinsics", "uses")
    ),
    "perdure_compiler.diagnostics",
    *(f"perdure.{name}" for name in ("records", "run", "client", "engine", "sync", "loading")),
    *(f"perdure.{name}" for name in ("migrating", "restarting", "shadowing")),
)


def _find(name: str) -> Any:
    for home in _HOMES if name in __all__ else ():
        if hasattr(module := importlib.import_module(home), name):
            return globals().setdefault(name, getattr(module, name))
    raise AttributeError(f"module 'perdure' has no attribute {name!r}")


if not TYPE_CHECKING:  # so that type checkers still report a misspelt name
    __getattr__ = _find


def __dir__() -> list[str]:
    return __all__
