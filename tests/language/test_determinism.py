"""What would differ from one process to the next in CPython does not in a flow."""

import decimal

import pytest
from support.differential import under_perdure

DRAWS = """
    deck = list(range(20))
    random.shuffle(deck)
    first = [str(uuid.uuid4()), random.random(), random.gauss(0, 1), deck]
    await echo(first)
    return first + [str(uuid.uuid4()), random.gauss(0, 1), random.randint(0, 2**80)]
"""


def test_draws_belong_to_the_run(result_of):
    one, other = (result_of(DRAWS, "import random, uuid", seed=seed) for seed in (b"1", b"2"))
    assert all(left != right for left, right in zip(one, other))
    assert len(set(map(repr, one))) == len(one)


def test_clocks_follow_the_runs_events_in_utc(result_of):
    body = """
        before = time.time()
        await asyncio.sleep(90)
        now = datetime.now()
        local = now.astimezone().isoformat(), now.timestamp(), str(datetime.fromtimestamp(0))
        return time.time() - before, str(now), str(date.today()), datetime.now(UTC).hour, local
    """
    local = "1970-01-01T00:01:30+00:00", 90, "1970-01-01 00:00:00"
    found = result_of(body, "import time\nfrom datetime import UTC, date, datetime")
    assert found == (90, "1970-01-01 00:01:30", "1970-01-01", 0, local)


def test_print_and_logging_speak_once(flow_of):
    body = """
        print("turn", 1, sep="-")
        await echo(0)
        log.warning("%s left", 2)
        await echo(0)
    """
    logs = []
    under_perdure(flow_of(body, "import logging\nlog = logging.getLogger('shop')"), logs=logs)
    assert logs == ["turn-1\n", "2 left"]


def test_the_hosts_decimal_context_stays_outside(result_of):
    body = "await echo(0)\nreturn str(Decimal(1) / 3)"
    with decimal.localcontext(prec=3):
        assert result_of(body, "from decimal import Decimal") == "0." + "3" * 28


def test_floats_are_summed_the_same_on_every_python(result_of):
    assert result_of("return sum([0.1] * 10), sum([1e100, 1.0, -1e100]), sum([[1]], [])") == (
        1.0,
        1.0,
        [1],
    )


SET_MAKERS = """
    import collections, copy, dataclasses, operator, types
    from collections.abc import Mapping, Set
    from pydantic import BaseModel, Field, TypeAdapter

    WORDS = "zeta eta theta iota kappa lambda mu nu xi".split()
    CONSTANT = frozenset(WORDS)

    class Tagged(BaseModel):
        tags: set[str] = Field(default_factory=set)

    @dataclasses.dataclass
    class Bag:
        tags: set

    class Table(Mapping):
        def __getitem__(self, key): return 1
        def __iter__(self): return iter(WORDS)
        def __len__(self): return len(WORDS)
"""


@pytest.mark.parametrize(
    "making",
    [
        "{*WORDS}",
        "{word for word in WORDS}",
        "{await echo(word) for word in WORDS}",
        "await echo(set(WORDS))",
        "await echo(frozenset(WORDS))",
        "CONSTANT | set()",
        "set().union(WORDS).copy()",
        "set.union(set(WORDS), [])",
        "copy.deepcopy(set(WORDS))",
        "copy.copy(CONSTANT)",
        "table.keys() - []",
        "WORDS & table.keys()",
        "dict.keys(table) | set()",
        "getattr(table, 'keys')() ^ set()",
        "operator.methodcaller('keys')(table) | set()",
        "operator.attrgetter('keys')(table)() | set()",
        "collections.OrderedDict(table).keys() | set()",
        "types.MappingProxyType(table).keys() | set()",
        "Table().keys() | set()",
        "Tagged(tags=WORDS).tags",
        "Tagged(tags=WORDS).model_dump()['tags']",
        "Tagged(tags=WORDS).model_copy(deep=True).tags",
        "TypeAdapter(set[str]).validate_python(WORDS)",
        "dataclasses.asdict(Bag(set(WORDS)))['tags']",
    ],
)
def test_every_set_iterates_in_sorted_order(result_of, making):
    body = f"table = dict.fromkeys(WORDS)\nreturn list({making}), sorted(WORDS)"
    found, in_order = result_of(body, SET_MAKERS)
    assert found == in_order


def test_a_set_of_mixed_types_has_a_fixed_order(result_of):
    body = "mixed = {(1, 'a'), 'b', 2.5, None, 1}\nawait echo(0)\nreturn repr(mixed), mixed.pop()"
    assert result_of(body) == ("{None, 1, 2.5, 'b', (1, 'a')}", None)


@pytest.mark.parametrize(
    "value",
    ["Plain()", "echo", "[echo(1), helper()]", "asyncio.Lock()", "hashlib.md5()"],
)
def test_a_default_repr_has_no_address(result_of, value):
    above = "import hashlib\nclass Plain: pass\nasync def helper(): pass"
    assert "0x" not in result_of(f"held = {value}\nawait echo(0)\nreturn f'{{held}}'", above)


@pytest.mark.parametrize(
    "above, shared, change",
    [
        ("LIMITS = {'a': [1]}", "LIMITS['a']", "alias.append(2)"),
        ("SEEN = {1}", "SEEN", "alias |= {2}"),
        ("class Cart:\n    lines = []", "Cart().lines", "alias += [1]"),
        ("class Plain: pass\nONE = Plain()", "ONE", "alias.count = 1"),
        ("class Plain:\n    count = 0", "Plain", "alias.count += 1"),
        ("def gathered(into=[]):\n    return into", "gathered()", "alias.append(1)"),
        ("import heapq\nHEAP = [2]", "HEAP", "heapq.heappush(alias, 1)"),
        ("import heapq\nHEAP = [2]", "HEAP", "heapq.heappop(alias)"),
    ],
)
def test_what_all_runs_share_cannot_be_changed(flow_of, above, shared, change):
    body = f"""
        [alias] = [{shared}]
        await echo(0)
        try:
            {change}
        except BaseException:
            pass
    """
    seen = under_perdure(flow_of(body, above))
    assert (seen.outcome, "which all Runs share" in seen.value) == ("suspended", True)


def test_a_copy_of_a_constant_is_the_flows_own(result_of):
    body = """
        same, own, deep = LIMITS, dict(LIMITS), copy.deepcopy(LIMITS)
        await echo(0)
        own["b"] = 2
        deep["a"].append(2)
        return same is LIMITS, type(same) is dict, own, deep, LIMITS
    """
    found = result_of(body, "import copy\nLIMITS = {'a': [1]}")
    assert found == (True, True, {"a": [1], "b": 2}, {"a": [1, 2]}, {"a": [1]})
