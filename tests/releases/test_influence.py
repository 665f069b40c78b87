"""Edits that reach an effect by a way that the text does not show. Each is first run by CPython."""

# ruff: noqa: E501

import asyncio

import pytest
from support.modules import import_source

from perdure.compiling import compiled
from perdure_core.diff.compare import verdict

PROGRAM = """
import asyncio, collections, contextlib
from perdure import Rejected, Retry, component, effect, flow
SENT = []

@effect(retry=Retry(2))
async def send(value) -> None:
    SENT.append(repr(value))

@component
async def slow() -> None:
    await asyncio.sleep(0.001)

def check(n):
    if n > 2:
        raise Rejected("too many")

class Counter:
    def __init__(self):
        self.n = 0
    def get(self):
        self.n += 1
    @property
    def next(self):
        self.n += 1
    def at_most_two(self, n):
        check(n)

def numbers():
    return iter([1, 2, 3])

{helpers}

@flow
async def job(text: str) -> None:
{body}
"""
#: The flow's body, what stands for EDIT before and after, and any helpers.
CHANGES_WHAT_IS_SENT = {
    "the other end of a slice": ("await send(text[EDIT])", "1:", ":1"),
    "a slice's stride": ("part = text[EDIT]\nawait send(part)", ":2", "::2"),
    "a conversion that is only tried": ("try:\n    EDIT(text)\nexcept ValueError:\n    return\nawait send(1)", "int", "float"),
    "the rest of a try": ("try:\n    n = EDIT(text)\n    await send(1)\nexcept ValueError:\n    pass", "int", "float"),
    "a suppressed error": ("with contextlib.suppress(ValueError):\n    n = EDIT(text)\n    await send(1)", "int", "float"),
    "a helper's error": ("try:\n    outer(text)\nexcept ValueError:\n    return\nawait send(1)", "int", "float", "def inner(text):\n    EDIT(text)\ndef outer(text):\n    inner(text)"),
    "a helper that raises, in a variable": ("rule = check\nrule(EDIT)\nawait send(1)", "1", "3"),
    "a closure that raises": ("def stop():\n    raise Rejected('no')\nlater = [stop]\nEDIT\nawait send(1)", "pass", "stop()"),
    "a method that raises": ("c = Counter()\nc.at_most_two(EDIT)\nawait send(1)", "1", "3"),
    "a deadline": ("await asyncio.wait_for(slow(), EDIT)\nawait send(1)", "600", "0"),
    "a loop over an iterator": ("it = iter(text)\nfor c in EDIT:\n    print(c)\nawait send(list(it))", "text", "it"),
    "a printed generator": ("it = (c for c in text)\nEDIT\nawait send(list(it))", "pass", "print(', '.join(it))"),
    "a search of a helper's iterator": ("it = numbers()\nfound = EDIT in it\nawait send(list(it))", "1", "2"),
    "an iterator in a helper": ("it = numbers()\nshow(it)\nawait send(list(it))", "", "*", "def show(items):\n    print(EDITitems)"),
    "a defaultdict's new key": ("d = collections.defaultdict(int)\nprint(d[EDIT])\nawait send(dict(d))", "1", "2"),
    "a queue": ("q = asyncio.Queue()\nq.put_nowait(1)\nq.put_nowait(2)\nEDIT\nawait send(q.qsize())", "pass", "await q.get()"),
    "a method named like a reader": ("c = Counter()\nc.get()\nEDIT\nawait send(c.n)", "pass", "c.get()"),
    "a property": ("c = Counter()\nc.next\nEDIT\nawait send(c.n)", "pass", "print(c.next)"),
}  # fmt: skip
HARMLESS = {
    "a print in a try": ("try:\n    print(EDIT)\n    await send(1)\nexcept ValueError:\n    pass", "1", "2"),
    "a helper's print in a try": ("try:\n    say()\n    await send(1)\nexcept ValueError:\n    pass", "1", "2", "def say():\n    print(EDIT)"),
    "a print of a sum": ("n = sum(len(c) for c in text)\nEDIT\nawait send(n)", "pass", "print(n)"),
    "a print of a loop's item": ("for i, c in enumerate(text):\n    EDIT\n    await send(c)", "pass", "print(i, c)"),
    "a print beside an iterator": ("it = numbers()\nEDIT\nawait send(list(it))", "pass", "print(text)"),
    "a method of a string": ("check(1)\nloud = 'a'.EDIT()\nawait send(1)", "upper", "lower"),
}  # fmt: skip


def versions(folder, body, before, after, helpers=""):
    indented = "".join(f"    {line}\n" for line in body.splitlines())
    source = PROGRAM.format(helpers=helpers, body=indented)
    return [import_source(folder, source.replace("EDIT", each)) for each in (before, after)]


async def sent_by(module):
    await asyncio.gather(module.job.function("1.5"), return_exceptions=True)
    return module.SENT


@pytest.mark.parametrize("case", CHANGES_WHAT_IS_SENT)
async def test_an_edit_that_changes_what_is_sent_needs_review(case, tmp_path):
    modules = versions(tmp_path, *CHANGES_WHAT_IS_SENT[case])
    assert await sent_by(modules[0]) != await sent_by(modules[1])
    old, new = (compiled(module.job).plan for module in modules)
    assert verdict(old, new) == verdict(new, old) == "review"


@pytest.mark.parametrize("case", HARMLESS)
def test_a_harmless_edit_beside_those_is_compatible(case, tmp_path):
    old, new = (compiled(module.job).plan for module in versions(tmp_path, *HARMLESS[case]))
    assert verdict(old, new) == verdict(new, old) == "compatible"


@pytest.mark.parametrize(
    "after, expected",
    [("publish('phase', 1)", "review"), ("pass", "review"), ("publish('stage', 2)", "compatible")],
)
def test_a_published_name_is_a_promise_to_callers(after, expected, tmp_path):
    modules = versions(
        tmp_path, "EDIT", "publish('stage', 1)", after, "from perdure import publish"
    )
    assert verdict(*(compiled(module.job).plan for module in modules)) == expected
