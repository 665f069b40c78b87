"""How long two Plans of many steps take to diff.

python benchmarks/diff_time.py [STEPS]
"""

import sys
import tempfile
import time
from pathlib import Path

from perdure.targets import load_target
from perdure_compiler.python.build import compile_flow
from perdure_core.diff.compare import Diff

HEAD = """
from perdure import Retry, effect, flow

@effect(retry=Retry(3))
async def send(total: int, n: int) -> int: ...

@flow
async def long(total: int) -> int:
"""


def plan_of(path, numbers):
    body = "".join(f"    total = await send(total, {n})\n" for n in numbers)
    path.write_text(f"{HEAD}{body}    return total\n")
    return compile_flow(load_target(f"{path}:long")).plan


def main(steps):
    edits = {
        "the first step changed": [-1, *range(1, steps)],
        "every step changed": range(steps, 2 * steps),
        "the order reversed": reversed(range(steps)),
    }
    with tempfile.TemporaryDirectory() as folder:
        old = plan_of(Path(folder, "old.py"), range(steps))
        for index, (title, numbers) in enumerate(edits.items()):
            new = plan_of(Path(folder, f"new{index}.py"), numbers)
            began = time.process_time()
            changes = len(Diff(old, new).changes)
            print(f"{title}: {changes} changes in {time.process_time() - began:.2f} s of CPU")


main(int(sys.argv[1]) if sys.argv[1:] else 5000)
