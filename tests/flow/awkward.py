"""Flows whose names, literals and contracts are hard to write in `.flow`."""

import enum
import http
import json as serial
import signal
from collections import Counter
from dataclasses import dataclass
from datetime import date, timedelta
from decimal import Decimal
from pathlib import Path
from typing import Annotated, Any, Generic, Literal, NamedTuple, NotRequired, TypedDict, TypeVar
from urllib.robotparser import RequestRate

from pydantic import BaseModel, Field, RootModel

from perdure import Retry, component, effect, flow, scope, wait

T = TypeVar("T")
Text = "not the type"


def first_config():
    @dataclass
    class Config:
        depth: int = -1

    return Config


class Config(BaseModel):
    class Inner(BaseModel):
        size: Annotated[Decimal, Field(ge=Decimal("0.5"))] | None = None

    date: date
    inner: Inner
    children: list["Config"] = Field(default_factory=list, alias="kids", max_length=3)
    type: Literal["a", 1, True] = "a"


class Page(BaseModel, Generic[T]):
    items: list[T]


class Names(RootModel[list[str]]):
    pass


class Row(TypedDict):
    id: int
    note: NotRequired[str]


class Pair(NamedTuple):
    left: int
    right: tuple[int, ...] = ()


class Access(enum.Flag):
    READ = 1
    WRITE = 2


Other = first_config()


@component(name="odd:name-1")
def odd(a: Page[int], /, b: Names, *rest: Row, c: Access = Access.READ, **named: Pair) -> Page[str]:
    raise NotImplementedError


@component
def outside(status: http.HTTPStatus, path: Path, rate: RequestRate) -> signal.Handlers:
    raise NotImplementedError


@effect(retry=Retry(2), mutates=False, release="explicit", name="contracts")
def observe(counts: Counter[str], nothing: tuple[()], other: Other) -> dict[int, set[bytes]]:
    raise NotImplementedError


@flow
async def contracts(config: Config, other: Other, *more: Any, flag: bool = None) -> Row | None:
    await odd(*more)
    await outside(*more)
    await observe.options(site="named")(*more)
    return await wait.request(config.type, list[Row], within=timedelta(days=1.5))


@flow(name="names.and:words")
async def names(call, effect, json, type, data, of, forever, true, é, Boolean):
    stage = {"function": call.effect, **{"wait": effect, "catch": json.stage}}
    for outer, [*declare] in zip(type, data):
        await wait.signal(of, bool, within=forever)
        async with scope(final=true):
            observe.stage(outer, declare, serial.dumps(é, default=Boolean))
    return stage, Text


@flow
async def literals(a, b):
    texts = ["${a} $ \\ \" ' \n \x00 \u202e \ud800 😀", b'\xff"\\${', f"${a}{{{b!a:{a}>{b}}}}$"]
    numbers = [1e999, 1e-7, 2j, 2**3000, 0x1F, -(1**2), (-1) ** 2, (1).real, ..., a[..., 1:2, ::3]]
    nested = [a or (b or a), (a < b) < a, not (a == b), a if (b if a else a) else (lambda: {})]
    match a:
        case (1 | 2) | -3 | 1 + 2j as c:
            return c
        case Access.READ | http.HTTPStatus.OK | {"k": [*_]} | Pair(_, right=()):
            return a[b,], a[()], a[*b], f"{a:}", f"{a = }"
    return texts, numbers, nested, {*a}, {**b}, (a,), [(y := x) + y for x in a if x if b]
