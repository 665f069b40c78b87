"""What a failed attempt means. The answer goes into an event, so replay needs no policy."""

from __future__ import annotations

from typing import Any, NamedTuple

from perdure_core.errors import NotApplied
from perdure_core.policies import Retry
from perdure_runtime.machine.library.operations import Operation
from perdure_runtime.machine.loop import SECOND

_ASK_AGAIN = Retry(1, backoff=0.5)


class Rules(NamedTuple):
    """A step's configuration, as it applies to one occurrence."""

    retry: Retry
    rejects: tuple[type[BaseException], ...] = ()
    timeout: float | None = None
    can_reconcile: bool = False
    idempotent: bool = False
    settle: float = 0.0


class Decision(NamedTuple):
    outcome: Any
    then: Any
    delay: float = 0.0
    spent: bool = False


def after_attempt(operation: Operation, rules: Rules, error: BaseException) -> Decision:
    if isinstance(error, rules.rejects):
        return _rejected(operation, spent=True)
    used = operation.attempts - operation.forgiven + 1
    if operation.safety is not None and not isinstance(error, NotApplied):
        return _in_doubt("unknown", rules, used, spent=True)
    if operation.doubt is not None:
        return _in_doubt("failed", rules, used, spent=True)
    return _retried("failed", operation, rules, used, rules.retry.delay_after(used), spent=True)


def after_loss(operation: Operation, rules: Rules) -> Decision:
    """Losing a worker spends no attempt."""
    decision = _in_doubt("unknown", rules, operation.attempts - operation.forgiven, spent=False)
    return decision._replace(delay=0.0)


def after_asking(
    operation: Operation, rules: Rules, error: BaseException, asked_at: int, quiet_since: int | None
) -> Decision:
    """`quiet_since` is when the last attempt ended. None while one is still running."""
    if not isinstance(error, (NotApplied, *rules.rejects)) or quiet_since is None:
        return Decision("unanswered", "ask", _ASK_AGAIN.delay_after(operation.asks + 1))
    quiet = (asked_at - quiet_since) / SECOND
    if quiet < rules.settle:
        return Decision(
            "unanswered",
            "ask",
            min(rules.settle - quiet + 0.001, _ASK_AGAIN.delay_after(operation.asks + 1)),
        )
    if not isinstance(error, NotApplied):
        return _rejected(operation, spent=False)
    used = operation.attempts - operation.forgiven
    delay = max(rules.retry.delay_after(used) - quiet, 0.0) if used else 0.0
    return _retried("not_applied", operation, rules, used, delay, spent=False)


def _rejected(operation: Operation, spent: bool) -> Decision:
    # A staged effect's scope has committed, so there is no one left to take the answer.
    if operation.role == "staged":
        return Decision("not_applied", "suspend", spent=spent)
    return Decision("rejected", "raise", spent=spent)


def _in_doubt(outcome: str, rules: Rules, used: int, spent: bool) -> Decision:
    if rules.can_reconcile:
        return Decision(outcome, "ask", spent=spent)
    if rules.idempotent and used < rules.retry.attempts:
        return Decision(outcome, "retry", rules.retry.delay_after(used), spent)
    return Decision(outcome, "suspend", spent=spent)


def _retried(
    outcome: str, operation: Operation, rules: Rules, used: int, delay: float, spent: bool
) -> Decision:
    if used < rules.retry.attempts:
        return Decision(outcome, "retry", delay, spent)
    raises = rules.retry.or_compensate and operation.role == "call"
    return Decision(outcome, "raise" if raises else "give_up", spent=spent)
