"""CPU time from a flow's source to a loaded Plan, in a new process.

    python benchmarks/compile_time.py [LINES...]

`cold` includes importing libcst and parsing. `warm` finds the parse in the cache.
"""

import subprocess
import sys
import tempfile
from pathlib import Path

HEAD = """\
from dataclasses import dataclass
from perdure import Rejected, component, flow

@component
async def price(item: str, count: int) -> int:
    return count
"""

BLOCK = """\
    amount = await price("item-{n}", total % 7)
    if amount > {n} and total < 10_000:
        total += sum(x * 2 for x in range(amount))
    else:
        notes.append(f"skipped {{amount}} at {n}")
    try:
        total -= await price("fee", len(notes))
    except Rejected as error:
        notes.append(str(error))
    seen = {{"block": {n}, "total": total}}
"""

HELPER = """\
@dataclass
class Line{n}:
    count: int
    def doubled(self):
        return self.count * 2

async def helper{n}(total):
    line = Line{n}(await price("item", total))
    return await helper{following}(line.doubled())

"""

MEASURE = """\
import time, program
from perdure.compiling import compiled
started = time.process_time()
compiled(program.main)
print(time.process_time() - started)
"""


def one_flow(lines: int) -> str:
    blocks = "".join(BLOCK.format(n=n) for n in range(lines // 10))
    return f"{HEAD}@flow\nasync def main(total: int):\n    notes = []\n{blocks}"


def many_helpers(lines: int) -> str:
    count = lines // 10
    helpers = "".join(HELPER.format(n=n, following=(n + 1) % count) for n in range(count))
    return f"{HEAD}{helpers}@flow\nasync def main(total: int):\n    await helper0(total)\n"


def seconds(folder: str) -> float:
    return float(subprocess.check_output([sys.executable, "-c", MEASURE], cwd=folder))


def main() -> None:
    print(f"{'shape':14}{'lines':>7}{'cold':>9}{'warm':>9}")
    for shape in (one_flow, many_helpers):
        for lines in map(int, sys.argv[1:] or (1_000, 10_000)):
            with tempfile.TemporaryDirectory() as folder:
                Path(folder, "program.py").write_text(shape(lines), encoding="utf-8")
                cold, warm = seconds(folder), seconds(folder)
            print(f"{shape.__name__:14}{lines:7}{cold:8.2f}s{warm:8.2f}s", flush=True)


if __name__ == "__main__":
    main()
