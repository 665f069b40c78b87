"""The steps, classes and helpers that generated programs use."""

import asyncio
from dataclasses import dataclass

from perdure import component


@component
async def echo(value):
    return value


@component
async def check(number):
    if number % 3 == 0:
        raise (ValueError if number % 2 else KeyError)(number)
    return number


class Oops(Exception):
    def __init__(self, code, *, hint="none"):
        super().__init__(f"oops {code}")
        self.code, self.hint = code, hint


@dataclass
class Point:
    x: int
    y: int


class Box:
    def __init__(self, n, items):
        self.n, self.items = n, items

    def bump(self, by):
        self.n += by
        return self.n

    @property
    def size(self):
        return len(self.items)

    async def fetch(self, by):
        self.n += await echo(by)
        return self.n


class Crate(Box):
    async def fetch(self, by):
        return self.size + await super().fetch(by + 1)


class Guard:
    def __init__(self, log, swallow):
        self.log, self.swallow = log, swallow

    def __enter__(self):
        self.log.append("enter")
        return len(self.log)

    def __exit__(self, kind, error, traceback):
        self.log.append(repr(error))
        return self.swallow and isinstance(error, Exception)


class Session:
    def __init__(self, log):
        self.log = log

    async def __aenter__(self):
        return await echo(len(self.log))

    async def __aexit__(self, kind, error, traceback):
        self.log.append(await echo(repr(error)))


class Pages:
    def __init__(self, left):
        self.left = left

    def __aiter__(self):
        return self

    async def __anext__(self):
        if self.left <= 0:
            raise StopAsyncIteration
        self.left -= 1
        return await echo(self.left)


def mix(first, *others, scale=1, **named):
    return (first + sum(others) * 2 + sum(named.values()) * 3) * scale % 101


def grow(items, value):
    """Bounded, so that a loop over the same list ends."""
    if len(items) < 5:
        items.append(value)
    return len(items)


async def descend(depth, trail):
    if depth <= 0:
        return await check(len(trail))
    try:
        return depth + await descend(depth - 1, trail)
    finally:
        grow(trail, depth)


async def later(delay, value):
    await asyncio.sleep(delay)
    return await check(value)


def story(error, depth=3):
    if error is None or not depth:
        return None
    inner = [story(each, depth - 1) for each in getattr(error, "exceptions", ())]
    links = story(error.__cause__, depth - 1), story(error.__context__, depth - 1)
    return repr(error), inner, links
