"""Retry policies. They are configuration: a decorator's policy is no part of a Plan's id."""

from __future__ import annotations

import math
from dataclasses import dataclass
from datetime import timedelta

from perdure_core.errors import UsageError

Duration = float | timedelta


def seconds(duration: Duration, what: str) -> float:
    value = duration.total_seconds() if isinstance(duration, timedelta) else duration
    if isinstance(value, bool) or not isinstance(value, int | float) or math.isnan(value):
        raise UsageError(f"{what} must be seconds or a timedelta, not {duration!r}")
    return value


def span(duration: Duration, what: str) -> float:
    """`seconds`, for a setting that must be finite and not negative."""
    value = seconds(duration, what)
    if not 0 <= value < 1e11:
        raise UsageError(f"{what} must be finite and not negative, not {duration!r}")
    return value


@dataclass(frozen=True)
class Retry:
    """`attempts` in all. The delay starts at `backoff` and doubles up to `max_delay`."""

    attempts: int
    backoff: Duration = 1.0
    max_delay: Duration = 60.0
    or_compensate: bool = False

    def __post_init__(self) -> None:
        if type(self.attempts) is not int or self.attempts < 1:
            raise UsageError(
                f"Retry takes the number of attempts in all, 1 or more, not {self.attempts!r}"
            )
        span(self.backoff, "backoff")
        span(self.max_delay, "max_delay")

    def delay_after(self, attempt: int) -> float:
        doubled = span(self.backoff, "backoff") * 2.0 ** min(max(attempt - 1, 0), 64)
        return min(doubled, span(self.max_delay, "max_delay"))


@dataclass(frozen=True)
class NoRetry:
    """One attempt, with the reason for whoever reviews the code."""

    reason: str
    or_compensate: bool = False

    def __post_init__(self) -> None:
        if not isinstance(self.reason, str) or not self.reason.strip():
            raise UsageError('NoRetry needs a reason: NoRetry("a second call sends a second van")')


ONCE = Retry(1)
INSIST = Retry(10)


def as_retry(policy: Retry | NoRetry | None, default: Retry = ONCE) -> Retry:
    if policy is None:
        return default
    if isinstance(policy, NoRetry):
        return Retry(1, or_compensate=policy.or_compensate)
    if not isinstance(policy, Retry):
        raise UsageError(f'retry= takes Retry(n) or NoRetry("why"), not {policy!r}')
    return policy
