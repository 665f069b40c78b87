"""Each allow-listed module, with its results and objects held across a step."""

import abc
import base64
import binascii
import bisect
import calendar
import contextlib
import copy
import dataclasses
import decimal
import difflib
import fnmatch
import functools
import heapq
import html
import http
import ipaddress
import json
import math
import numbers
import pathlib
import re
import shlex
import statistics
import string
import struct
import sys
import textwrap
import types
import typing
import unicodedata
import urllib.parse
import uuid
import zlib
from collections.abc import Mapping
from datetime import date, datetime

import pydantic

from perdure import component, flow

T = typing.TypeVar("T")
NUMBERS = pydantic.TypeAdapter(list[int])


@component
async def pause():
    pass


@flow
async def text():
    template = string.Template("$who owes $amount")
    held = [
        base64.urlsafe_b64decode(base64.b64encode(b"abc")),
        binascii.hexlify(struct.pack(">H", 258)),
        zlib.crc32(b"abc"),
        difflib.get_close_matches("appel", ["apple", "peach"]),
        fnmatch.fnmatchcase("a.txt", "*.txt"),
        html.escape("<a>"),
        shlex.split("run 'a b'"),
        textwrap.wrap("one two three", 7),
        unicodedata.normalize("NFD", "é"),
        json.loads(json.dumps({"b": [1.5, None], "a": 1}, sort_keys=True, indent=1)),
        re.I | re.M,
    ]
    await pause()
    return repr(held), template.substitute(who="a", amount=1)


@flow
async def arithmetic():
    ranked, heap = [1, 5], [3, 1, 2]
    bisect.insort(ranked, 3)
    heapq.heapify(heap)
    price = decimal.Decimal("2.675")
    held = [
        price.quantize(decimal.Decimal("0.01"), decimal.ROUND_HALF_UP),
        price.as_tuple(),
        decimal.Decimal(1) / 3,
        math.isqrt(10**40),
        statistics.median([1, 2, 4, 8]),
        isinstance(1, numbers.Real),
        sys.maxsize,
        functools.reduce(max, ranked),
    ]
    await pause()
    return repr(held), heapq.heappop(heap), ranked


@flow
async def dates():
    day = date(2026, 2, 3)
    held = day.isocalendar(), day.timetuple(), calendar.monthrange(2026, 2)[1]
    parsed = datetime.strptime("2026-02-03 04:05 +0100", "%Y-%m-%d %H:%M %z")
    await pause()
    return held[0].week, held[1].tm_yday, held[2], f"{parsed:%d %b %H:%M %z}"


@flow
async def addresses():
    url, parts = urllib.parse.urlparse("https://example.org/a?b=1"), urllib.parse.urlsplit("//a/b")
    network = ipaddress.ip_network("192.0.2.0/30")
    path, status = pathlib.PurePosixPath("/a/b.txt"), http.HTTPStatus.NOT_FOUND
    held = uuid.uuid5(uuid.NAMESPACE_DNS, "example.org"), http.HTTPMethod.GET
    seen = []
    for host in list(network.hosts()):
        await pause()
        seen.append(str(host))
    return url._replace(query="").geturl(), parts.path, seen, path.suffix, status.phrase, held


@flow
async def errors_of_the_library():
    errors = []
    for attempt in (
        lambda: json.loads("{"),
        lambda: decimal.Decimal("x"),
        lambda: decimal.Decimal(1) / 0,
        lambda: re.compile("("),
        lambda: statistics.mean([]),
        lambda: b"\xff".decode(),
        lambda: base64.b64decode("a"),
        lambda: ipaddress.IPv4Address("x"),
        lambda: struct.unpack("B", b""),
        lambda: pydantic.TypeAdapter(int).validate_python("x"),
    ):
        try:
            attempt()
        except Exception as error:
            errors.append(error)
    await pause()
    return [(isinstance(error, ValueError), str(error)[:40]) for error in errors], errors[0].pos


class Shape(abc.ABC):
    @abc.abstractmethod
    def area(self): ...


@functools.total_ordering
@dataclasses.dataclass(eq=False)
class Square(Shape):
    side: int

    def area(self):
        return self.side**2

    @functools.cached_property
    def corners(self):
        return [self.side] * 4

    def __eq__(self, other):
        return self.side == other.side

    def __lt__(self, other):
        return self.side < other.side


class Stack(typing.Generic[T]):
    def __init__(self):
        self.items: list[T] = []


class Settings(Mapping):
    def __init__(self, **values):
        self._values = values

    def __getitem__(self, key):
        return self._values[key]

    def __iter__(self):
        return iter(self._values)

    def __len__(self):
        return len(self._values)


class Row(typing.TypedDict):
    name: str


@functools.cache
def fibonacci(n):
    return n if n < 2 else fibonacci(n - 1) + fibonacci(n - 2)


def retried(function):
    @functools.wraps(function)
    async def wrapper(*args):
        for _ in range(2):
            with contextlib.suppress(KeyError):
                return await function(*args)
        return function.__name__

    return wrapper


@retried
async def lookup(key):
    await pause()
    return {"a": 1}[key]


@flow
async def classes():
    square, stack = Square(2), Stack[int]()
    corners, fields = square.corners, dataclasses.fields(square)
    space, row = types.SimpleNamespace(a=[1]), Row(name="n")
    twin = copy.deepcopy(space)
    kinds = list[int], int | None
    await pause()
    stack.items.append(fibonacci(60))
    twin.a.append(2)
    return (
        (square >= Square(1), square.area(), corners is square.corners, fields[0].name),
        (dataclasses.asdict(dataclasses.replace(square, side=3)), stack.items, space.a, row),
        (NUMBERS.validate_python(["1"]), repr(kinds), await lookup("a"), await lookup("b")),
    )


@flow
async def a_mapping_of_ones_own():
    settings, seen = Settings(a=1, b=2), []
    for key, value in settings.items():
        await pause()
        seen.append((key, value))
    async with contextlib.nullcontext(5) as five:
        from math import floor

        return seen, floor(five / 2)
