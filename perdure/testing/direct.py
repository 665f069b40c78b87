"""Calling a step, its undo or its reconcile from a unit test, with no engine."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from typing import Any

from perdure_core.context import StepContext, current_step


@contextlib.contextmanager
def step_context(
    *,
    resources: Any = None,
    key: str = "key",
    attempt: int = 1,
    run_id: str = "run",
    effect_key: str | None = None,
    result: Any = None,
) -> Iterator[StepContext]:
    """Inside the block, `context()` gives these values."""
    made = StepContext(run_id, "", attempt, key, resources, effect_key, result)
    token = current_step.set(made)
    try:
        yield made
    finally:
        current_step.reset(token)
