"""Pairs of versions: those that a Run at `go` must cross, and those that it must not."""

import re

import pytest

GO = 'await wait.signal("go", int, within=None)'


def lines(text):
    return text.replace(" | ", "\n").replace("> ", "    ").replace("GO", GO)


def version(versions, text):
    top, _, body = text.rpartition(" || ")
    return versions(lines(body), lines(top))


ITEM = "@dataclass | class Item: | > n: int"
CHILD = "@flow | async def child(n: int): | > await asyncio.sleep(10**6) | > return n"
GROUP = "async with asyncio.timeout(10**6), asyncio.TaskGroup() as g: | > t = g.create_task(h())"
DIAMONDS = "async def h40(): | > await quote(1)" + "".join(
    f" | async def h{n}(): | > await h{n + 1}() | > await h{n + 1}()" for n in range(40)
)
MOVES = {
    "a later edit": (
        "x = await quote(n) | GO | return x",
        "x = await quote(n) | GO | return x + 1",
        11,
    ),
    "a variable that was dead": (
        "x = await quote(n) | GO | return 0",
        "x = await quote(n) | GO | return x",
        10,
    ),
    "a loop's body": (
        "t = 0 | for i in range(3): | > if i == 1: | > > GO | > t += i | return t",
        "t = 0 | for i in range(3): | > if i == 1: | > > GO | > t += 10 * i | return t",
        30,
    ),
    "a new guard": ("GO | return 1", "if n < 0: | > GO | return 2", 2),
    "a half-computed sum": ("return n + GO", "return (n + GO) * 2", 16),
    "a variable that a closure now uses": (
        "x = n + 1 | GO | return x",
        "x = n + 1 | GO | return (lambda: x * 2)()",
        4,
    ),
    "a variable that a closure no longer uses": (
        "x = n + 1 | f = lambda: x | GO | return f()",
        "x = n + 1 | GO | return -x",
        -2,
    ),
    "a lambda whose number shifts": (
        "f = lambda: n + 1 | GO | return f()",
        "g = lambda: 99 | f = lambda: n + 1 | GO | return f()",
        2,
    ),
    "a nested function's body": (
        "def f(): | > return n | GO | return f()",
        "def f(): | > return -n | GO | return f()",
        -1,
    ),
    "a helper's rest": (
        "async def h(): | > GO | > return 1 || return await h()",
        "async def h(): | > GO | > return 2 || return await h() + 1",
        3,
    ),
    "a task": (
        "async def h(): | > return GO || t = asyncio.create_task(h()) | return await t",
        "async def h(): | > return -(GO) || t = asyncio.create_task(h()) | return await t",
        -7,
    ),
    "a comprehension whose number shifts": (
        "return [GO for _ in range(n)]",
        "z = [await quote(i) for i in range(0)] | return [GO for _ in range(n)]",
        [7],
    ),
    "a comprehension after the site in its statement": (
        "return GO, [await quote(i) for i in range(2)]",
        "z = [await quote(9) for i in range(0)] | return GO, [await quote(i) for i in range(2)]",
        (7, [0, 10]),
    ),
    "a handler's body": (
        "try: | > GO | > raise ValueError | except ValueError: | > return 1",
        "try: | > GO | > raise ValueError | except ValueError: | > return 2",
        2,
    ),
    "a finally with a return under way": (
        "try: | > return 5 | finally: | > GO",
        "try: | > return 5 | finally: | > GO | > await quote(1)",
        5,
    ),
    "a field with a default": (
        f"{ITEM} || x = Item(n) | GO | return x.n",
        f"{ITEM} | > m: int = 4 || x = Item(n) | GO | return x.n + x.m",
        5,
    ),
    "a class that only a dead variable holds": (
        f"{ITEM} || x = Item(n) | GO | return 1",
        "x = n | GO | return 2",
        2,
    ),
    "a constant that it does not hold": (
        "R = {1: 2} || GO | return R[n]",
        "R = {1: 3} || GO | return R[n]",
        3,
    ),
    "a timeout and a task group": (
        f"async def h(): | > return GO || {GROUP} | return t.result()",
        f"async def h(): | > return GO || {GROUP} | return t.result() + 1",
        8,
    ),
    "a half-used generator": (
        "g = (a + b for a in range(2) for b in range(2)) | next(g) | GO | return 0, list(g)",
        "g = (a + b for a in range(2) for b in range(2)) | next(g) | GO | return 1, list(g)",
        (1, [1, 1, 2]),
    ),
    "a child": (
        f"{CHILD} || c = await start(child(n)) | GO | return await c",
        f"{CHILD} || c = await start(child(n)) | GO | return await c + 1",
        2,
    ),
    "a method": (
        "class B: | > async def go(self): | > > GO | > > return 1 || return await B().go()",
        "class B: | > async def go(self): | > > GO | > > return 2 || return await B().go()",
        2,
    ),
    "a caught error": (
        "try: | > raise ValueError(n) | except ValueError as e: | > GO | > return 0",
        "try: | > raise ValueError(n) | except ValueError as e: | > GO | > return str(e)",
        "1",
    ),
    "helpers that call each other in many ways": (
        f"{DIAMONDS} || if n == 5: | > await h0() | GO | return 1",
        f"{DIAMONDS} || if n == 5: | > await h0() | GO | return 2",
        2,
    ),
    "a wait's type": (
        "return GO",
        'return await wait.signal("go", int | None, within=None)'.replace(" | ", "|"),
        7,
    ),
    "a variable that one branch sets": (
        "if n == 5: | > x = 1 | GO | return x if n == 5 else 0",
        "if n == 5: | > x = 1 | GO | return x if n == 5 else 3",
        3,
    ),
}
ACT = 'await act("a")'
BLOCKS = {
    "no site": ("GO", "await quote(n)", "no sure match"),
    "twin sites": ("GO", "GO | GO", "no sure match"),
    "a new variable": ("GO | return 1", "x = await quote(n) | GO | return x", "needs `x`"),
    "another type": ("x = [] | GO | return x", "x = {} | GO | return x", "`x` does not fit"),
    "another step's result": (
        "x = await quote(n) | GO | return x",
        'x = await act("a") | GO | return x',
        "`x` does not fit",
    ),
    "an effect moved later": (f"{ACT} | GO", f"GO | {ACT}", "act has moved .* repeated"),
    "an effect moved earlier": (f"GO | {ACT}", f"{ACT} | GO", "act has moved .* skipped"),
    "moved and edited": (f"{ACT} | GO", 'GO | await act("b")', "repeated"),
    "swapped": (f'{ACT} | GO | await act("b")', f'await act("b") | GO | {ACT}', "act has moved"),
    "a component moved earlier": ("GO | await quote(n)", "await quote(n) | GO", "quote has moved"),
    "a statement moved later": ("n += 1 | GO | return n", "GO | n += 1 | return n", "statement"),
    "two guarded calls merged": (
        f"if n: | > {ACT} | GO | if not n: | > {ACT}",
        f"GO | {ACT}",
        "repeated",
    ),
    "moved into a helper": (
        f"async def h(): | > GO || {ACT} | await h()",
        f"async def h(): | > GO | > {ACT} || await h()",
        "act has moved",
    ),
    "moved into a task": (
        f"async def h(): | > GO || {ACT} | t = asyncio.create_task(h()) | await t",
        f"async def h(): | > GO | > {ACT} || t = asyncio.create_task(h()) | await t",
        "act has moved",
    ),
    "moved into the loop": (
        f"{ACT} | for i in range(2): | > GO",
        f"for i in range(2): | > {ACT} | > GO",
        "into or out of a loop",
    ),
    "out of a branch that an earlier turn took": (
        f"for i in range(2): | > if i: | > > GO | > else: | > > {ACT}",
        f"for i in range(2): | > if i: | > > GO | {ACT}",
        "act has moved",
    ),
    "moved into the scope": (
        f"{ACT} | async with scope(): | > GO",
        f"async with scope(): | > {ACT} | > GO",
        "lose its undo",
    ),
    "out of a final scope": (
        f"async with scope(final=True): | > {ACT} | GO",
        f"{ACT} | GO",
        "its undo",
    ),
    "staged, then awaited": ('act.stage("a") | GO', f"GO | {ACT}", "act has moved"),
    "awaited sooner": ('c = act("a") | GO | await c', 'c = act("a") | await c | GO', "skipped"),
    "another source": ("for i in range(2): | > GO", "for i in range(3): | > GO", "`for` loop"),
    "a new loop": ("GO", "while n: | > GO", "`while` loop"),
    "a new try": ("GO", "try: | > GO | except KeyError: | > pass", "`try`"),
    "a new scope": ("GO", "async with scope(): | > GO", "`with` block"),
    "another scope": (
        "async with scope(): | > GO",
        "async with scope(final=True): | > GO",
        "`with` block",
    ),
    "another operand": ("return n + GO", "return -n + GO", "the statement"),
    "another gather": (
        "return await asyncio.gather(quote(1), GO)".replace("GO", GO[6:]),
        "return await asyncio.gather(GO, quote(1))".replace("GO", GO[6:]),
        "awaits something else",
    ),
    "a held constant": (
        "R = [1] || r = R | GO | return r",
        "R = [2] || r = R | GO | return r",
        "constant R",
    ),
    "a required field": (
        f"{ITEM} || x = Item(n) | GO | return x.n",
        f"{ITEM} | > m: int || x = Item(n, 2) | GO | return x.m",
        "has no 'm'",
    ),
    "a field's type": (
        f"{ITEM} || x = Item(n) | GO | return x.n",
        "@dataclass | class Item: | > n: str || x = Item(str(n)) | GO | return x.n",
        "another type for 'n'",
    ),
    "a constructor": (
        "class B: | > def __init__(self): | > > self.a = 1 || x = B() | GO | return x.a",
        "class B: | > def __init__(self): | > > self.a = self.b = 1 || x = B() | GO | return x.b",
        "now sets 'b'",
    ),
    "a renamed class": (
        f"{ITEM} || x = Item(n) | GO | return x.n",
        "@dataclass | class Thing: | > n: int || x = Thing(n) | GO | return x.n",
        "holds Item",
    ),
    "a closure's new variable": (
        "m = 2 | f = lambda: n | GO | return f()",
        "m = 2 | f = lambda: n + m | GO | return f()",
        "also uses `m`",
    ),
    "an undo without its step": (f"{ACT} | GO", "GO", "undoable act"),
    "a staged effect without its step": ('mail.stage("a") | GO', "GO", "step mail"),
    "an undo that is new": (
        'await mail("a") | GO',
        '@mail.undo | async def recall(what: str): ... || await mail("a") | GO',
        "now has an undo",
    ),
}


@pytest.mark.parametrize("name", MOVES)
async def test_a_run_goes_on_under_the_new_plan(versions, name):
    *texts, expected = MOVES[name]
    old, new = (version(versions, text) for text in texts)
    assert (await versions.park(old)).state == "waiting"
    assert (await versions.migrate(new)).blocked == []
    assert await versions.finish(new, ("go", 7)) == expected


@pytest.mark.parametrize("name", BLOCKS)
async def test_doubt_blocks_and_changes_nothing(versions, name):
    *texts, reason = BLOCKS[name]
    old, new = (version(versions, text) for text in texts)
    before = await versions.park(old)
    report = await versions.migrate(new)
    assert not report.migrated and re.search(reason, report.blocked[0].reason), report
    async with versions.engine(old) as engine:
        assert await (await engine.get("r")).status() == before
