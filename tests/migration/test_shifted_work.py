"""Both versions send the same things, but divide them differently around the site."""

# ruff: noqa: E501

import pytest

GO = 'await wait.signal("go", int, within=None)'
DO = "async def do(what):\n    await act(what)"
#: The body, the definitions above it, and what stands for ONE and TWO before and after.
SHIFTS = {
    "a helper's arguments": ("await do(ONE)\nGO\nawait do(TWO)", DO, ("'a'", "'b'"), ("'b'", "'a'")),
    "a loop's items": ("for x in ONE:\n    await act(x)\nGO\nfor y in TWO:\n    await act(y)", "", ("'a'", "'bc'"), ("'ab'", "'c'")),
    "a comprehension's items": ("[await act(x) for x in ONE]\nGO\n[await act(x) for x in TWO]", "", ("'ab'", "'c'"), ("'a'", "'bc'")),
    "constants as arguments": ("await act(A)\nGO\nawait act(B)", "A, B = ONE, TWO", ("'a'", "'b'"), ("'b'", "'a'")),
    "a constant in both guards": ("if n > LIMIT:\n    await act('a')\nGO\nif n <= LIMIT:\n    await act('a')", "LIMIT = ONE", ("0", ""), ("5", "")),
    "a helper in both guards": ("if early(n):\n    await act('a')\nGO\nif not early(n):\n    await act('a')", "def early(n):\n    return n > ONE", ("5", ""), ("0", "")),
    "an else": ("if n > ONE:\n    pass\nelse:\n    await act('a')\nGO\nif n > ONE:\n    await act('a')", "", ("5", ""), ("0", "")),
    "a case": ("match n:\n    case ONE:\n        await act('a')\nGO\nmatch n:\n    case TWO:\n        await act('a')", "", ("1", "2"), ("2", "1")),
    "an and": ("n > ONE and await act('a')\nGO\nn > ONE or await act('a')", "", ("0", ""), ("5", "")),
    "a helper's early return": ("await first(n)\nGO\nawait second(n)", "async def first(n):\n    if n > ONE:\n        return\n    await act('a')\nasync def second(n):\n    if n <= ONE:\n        return\n    await act('a')", ("5", ""), ("0", "")),
    "a map": ("await asyncio.gather(*map(act, ONE))\nGO\nawait asyncio.gather(*map(act, TWO))", "", ("'a'", "'b'"), ("'b'", "'a'")),
    "a method's object": ("await Job(ONE).go()\nGO\nawait Job(TWO).go()", "@dataclass\nclass Job:\n    what: str\n    async def go(self):\n        await act(self.what)", ("'a'", "'b'"), ("'b'", "'a'")),
    "a table's key": ("await T[ONE]('a')\nGO\nawait T[TWO]('a')", "T = [act, mail]", ("0", "1"), ("1", "0")),
    "a helper's helper": ("await first()\nGO\nawait second()", DO + "\nasync def first():\n    await do(ONE)\nasync def second():\n    await do(TWO)", ("'a'", "'b'"), ("'b'", "'a'")),
    "a closure's variable": ("async def f():\n    await act(x)\nx = ONE\nawait f()\nGO\nx = TWO\nawait f()", "", ("'a'", "'b'"), ("'b'", "'a'")),
    "variables": ("x = ONE\nawait act(x)\nGO\ny = TWO\nawait act(y)", "", ("'a'", "'b'"), ("'b'", "'a'")),
}  # fmt: skip


def version(versions, body, top, values):
    def filled(text):
        return text.replace("ONE", values[0]).replace("TWO", values[1]).replace("GO", GO)

    return versions(filled(body), filled(top))


@pytest.mark.parametrize("case", SHIFTS)
async def test_work_that_shifts_across_the_site_blocks_the_run(case, versions):
    body, top, *values = SHIFTS[case]
    old, new = (version(versions, body, top, each) for each in values)
    await versions.park(old)
    report = await versions.migrate(new)
    await versions.finish(old if report.blocked else new, ("go", 1))
    assert len(set(versions.effects)) == len(versions.effects) > 0
    assert [each.reason for each in report.blocked if "has moved" in each.reason]


@pytest.mark.parametrize("values", [("'z'", "'b'"), ("'a'", "'z'")])
async def test_an_edit_on_one_side_does_not(values, versions):
    body, top, before, _ = SHIFTS["a helper's arguments"]
    await versions.park(version(versions, body, top, before))
    new = version(versions, body, top, values)
    assert (await versions.migrate(new)).migrated
    await versions.finish(new, ("go", 1))
    assert versions.effects == ["a", values[1].strip("'")]
