import enum
import functools
import itertools
import re
from collections import Counter, defaultdict, deque
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from decimal import Decimal
from typing import NamedTuple
from zoneinfo import ZoneInfo

from pydantic import BaseModel, field_validator

from perdure import component, flow

RATES = {"small": Decimal("1.10"), "large": Decimal("2.50")}
MISSING = object()


class Size(enum.Enum):
    SMALL = "small"
    LARGE = "large"

    @property
    def rate(self):
        return RATES[self.value]


class Price(BaseModel):
    cents: int
    tags: list[str] = []
    parts: list["Price"] = []

    @field_validator("cents")
    @classmethod
    def to_cents(cls, value):
        return value * 100


@dataclass(frozen=True)
class Key:
    name: str


@dataclass
class Basket:
    items: dict[Key, Price] = field(default_factory=dict)

    def total(self):
        return sum(price.cents for price in self.items.values())

    def save(self):
        open("/never", "w")


class Point(NamedTuple):
    x: int
    y: int = 0


class Base:
    def __init__(self, name):
        self.name = name

    async def greet(self):
        return await echo(f"hello {self.name}")


class Derived(Base):
    def __init__(self):
        super().__init__("derived")
        self.__secret = 1

    async def greet(self):
        __local = self.__secret
        return (await super().greet()).upper(), __local


class OutOfStock(Exception):
    def __init__(self, item, *, left):
        super().__init__(f"{item}: {left} left")
        self.left = left


@component
async def echo(value):
    return value


@component
async def reprice(basket: Basket, size: Size) -> Basket:
    assert type(basket) is Basket and size is Size.LARGE
    basket.items[Key("new")] = Price(cents=2, parts=[Price(cents=1)])
    return basket


@component
async def reserve(item: str) -> None:
    raise OutOfStock(item, left=2)


@flow
async def classes_cross_steps():
    basket = Basket({Key("a"): Price(cents=5)})
    after = await reprice(basket, Size.LARGE)
    point = await echo(Point(1))
    return (
        basket,
        after,
        after.total(),
        Size("small").rate,
        point._replace(y=2),
        await Derived().greet(),
    )


@flow
async def exceptions_keep_their_class():
    try:
        await reserve("kettle")
    except OutOfStock as error:
        kept = error
    await echo(None)
    return kept.left, str(kept), isinstance(kept, OutOfStock)


@flow
async def identity_survives():
    shared = []
    holder = {"a": shared, "b": shared, "missing": MISSING, "rates": RATES}
    holder["self"] = holder
    add = shared.append
    await echo(None)
    add(1)
    return (
        holder["b"],
        holder["self"] is holder,
        holder["missing"] is MISSING,
        holder["rates"] is RATES,
    )


@flow
async def exact_values():
    morning = datetime(2030, 3, 30, 9, tzinfo=ZoneInfo("Europe/Paris"))
    values = [2**256, Decimal("1.10"), float("nan"), -0.0, "\ud800", b"\x00", (1, (2,)), morning]
    values += [deque([1], maxlen=2), Counter("aab"), frozenset({1}), range(3), 1j]
    back = await echo(values)
    await echo(None)
    return back, values, (back[7] + timedelta(days=1)).isoformat()


def counter():
    count = 0

    def tick():
        nonlocal count
        count += 1
        return count

    return tick, lambda: count


async def factorial(n):
    return 1 if n < 2 else await echo(n) * await factorial(n - 1)


def logged(function):
    @functools.wraps(function)
    async def wrapper(*args):
        return function.__name__, await function(*args)

    return wrapper


@logged
async def doubled(n):
    return await echo(n * 2)


@flow
async def functions():
    tick, peek = counter()
    groups = defaultdict(lambda: [tick()])
    later = [echo("pending"), functools.partial(echo, "partial"), {"s": echo}["s"]]
    groups["a"].append(await factorial(3))
    tick()
    return (
        dict(groups),
        peek(),
        await later[0],
        await later[1](),
        await later[2](1),
        await doubled(2),
    )


@flow
async def half_consumed_iterators():
    sources = [
        enumerate(zip("abc", map(str.upper, "def"), strict=True)),
        itertools.islice(itertools.count(5), 1, 7, 2),
        itertools.chain([1], itertools.product("ab", repeat=2)),
        ((k, list(g)) for k, g in itertools.groupby("aabcc")),
        reversed([1, 2, 3]),
        iter({3, 1, 2}),
        filter(None, iter(deque([0, 1, 2]))),
        (match.group() for match in re.finditer(r"\d", "1 2 3")),
    ]
    found = re.search(r"(b+)", "abbc")
    heads = [next(source) for source in sources]
    await echo(None)
    return heads, [list(source) for source in sources], found.group(1)


@flow
async def inner(n: int, step: int = 1) -> int:
    return await echo(n + step)


@flow
async def flows_invoke_flows():
    return await inner(1), await inner(step=5, n=1)
