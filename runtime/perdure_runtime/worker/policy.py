"""What a failed attempt means. The answer goes into an event, so replay needs no policy."""

from __future__ import annotations

from typing import Any, NamedTuple

from perdure_core.errors import NotApplied
from perdure_core.policies import Retry
from perdure_runtime.machine.library.operations import Operation

_ASK_AGAIN = Retry(1, backoff=0.5)
#: So that the next try falls after the settle window, not on its edge.
_MARGIN = 0.001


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


def said(error: BaseException, rules: Rules) -> str:
    """What an effect's error says of that one attempt."""
    if isinstance(error, rules.rejects):
        return "rejected"
    return "failed" if isinstance(error, NotApplied) else "unknown"


def left_to_settle(rules: Rules, quiet: float) -> float:
    """How much longer an earlier request may be on its way, after `quiet` seconds."""
    return rules.settle - quiet


def after_attempt(
    operation: Operation, rules: Rules, error: BaseException, quiet: float | None
) -> Decision:
    """For an effect in doubt, `quiet` is the seconds from its last attempt's end to this one's
    start. It is None if that attempt is still running."""
    outcome, used = said(error, rules), operation.attempts - operation.forgiven + 1
    if outcome == "rejected":
        left = rules.settle + 1 if quiet is None else left_to_settle(rules, quiet)
        if operation.doubt is None or left <= 0:
            return Decision("rejected", "raise", spent=True)
        # The earlier request may yet arrive and be accepted, so this answer is not the last word.
        decision = _in_doubt("failed", rules, used, spent=True)
        return decision._replace(delay=left + _MARGIN) if decision.then == "retry" else decision
    if operation.safety is not None and outcome == "unknown":
        return _in_doubt("unknown", rules, used, spent=True)
    if operation.doubt is not None:
        return _in_doubt("failed", rules, used, spent=True)
    return _retried("failed", rules, used, rules.retry.delay_after(used), spent=True)


def after_loss(operation: Operation, rules: Rules) -> Decision:
    """Losing a worker spends no attempt. A late answer may have cleared the doubt already."""
    used = operation.attempts - operation.forgiven
    if operation.doubt is None:
        delay = rules.retry.delay_after(used) if used else 0.0
        return _retried("not_applied", rules, used, delay, spent=False)
    return _in_doubt("unknown", rules, used, spent=False)._replace(delay=0.0)


def after_asking(
    operation: Operation, rules: Rules, error: BaseException, quiet: float | None
) -> Decision:
    outcome, pause = said(error, rules), _ASK_AGAIN.delay_after(operation.asks + 1)
    if outcome == "unknown" or quiet is None:
        return Decision("unanswered", "ask", pause)
    if (left := left_to_settle(rules, quiet)) > 0:
        return Decision("unanswered", "ask", min(left + _MARGIN, pause))
    if outcome == "rejected":
        return Decision("rejected", "raise")
    used = operation.attempts - operation.forgiven
    delay = max(rules.retry.delay_after(used) - quiet, 0.0) if used else 0.0
    return _retried("not_applied", rules, used, delay, spent=False)


def _in_doubt(outcome: str, rules: Rules, used: int, spent: bool) -> Decision:
    if rules.can_reconcile:
        return Decision(outcome, "ask", spent=spent)
    if rules.idempotent and used < rules.retry.attempts:
        return Decision(outcome, "retry", rules.retry.delay_after(used), spent)
    return Decision(outcome, "suspend", spent=spent)


def _retried(outcome: str, rules: Rules, used: int, delay: float, spent: bool) -> Decision:
    if used < rules.retry.attempts:
        return Decision(outcome, "retry", delay, spent)
    return Decision(outcome, "raise" if rules.retry.or_compensate else "give_up", spent=spent)
