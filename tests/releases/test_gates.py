import random

import pytest
from support.cli import ROOT
from support.modules import import_file

from perdure_runtime.evolution.gates import Stage, judge
from perdure_runtime.store.rollouts import Gates, Metric, Tally

simulation = import_file(ROOT / "benchmarks" / "rollout_gates.py")


def answer(baseline, candidate, seconds=0, **gates):
    return judge(Gates(**gates), [Stage(50, Tally(**baseline), Tally(**candidate))], seconds).answer


GOOD = {"started": 400, "completed": 400}
WAIT = "not enough evidence"
SCORE = Metric("score", ">=", 0.8)


@pytest.mark.parametrize(
    "expected, baseline, candidate, gates",
    [
        ("promote", GOOD, GOOD, {}),
        (WAIT, {}, {}, {}),
        (WAIT, {"started": 9, "completed": 9}, {"started": 9, "completed": 9}, {"min_runs": 1}),
        (WAIT, {"started": 400}, {"started": 400}, {}),
        (WAIT, GOOD, {"started": 400, "completed": 300}, {}),
        (WAIT, GOOD, {"started": 400, "completed": 300, "cancelled": 100}, {}),
        (WAIT, {"started": 400, "failed": 400}, {"started": 400, "failed": 400}, {}),
        ("roll back", GOOD, {"started": 400, "completed": 380, "suspended": 20}, {}),
        (WAIT, GOOD, GOOD, {"min_time": 60}),
        ("promote", GOOD, GOOD, {"min_time": 60, "seconds": 60}),
        ("roll back", GOOD, GOOD | {"slow": 30}, {"slow": 2}),
        ("promote", GOOD | {"slow": 30}, GOOD | {"slow": 20}, {"slow": 2}),
        ("roll back", GOOD, GOOD | {"off_target": 30}, {"metric": SCORE}),
        (WAIT, GOOD, GOOD | {"unmeasured": 400}, {"metric": SCORE}),
        (WAIT, GOOD | {"unmeasured": 400}, GOOD | {"off_target": 30}, {"metric": SCORE}),
    ],
)
def test_the_answer(expected, baseline, candidate, gates):
    assert answer(baseline, candidate, **gates) == expected


def outcomes(trials, *rates):
    dice = random.Random(1)
    return [simulation.rollout(dice, (5, 25), *rates) for _ in range(trials)]


def test_an_equal_candidate_is_promoted_however_often_the_gates_are_read():
    found = outcomes(200, 0.01, 0.01)
    assert simulation.share(found, "roll back") < 0.02
    assert simulation.share(found, "promote", 1000) > 0.9


def test_a_bad_candidate_is_rolled_back_early():
    assert simulation.share(outcomes(1000, 0.01, 0.2), "roll back", 50) >= 0.95
