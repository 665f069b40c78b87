"""The long campaign. It exits 1 if any program differs from CPython."""

import argparse
import statistics
import sys
import tempfile
from collections import Counter
from pathlib import Path

from language.generated.programs import Comparison, compare, generate


def run(seeds):
    constructs, results = Counter(), []
    for seed in seeds:
        program = generate(seed)
        constructs.update(program.constructs)
        with tempfile.TemporaryDirectory() as folder:
            try:
                result = compare(program.source, Path(folder))
            except Exception as error:
                result = Comparison("crashed", 0, f"{type(error).__name__}: {error}")
        results.append(result)
        if result.difference:
            print(f"seed {seed}: {result.difference}", flush=True)
        if len(results) % 500 == 0:
            print(f"{len(results)} programs so far", file=sys.stderr, flush=True)
    steps = [result.steps for result in results]
    differences = sum(result.difference is not None for result in results)
    print(f"{len(results)} programs on Python {sys.version.split()[0]}: {differences} differ")
    print(f"outcomes: {dict(Counter(result.outcome for result in results))}")
    print(f"steps: {sum(steps)} in all, median {statistics.median(steps)}, most {max(steps)}")
    print(f"constructs: {len(constructs)}, the rarest in {min(constructs.values())} programs")
    return differences


parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--first", type=int, default=0, help="the first seed")
parser.add_argument("--count", type=int, default=10_000)
parser.add_argument("--show", type=int, metavar="SEED", help="print one program and stop")
options = parser.parse_args()
if options.show is not None:
    print(generate(options.show).source)
else:
    sys.exit(1 if run(range(options.first, options.first + options.count)) else 0)
