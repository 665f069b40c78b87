"""Whether a candidate is worse than its baseline, as good, or not yet known to be either.

A hash gives each Run to the candidate with a known chance. Both tests are bets on that coin. If a
claim is false, the chance that its bettor's wealth *ever* reaches k is at most 1/k (Ville's
inequality), so the gates may be read after every Run. The arms run side by side, so an outage that
hits both is no evidence against either.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Sequence
from typing import Literal, NamedTuple

from perdure_runtime.store.rollouts import Gates, Tally

#: An equal candidate is rolled back at most once in so many rollouts, by all gates together.
ROLL_BACK_AT = 75
#: One that is worse by the tolerance is promoted at most once in so many.
PROMOTE_AT = 20

#: The wealth is split between bettors who expect bad Runs to be this many times as common,
_RISK_RATIOS = (2, 6, 15, 40)
#: and between bettors who lose this share of theirs with each bad Run of the candidate.
_STAKES = (0.06, 0.12, 0.25, 0.45, 0.7)


class Stage(NamedTuple):
    percent: float
    baseline: Tally
    candidate: Tally


class Reading(NamedTuple):
    gate: str
    baseline_bad: int
    candidate_bad: int
    #: The wealth of each test, and what it must reach.
    worse: float
    worse_needed: float
    as_good: float
    as_good_needed: float


class Judgement(NamedTuple):
    answer: Literal["promote", "roll back", "not enough evidence"]
    reason: str
    readings: list[Reading]


class _Gate(NamedTuple):
    name: str
    bad: Callable[[Tally], int]
    #: Runs that may have been bad. Each test takes them in the way that is worst for its claim.
    unknown: Callable[[Tally], int] = lambda tally: 0


def judge(gates: Gates, stages: Sequence[Stage], seconds_at_stage: float) -> Judgement:
    chosen = [_Gate("failed or suspended", lambda tally: tally.failed + tally.suspended)]
    if gates.slow is not None:
        chosen.append(_Gate(f"took over {gates.slow:g} s", lambda tally: tally.slow))
    if gates.metric is not None:
        missed = f"missed {gates.metric}"
        chosen.append(_Gate(missed, lambda tally: tally.off_target, lambda tally: tally.unmeasured))
    readings = [
        Reading(
            gate.name,
            sum(gate.bad(stage.baseline) for stage in stages),
            sum(gate.bad(stage.candidate) for stage in stages),
            _mean(sum(_gain_if_worse(gate, s, ratio) for s in stages) for ratio in _RISK_RATIOS),
            ROLL_BACK_AT * len(chosen),
            _mean(
                sum(_gain_if_as_good(gate, s, stake, gates.tolerance / 100) for s in stages)
                for stake in _STAKES
            ),
            PROMOTE_AT,
        )
        for gate in chosen
    ]
    for reading in readings:
        if reading.worse >= reading.worse_needed:
            return Judgement("roll back", _compared(reading, stages), readings)
    if lack := _lack(gates, stages, seconds_at_stage, readings):
        return Judgement("not enough evidence", lack, readings)
    return Judgement("promote", "; ".join(_compared(each, stages) for each in readings), readings)


def _gain_if_worse(gate: _Gate, stage: Stage, ratio: float) -> float:
    """The log likelihood ratio of which arms the bad Runs came from."""
    share = stage.percent / 100
    ours = gate.bad(stage.candidate)
    theirs = gate.bad(stage.baseline) + gate.unknown(stage.baseline)
    return ours * math.log(ratio) - (ours + theirs) * math.log(1 - share + share * ratio)


def _gain_if_as_good(gate: _Gate, stage: Stage, stake: float, tolerance: float) -> float:
    """Each Run multiplies the wealth by 1 + bet * (tolerance - x).

    x is 1/share for a bad Run of the candidate, -1/(1 - share) for one of the baseline, and else 0,
    so its mean is the difference between the arms' rates.
    """
    share = stage.percent / 100
    bet = stake / (1 / share - tolerance)
    overdue = _overdue(stage)
    ours = gate.bad(stage.candidate) + gate.unknown(stage.candidate) + overdue
    theirs = gate.bad(stage.baseline)
    good = stage.baseline.judged + stage.candidate.judged + overdue - ours - theirs
    return (
        good * math.log1p(bet * tolerance)
        + ours * math.log1p(-stake)
        + theirs * math.log1p(bet * (tolerance + 1 / (1 - share)))
    )


def _overdue(stage: Stage) -> float:
    """The candidate's Runs without a verdict, beyond the baseline's share of such. They are bad."""
    baseline, candidate = stage.baseline, stage.candidate
    usual = 1 - baseline.judged / baseline.started if baseline.started else 0
    return max(0, candidate.started * (1 - usual) - candidate.judged)


def _mean(logs: Iterable[float]) -> float:
    wealth = [math.exp(min(each, 700)) for each in logs]
    return sum(wealth) / len(wealth)


def _compared(reading: Reading, stages: Sequence[Stage]) -> str:
    ours = sum(stage.candidate.judged for stage in stages)
    theirs = sum(stage.baseline.judged for stage in stages)
    return (
        f"{reading.candidate_bad} of the candidate's {ours} Runs {reading.gate}, against"
        f" {reading.baseline_bad} of the baseline's {theirs}"
    )


def _lack(gates: Gates, stages: Sequence[Stage], seconds: float, readings: list[Reading]) -> str:
    completed = stages[-1].candidate.completed
    if completed < gates.min_runs:
        return f"the candidate has completed {completed} of {gates.min_runs} Runs at this stage"
    for reading in readings:
        if reading.as_good < reading.as_good_needed:
            doubts = {
                "unfinished": sum(stage.candidate.unfinished for stage in stages),
                "unmeasured": sum(stage.candidate.unmeasured for stage in stages),
            }
            more = "".join(f", with {count} {what}" for what, count in doubts.items() if count)
            return _compared(reading, stages) + more
    if seconds < gates.min_time:
        return f"this stage has lasted {seconds:.0f} of {gates.min_time:.0f} seconds"
    return ""
