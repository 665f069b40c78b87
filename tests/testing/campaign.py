"""The long campaign: `python tests/testing/campaign.py [RUNS [SEED]]`, 100,000 Runs by default."""

import sys
from pathlib import Path

from perdure.testing import Simulation

HERE = Path(__file__).parent
EXAMPLES = HERE.parents[1] / "examples"

#: Each flow's share of the Runs, in percent, and how many of them run at once.
PARTS = [
    (f"{HERE}/tangled.py:racing", 2, 1),
    (f"{HERE}/tangled.py:staged", 2, 1),
    (f"{HERE}/tangled.py:concurrent", 4, 1),
    (f"{HERE}/tangled.py:scoped", 4, 1),
    (f"{HERE}/tangled.py:family", 2, 1),
    (f"{HERE}/tangled.py:concurrent", 2, 4),
    (f"{HERE}/tangled.py:scoped", 2, 4),
    (f"{HERE}/tangled.py:family", 2, 4),
    (f"{EXAMPLES}/checkout/shop.py:checkout", 20, 4),
    (f"{EXAMPLES}/checkout/shop.py:checkout", 60, 1),
]


def main(runs=100_000, seed=0):
    failed = False
    for target, share, together in PARTS:
        report = Simulation(target, together=together).run(max(runs * share // 100, 1), seed)
        print(f"{together} at a time, {report}\n", flush=True)
        failed |= report.failure is not None
    return int(failed)


if __name__ == "__main__":
    sys.exit(main(*map(int, sys.argv[1:])))
