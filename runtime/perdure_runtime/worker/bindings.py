"""Which function serves an operation, and under what rules."""

from __future__ import annotations

import inspect
from collections.abc import Callable
from typing import Any, NamedTuple

from perdure_core.contracts.contract import Parameters
from perdure_core.policies import INSIST
from perdure_core.steps import Effect
from perdure_runtime.catalog import Catalog, OpenPlan
from perdure_runtime.machine.library.operations import Operation
from perdure_runtime.worker.policy import Rules


class Callee(NamedTuple):
    function: Callable[..., Any]
    is_async: bool


class Binding(NamedTuple):
    call: Callee
    reconcile: Callee | None
    rules: Rules
    revision: str | None = None
    #: The step's own defaults, which its reconcile and undo get as well.
    defaults: dict[str, Any] = {}
    parameters: Parameters | None = None


class Need(NamedTuple):
    """What a worker must have for an operation. As text, it is a waiting Run's lane."""

    step: str
    role: str
    #: For an unsettled effect: `=` and the revision that dispatched it.
    revision: str = ""

    @staticmethod
    def of(operation: Operation) -> Need:
        pinned = "" if operation.doubt is None else f"={operation.revision or ''}"
        return Need(
            operation.step, "call" if operation.role == "staged" else operation.role, pinned
        )


def callee(function: Callable[..., Any]) -> Callee:
    return Callee(function, inspect.iscoroutinefunction(function))


def bind(plan: OpenPlan, catalog: Catalog, need: Need) -> Binding | str:
    """The binding, or why there is none."""
    step = plan.binding(need.step)
    if isinstance(step, str):
        return step
    if need.revision and need.revision != f"={step.revision or ''}":
        return (
            f"it is unsettled, and no worker has revision {need.revision[1:] or None!r}, which"
            " dispatched it"
        )
    parameters = Parameters(step.name, catalog.declaration(step)["params"])
    defaults = {
        name: p.default for name, p in step.signature.parameters.items() if p.default is not p.empty
    }
    if need.role == "undo":
        if not isinstance(step, Effect) or step.undoer is None:
            return "no worker has its undo"
        return Binding(
            callee(step.undoer),
            None,
            Rules(step.undo_retry, settle=step.settle),
            None,
            defaults,
            parameters,
        )
    rules = Rules(step.retry, step.rejects, step.timeout)
    reconcile = None
    if need.role == "outcome":
        rules = Rules(catalog.outcome_retries.get(step.name, INSIST), timeout=step.timeout)
    elif isinstance(step, Effect) and (sealed := plan.program.steps[step.name].safety):
        reconcile = callee(step.reconciler) if step.reconciler else None
        # A resend is safe only if the code that sent it first was idempotent too.
        idempotent = step.safety.idempotent and sealed["idempotent"]
        rules = rules._replace(
            can_reconcile=bool(reconcile), idempotent=idempotent, settle=step.settle
        )
    return Binding(callee(step.function), reconcile, rules, step.revision, defaults, parameters)
