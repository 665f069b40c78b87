"""A whole program from a seed, and its comparison with CPython."""

import random
import sys
import warnings
from typing import NamedTuple

from support.differential import difference, under_cpython, under_perdure
from support.modules import import_source

from language.generated.statements import Statements, indented

_HEAD = """\
import asyncio, contextlib, functools, itertools
from language.generated.prelude import Box, Crate, Guard, Oops, Pages, Point, Session
from language.generated.prelude import check, descend, echo, grow, later, mix, story
from perdure import flow

@flow
async def main():
    a, b, c = {}, {}, await echo({})
    xs = ys = [1, 2, 4]
    d, log = {{'p': 1, 'q': 2}}, []
    box, it, f = Box(1, xs), iter(ys), abs
    note = lambda text, log=log: log.append(text) or text
"""
_STATE = "a, b, c, xs, ys, xs is ys, box.n, box.items, box.items is xs, d, log, next(it, None)"


class Program(NamedTuple):
    source: str
    constructs: set[str]


class Comparison(NamedTuple):
    outcome: str
    steps: int
    difference: str | None


def generate(seed):
    """Most statements sit in a catch-all, so that an early error does not cut the program short."""
    chance = random.Random(seed)
    writer = Statements(chance, size=chance.randint(6, 14))
    lines = []
    for _ in range(3):
        statement = writer.statement(3, ["return"] if chance.random() < 0.3 else [])
        if chance.random() < 0.7:
            handler = ["except Exception as error:", "    log.append(story(error))"]
            statement = ["try:", *indented(statement), *handler]
        lines += statement
    if chance.random() < 0.5:  # so that the state is also compared after a `return` or an error
        lines = ["try:", *indented(lines), "finally:", f"    await echo(repr(({_STATE})))"]
    lines.append(f"return repr(({_STATE}))")
    head = _HEAD.format(*(chance.randint(0, 7) for _ in range(3)))
    return Program(head + "\n".join(indented(lines)) + "\n", writer.used)


def compare(source, folder):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # coroutines that are never awaited, and the like
        module = import_source(folder, source)
        try:
            expected, actual = under_cpython(module.main), under_perdure(module.main)
            problem = difference(expected, actual, module.main)
        finally:
            del sys.modules[module.__name__]
    return Comparison(actual.outcome, len(actual.calls), problem)
