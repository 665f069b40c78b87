"""How the default gates treat good and bad candidates, in simulated rollouts.

python benchmarks/rollout_gates.py [TRIALS]

Each Run fails with its arm's chance, and the real gates are read after each Run of the candidate.
"""

import random
import statistics
import sys

from perdure_runtime.evolution.gates import Stage, judge
from perdure_runtime.store.rollouts import Gates, Tally

GIVE_UP_AFTER = 5000
DEFAULT_STAGES = (5, 25)
#: The stages before 100, and each arm's chance of failing.
CASES = [
    (DEFAULT_STAGES, 0.0, 0.0),
    (DEFAULT_STAGES, 0.01, 0.01),
    (DEFAULT_STAGES, 0.05, 0.05),
    (DEFAULT_STAGES, 0.2, 0.2),
    (DEFAULT_STAGES, 0.01, 0.03),
    (DEFAULT_STAGES, 0.01, 0.06),
    (DEFAULT_STAGES, 0.01, 0.2),
    (DEFAULT_STAGES, 0.01, 1.0),
    ((50,), 0.01, 0.01),
    ((50,), 0.01, 0.2),
]


def rollout(dice, percents, baseline_rate, candidate_rate):
    """The last answer, and how many Runs the candidate had by then."""
    stages, runs, gates = [], 0, Gates()
    for percent in percents:
        stage = Stage(percent, Tally(), Tally())
        stages.append(stage)
        answer = None
        while answer != "promote":
            is_candidate = dice.random() * 100 < percent
            tally = stage.candidate if is_candidate else stage.baseline
            tally.started += 1
            if dice.random() < (candidate_rate if is_candidate else baseline_rate):
                tally.failed += 1
            else:
                tally.completed += 1
            if is_candidate:
                runs += 1
                answer = judge(gates, stages, 0).answer
                if answer == "roll back" or runs == GIVE_UP_AFTER:
                    return answer, runs
    return "promote", runs


def share(outcomes, wanted, within=GIVE_UP_AFTER):
    return sum(answer == wanted and runs <= within for answer, runs in outcomes) / len(outcomes)


def main(trials):
    print(
        "| Stages | Baseline fails | Candidate fails | Rolled back | within 50 Runs | Promoted"
        " | within 1,000 Runs | Median Runs |\n" + "|---" * 8 + "|"
    )
    for percents, *rates in CASES:
        dice = random.Random(repr((percents, rates)))
        outcomes = [rollout(dice, percents, *rates) for _ in range(trials)]
        shares = [
            share(outcomes, "roll back"),
            share(outcomes, "roll back", 50),
            share(outcomes, "promote"),
            share(outcomes, "promote", 1000),
        ]
        cells = [
            ",".join(map(str, (*percents, 100))),
            *(f"{rate:.0%}" for rate in rates),
            *(f"{each:.1%}" for each in shares),
            f"{statistics.median(runs for _, runs in outcomes):.0f}",
        ]
        print(f"| {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main(int(sys.argv[1]) if sys.argv[1:] else 2000)
