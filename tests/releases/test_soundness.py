"""If an edit changes what a random flow sends, under CPython, the diff is never `compatible`.

For a longer search: PYTHONPATH=tests python tests/releases/test_soundness.py 5000
"""

import asyncio
import random
import sys
import tempfile
from pathlib import Path

from support.modules import import_source

from perdure_compiler.python.build import compile_flow
from perdure_core.diff.compare import verdict

HEAD = """
from perdure import Rejected, Retry, effect, flow
SENT = []

@effect(retry=Retry(2))
async def send(value) -> None:
    SENT.append(repr(value))

def grow(items):
    items.append(len(items))

def check(n):
    if n > 2:
        raise Rejected("too many")

@flow
async def job(a: int) -> None:
    b, c, xs, ys = 1, 2, [], [0]
    def f():
        return 0
"""
SIMPLE = """
N = N + K; N = K; N += N; N = len(L); N = f(); L = L; L = [N]; L = list(L); L.append(N); grow(L)
L += [K]; (L, L)[0].append(K); N, N = N, N; check(N); check(K); print(N, L); f(); f = lambda: N
await send(N); await send(L); await send(K); await send(N); return; raise Rejected('no'); (N := K)
""".strip().replace("\n", "; ").split("; ")
COMPOUND = ["if N > K:", "if L:", "for _ in range(2):", "for N in (K, K):", "try:", "def f():"]


def filled(dice, template):
    choices = {"N": "abc", "L": ["xs", "ys"], "K": "0123"}
    return "".join(dice.choice(choices[each]) if each in choices else each for each in template)


def block(dice, depth=1):
    """Lines, each as its depth and its text."""
    lines = []
    for _ in range(dice.randint(1, 6 // depth)):
        header = dice.choice(COMPOUND) if depth < 3 and dice.random() < 0.3 else None
        lines.append((depth, filled(dice, header or dice.choice(SIMPLE))))
        if header == "def f():":
            body = ["nonlocal a, b, c", "N += K", "return N"]
            lines += [(depth + 1, filled(dice, each)) for each in body]
        elif header:
            lines += block(dice, depth + 1)
            if header == "try:" or header.startswith("if") and dice.random() < 0.4:
                lines += [(depth, "except Rejected:" if header == "try:" else "else:")]
                lines += block(dice, depth + 1)
    return lines


def edited(dice, lines):
    at = dice.randrange(len(lines))
    depth, other = lines[at][0], filled(dice, dice.choice([*SIMPLE, "break", "if N > K:"]))
    before, (line, *after) = lines[:at], lines[at:]
    return before + dice.choice(
        [
            after,
            [(depth, other), *after],
            [(depth, other), line, *after],
            [*after[:1], line, *after[1:]],
            [(dice.choice([depth + 1, max(depth - 1, 1)]), line[1]), *after],
        ]
    )


def source_of(lines):
    return HEAD + "".join(f"{'    ' * depth}{text}\n" for depth, text in lines)


async def sent_by(module):
    for a in range(4):
        module.SENT.append("a new Run")
        try:
            await module.job.function(a)
        except module.Rejected:
            pass
    return module.SENT


def search(folder, seeds):
    """How many edits changed what was sent."""
    telling = 0
    for seed in seeds:
        dice = random.Random(seed)
        lines = [*block(dice), (1, filled(dice, "await send(N)"))]
        sources = [source_of(each) for each in (lines, edited(dice, lines))]
        try:
            modules = [import_source(folder, source) for source in sources]
            before, after = (asyncio.run(sent_by(module)) for module in modules)
        except (SyntaxError, NameError):  # the edit left no program
            continue
        if before != after:
            old, new = (compile_flow(module.job).plan for module in modules)
            assert verdict(old, new) == verdict(new, old) == "review", "\n".join(sources)
            telling += 1
    return telling


def test_no_edit_changes_an_effect_unnoticed(tmp_path):
    assert search(tmp_path, range(300)) > 30


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        print(search(Path(scratch), range(int(sys.argv[1]))), "edits were noticed", file=sys.stderr)
