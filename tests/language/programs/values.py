"""Each kind of value that outlives a step."""

import functools
import hashlib
import heapq
import hmac
import itertools
import math
import operator
import re
import types
from collections import Counter, OrderedDict, defaultdict, deque, namedtuple
from dataclasses import dataclass, field
from datetime import UTC, date, datetime, time, timedelta, timezone
from decimal import Decimal
from enum import Enum, Flag, auto
from fractions import Fraction
from typing import NamedTuple
from uuid import UUID
from zoneinfo import ZoneInfo

from pydantic import BaseModel, field_validator

from perdure import component, flow


@component
async def echo(value):
    return value


@component
async def double(value):
    return value * 2


class Size(Enum):
    SMALL = "s"
    LARGE = "l"


class Access(Flag):
    READ = auto()
    WRITE = auto()


class Span(NamedTuple):
    start: int
    end: int = 10


Pair = namedtuple("Pair", "left right")


class Line(BaseModel):
    sku: str
    price: Decimal

    @field_validator("sku")
    @classmethod
    def shout(cls, sku):
        return sku + "!"


class Order(BaseModel):
    lines: list[Line]
    size: Size = Size.SMALL


@dataclass
class Node:
    name: str
    links: list = field(default_factory=list)


class Declined(Exception):
    def __init__(self, card, *, code):
        super().__init__(f"{card} was declined")
        self.code = code


@component
async def pay(card):
    raise Declined(card, code=51)


@flow
async def numbers_and_text_come_back_exact():
    held = [2**256, -(2**63) - 1, Decimal("1.10"), Decimal("-0E+3"), math.nan, -math.inf, -0.0]
    held += [5e-324, 1.0, True, 1 + 2j, Fraction(1, 3), "\ud800", "é\0", b"\xff", bytearray(b"a")]
    return repr(held), repr(await echo(held))


@flow
async def nine_stays_nine_across_a_clock_change():
    start = datetime(2026, 3, 28, 9, tzinfo=ZoneInfo("Europe/Berlin"))
    repeated = datetime(2026, 10, 25, 2, 30, tzinfo=ZoneInfo("Europe/Berlin"), fold=1)
    passed = await echo(start)
    others = date(2026, 1, 2), time(1, 2, tzinfo=UTC), timezone(timedelta(hours=-3), "X")
    await echo(others)
    days = [(each + timedelta(days=1)).isoformat() for each in (start, passed)]
    return days, repeated.utcoffset(), others


@flow
async def containers():
    recent = deque([1, 2, 3], maxlen=3)
    counts, groups = Counter("hello"), defaultdict(lambda: ["new"])
    ordered = OrderedDict(a=1, b=2)
    view, proxy = ordered.values(), types.MappingProxyType(ordered)
    records = Span(1), Pair(1, [2]), UUID(int=7), range(1, 9, 2), {(1, 2): None, 3: 4}
    await echo(0)
    recent.append(4)
    groups["x"].append(1)
    ordered.move_to_end("a")
    ordered["c"] = 3
    return recent, counts.most_common(2), dict(groups), list(view), dict(proxy), records


@flow
async def enums_keep_their_identity():
    size, access = Size.LARGE, Access.READ | Access.WRITE
    passed = await echo([size, access])
    return size is Size.LARGE, passed[0] is size, Access.READ in passed[1]


@flow
async def nested_models_are_validated_once():
    order = Order(lines=[{"sku": "a", "price": "1.10"}])
    passed = await echo(order)
    return order, passed, type(passed.lines[0]) is Line, passed.model_dump(exclude_unset=True)


@flow
async def cycles_and_sharing():
    first, second = Node("first"), Node("second")
    first.links += [second, first]
    second.links = first.links
    sentinel = object()
    table = {sentinel: first}
    await echo(0)
    second.links.append(1)
    return first.links[1] is first, len(first.links), table[sentinel] is first


@flow
async def an_exception_with_its_own_constructor():
    try:
        await pay("visa")
    except Declined as error:
        kept = error
    await echo(0)
    try:
        raise kept
    except Declined as again:
        return again is kept, again.code, str(again)


@flow
async def callables():
    seen = []
    by_length = functools.cmp_to_key(lambda left, right: len(left) - len(right))
    wrapped = by_length("abc")
    tools = [seen.append, str.upper, ", ".join, operator.itemgetter(1), functools.partial(pow, 2)]
    await echo(0)
    results = [tool(value) for tool, value in zip(tools, [1, "a", "xy", "xy", 5])]
    return results, seen, sorted(["ccc", "a"], key=by_length), wrapped < by_length("abcd")


@flow
async def steps_and_flows_as_values():
    handlers = {"echo": echo, "double": double, "flow": callables}
    pending = [handlers[name](3) for name in ("double", "echo")]
    await echo(0)
    return [await call for call in reversed(pending)], await handlers["flow"]()


@flow
async def regexes():
    pattern = re.compile(r"(?P<word>[a-z]+)(\d)?", re.I)
    match, matches = pattern.search("12 Ab3 cd"), pattern.finditer("a1 b2 c3")
    first = next(matches)
    await echo(0)
    return match["word"], match.span(2), first[0], [each[0] for each in matches]


@flow
async def digests():
    digest, signature = hashlib.sha256(b"head"), hmac.new(b"key", digestmod=hashlib.sha1)
    keyed = hashlib.blake2b(key=b"k", digest_size=8)
    for chunk in (b"one", b"two"):
        for each in (digest, signature, keyed):
            each.update(await echo(chunk))
    branch = digest.copy()
    branch.update(b"more")
    await echo(0)
    once = hashlib.md5(b"x").hexdigest(), hmac.digest(b"k", b"m", hashlib.sha256)
    return [each.hexdigest() for each in (digest, branch, signature, keyed)], digest.name, once


@flow
async def half_consumed_iterators():
    numbers, table = [5, 3, 8, 1], {"a": 1, "b": 2, "c": 3}
    ordered, scale = OrderedDict(table), 2
    scaled = lambda items: (item * scale for item in items)  # noqa: E731
    iterators = [
        *(iter(each) for each in (numbers, "héllo", b"abc", (1, 2, 3), range(4), table, {1, 2, 3})),
        *(reversed(each) for each in (numbers, "abc", table, table.items(), deque(numbers))),
        *(iter(each) for each in (ordered, ordered.values(), ordered.items(), deque(numbers))),
        *(reversed(ordered), reversed(ordered.items()), iter(frozenset([1, 2]))),
        *(enumerate(numbers, 1), zip(numbers, table, strict=False), map(abs, numbers)),
        *(filter(None, numbers), iter([1, 2, 3, 4].pop, 1), scaled(numbers)),
        *[(cell for cell in row) for row in ("ab", "cd")],
        ((left, right) for left in "ab" for right in numbers),
        heapq.merge([1, 4, 9], [2, 4], [3]),
        heapq.merge(["ccc", "a"], ["bb", "b"], key=len, reverse=True),
        Counter("aab").elements(),
    ]
    taken = []
    for _ in range(3):
        taken.append([next(each, None) for each in iterators])
        scale += await echo(1)
        numbers[-1] += 1
        table["c"] = ordered["c"] = scale
    return taken, [list(each) for each in iterators]


@flow
async def half_consumed_itertools():
    numbers = [1, 1, 2, 3, 3]
    iterators = [
        *(itertools.count(1, 2), itertools.cycle("ab"), itertools.repeat(0, 2)),
        *(itertools.accumulate(numbers, operator.mul), itertools.chain("a", numbers)),
        *(itertools.chain.from_iterable(["ab", "cd"]), itertools.compress("abc", [1, 0, 1])),
        *(itertools.dropwhile(lambda n: n < 2, numbers), itertools.takewhile(bool, numbers)),
        *(itertools.filterfalse(None, [0, 1, 0]), itertools.islice(numbers, 1, None, 2)),
        *(itertools.pairwise(numbers), itertools.starmap(pow, [(2, 3), (3, 2)])),
        *(itertools.zip_longest("a", numbers), itertools.product("ab", repeat=2)),
        *(itertools.permutations("abc", 2), itertools.combinations("abc", 2)),
        *(itertools.combinations_with_replacement("ab", 2), *itertools.tee(numbers)),
    ]
    taken = [await echo([next(each, None) for each in iterators]) for _ in range(5)]
    for key, group in itertools.groupby(numbers):
        taken.append([key, [await echo(member) for member in group]])
    return taken


@flow
async def changing_a_container_under_its_loop():
    errors = []
    for container, change in (
        ({1: 1, 2: 2}, lambda table: table.update({3: 3})),
        (OrderedDict(a=1, b=2), lambda table: table.update(c=3)),
        ({1, 2}, lambda members: members.add(3)),
        (deque([1, 2]), lambda line: line.append(3)),
        (deque([1, 2]), lambda line: line.rotate()),
    ):
        try:
            for item in container:
                change(container)
                await echo(item)
        except RuntimeError as error:
            errors.append(str(error))
    return errors
