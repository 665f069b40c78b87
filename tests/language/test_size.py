"""Large programs, and what their checkpoints hold."""

import textwrap

import pytest
from support.differential import assert_same, under_perdure

from perdure import CompileError
from perdure.compiling import compiled
from perdure_runtime.machine.program import load_program


def checkpoint_sizes(flow):
    sizes = []
    seen = under_perdure(flow, through=lambda data: sizes.append(len(data)) or data)
    assert seen.outcome == "returned"
    return sizes


def nested(opening, depth, closing=""):
    body = "total = await echo(1)"
    for _ in range(depth):
        body = f"{opening}\n{textwrap.indent(body, '    ')}\n{closing}"
    return body + "\nreturn total"


def test_five_thousand_steps_in_a_row(flow_of):
    steps = "".join(f"total += await echo({n})\n" for n in range(5000))
    seen = under_perdure(flow_of(f"total = 0\n{steps}return total"), restoring=False)
    assert (seen.value, len(seen.calls)) == (str(sum(range(5000))), 5000)


def test_a_long_flow_resumes_at_every_step(flow_of):
    steps = "".join(f"v{n + 1} = v{n} + await echo({n})\n" for n in range(200))
    assert_same(flow_of(f"v0 = 0\n{steps}return v200"))


@pytest.mark.parametrize("test", ["n == {}", "n == await echo({})"])
def test_a_long_elif_chain(flow_of, test):
    arms = "".join(f"elif {test.format(n)}:\n    return await echo({n})\n" for n in range(1, 300))
    assert assert_same(flow_of(f"n = 298\nif not n:\n    pass\n{arms}")).value == "298"


BLOCKS = [
    ("for _ in range(1):", ""),
    ("try:", "except KeyError:\n    await echo(2)"),
    ("try:", "finally:\n    await echo(2)"),
    ("async with asyncio.timeout(5):", ""),
]


@pytest.mark.parametrize("opening, closing", BLOCKS)
def test_blocks_nest_eight_deep(flow_of, opening, closing):
    assert_same(flow_of(nested(opening, 8, closing)))


def test_nesting_past_the_limit_is_refused(flow_of):
    with pytest.raises(CompileError, match="too deep"):
        compiled(flow_of(nested("async with asyncio.timeout(5):", 18)))


def test_deep_recursion_through_awaits(flow_of):
    above = "async def down(n):\n    return await down(n - 1) + 1 if n else await echo(0)"
    assert assert_same(flow_of("return await down(500)", above)).value == "500"


def test_a_loops_checkpoint_does_not_grow(flow_of):
    sizes = checkpoint_sizes(flow_of("for n in range(1000):\n    await echo(n)"))
    assert max(sizes) < sizes[0] + 40


def test_a_dead_variable_leaves_the_checkpoint(flow_of):
    body = """
        rows = list(range(20_000))
        hosts = ipaddress.ip_network("192.0.2.0/24").hosts()  # which cannot be stored
        first = str(next(hosts))
        await echo(first)
        await echo(len(rows))
    """
    live, dead = checkpoint_sizes(flow_of(body, "import ipaddress"))
    assert live > 20_000 > 10 * dead


def test_a_layout_says_what_is_live_at_each_site(flow_of):
    body = """
        early, handled, carried, shared = 1, 2, 3, 4
        await echo(0)
        try:
            for turn in range(early):
                await echo(carried)
                later = [turn for turn in "ab"]
        except KeyError:
            return handled
        await echo(later)
        return lambda: shared
    """
    program = load_program(compiled(flow_of(body)).plan)
    layout = program.code.by_name["main/flow/.body"].layout
    assert layout.captured == {"shared"}
    assert [layout.live_at(site) - {"shared"} for site in (1, 2, 3)] == [
        {"early", "handled", "carried", "later"},
        {"handled", "carried"},
        set(),
    ]
