"""What a running step knows about itself."""

from __future__ import annotations

from collections.abc import Callable
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any

from perdure_core.errors import UsageError


@dataclass(slots=True)
class StepContext:
    run_id: str
    step: str
    attempt: int
    #: The occurrence's identity: the same on every retry and reconcile, and on every worker.
    key: str
    resources: Any = None
    #: In an undo, the key of the effect that it undoes and that effect's result, if known.
    effect_key: str | None = None
    result: Any = None
    report: Callable[[StepContext, str, Any], None] | None = field(default=None, repr=False)

    def heartbeat(self, progress: Any = None) -> None:
        """Show operators that this attempt is alive, and how far it has come."""
        if self.report:
            self.report(self, "progress", progress)

    def emit(self, chunk: Any) -> None:
        """Add a chunk to the Run's stream, under this step's name."""
        if self.report:
            self.report(self, "chunk", chunk)


current_step: ContextVar[StepContext | None] = ContextVar("perdure_step", default=None)


def context() -> StepContext:
    """The running step's context. In a flow, it has `run_id` alone."""
    found = current_step.get()
    if found is None:
        raise UsageError(
            "context() is only available inside a flow or a step; to call an undo or a reconcile"
            " from a test, use `with perdure.testing.step_context():`"
        )
    return found
