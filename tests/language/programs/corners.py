"""Corners of Python where a rewritten function could go wrong."""

import asyncio
import calendar
import itertools
import sys
from dataclasses import dataclass

from perdure import component, flow


@component
async def echo(value):
    return value


@flow
async def closures_bind_late():
    makers = [lambda: n for n in range(3)]  # noqa: B023
    waiting = [(lambda: n, await echo(n))[0] for n in range(3)]  # noqa: B023
    lazy = ((lambda: n) for n in range(3))  # noqa: B023
    first = next(lazy)
    await echo(0)
    next(lazy)
    return [make() for make in makers + waiting], first()


@flow
async def a_walrus_in_a_comprehension():
    last = 0
    running = (last := last + n for n in range(5))
    next(running), next(running)
    last += await echo(100)
    kept = [seen for n in range(3) if (seen := await echo(n))]
    return list(running), last, kept, seen


@flow
async def a_comprehension_leaves_variables_alone():
    n = "outer"
    squares = [n * n for n in range(3)]
    nested = [[await echo(n + m) for m in range(2)] for n in range(2)]
    await echo(0)
    return n, squares, nested


@flow
async def a_generator_that_failed_is_finished():
    inverses = (1 / n for n in (1, 0, 2))
    next(inverses)
    await echo(0)
    try:
        next(inverses)
    except ZeroDivisionError:
        await echo(1)
    await echo(2)
    return list(inverses)


@flow
async def a_handlers_name_is_unbound_afterwards():
    error = "before"
    try:
        raise KeyError(1)
    except KeyError as error:  # noqa: F841
        await echo(0)
    await echo(1)
    try:
        return error
    except UnboundLocalError:
        return "unbound"


@flow
async def a_shared_variable_that_is_unbound():
    def read():
        return value  # noqa: F821

    caught = []
    for _ in range(2):
        try:
            caught.append(value)
        except NameError:
            caught.append("unbound")
        value = await echo(1)
    del value
    try:
        read()
    except NameError as error:
        caught.append(type(error).__name__)
    return caught


@flow
async def a_manager_whose_body_does_not_wait():
    with await nothing() as entered:
        total = entered + 1
    return total


async def nothing():
    import contextlib

    return contextlib.nullcontext(await echo(1))


class Account:
    __slots__ = ("__balance",)

    def __init__(self):
        self.__balance = 0

    async def add(self, __amount):
        __before = self.__balance
        self.__balance += await echo(__amount)
        return __before, self.__balance

    @classmethod
    async def opened(cls):
        account = cls()
        await account.add(1)
        return account

    def __await__(self):
        return self.add(10).__await__()


@flow
async def private_names_and_awaitable_objects():
    account = await Account.opened()
    return await account.add(2), await account


@dataclass(frozen=True, order=True)
class Key:
    name: str
    parts: tuple = ()


@flow
async def objects_as_keys():
    table = {Key("b", (Key("c"),)): 1, frozenset({1, 2}): 2, 1.0: 3, (1, ("a",)): 4}
    await echo(0)
    return table[Key("b", (Key("c"),))], table[frozenset({2, 1})], table[1], len(table)


@flow
async def arguments_are_captured_when_the_call_starts():
    items = [1]
    call = echo(items)
    items.append(2)
    task = asyncio.create_task(echo(items))
    items.append(3)
    return await call, await task


@flow
async def a_coroutine_runs_once():
    call = nothing()
    await call
    try:
        await call
    except RuntimeError as error:
        return str(error)


@flow
async def an_iterator_used_by_two_loops():
    source, seen = iter(range(10)), []
    for first in source:
        for second in itertools.islice(source, 2):
            seen.append((first, await echo(second)))
    return seen


@flow
async def the_last_arm_of_a_chain_is_not_evaluated():
    seen = []

    async def noted(value):
        seen.append(await echo(value))
        return value

    chained = await noted(1) > await noted(2) > await noted(3)
    assert await noted(4), await noted(5)
    return chained, seen, sys.maxsize > 0


@flow
async def a_weekday_is_a_plain_number():
    first, length = calendar.monthrange(2026, 2)
    day = calendar.weekday(2026, 2, 3)
    await echo(0)
    return int(first), length, int(day)


@flow
async def unreachable_functions_keep_their_numbers():
    if False:
        chosen = lambda: "never"  # noqa: E731
    chosen, other = lambda: "first", lambda: "second"
    await echo(0)
    return chosen(), other()


@flow
async def a_list_that_shrinks_and_regrows_under_its_iterators():
    items = [1, 2, 3, 4]
    forwards, backwards = iter(items), reversed(items)
    seen = [next(forwards) for _ in range(3)]
    del items[1:]
    await echo(0)
    items += [5, 6, 7, 8]
    return seen, list(forwards), list(backwards)


class Countdown:
    def __init__(self, left):
        self.left = left

    def __aiter__(self):
        return self

    async def __anext__(self):
        if not self.left:
            raise StopAsyncIteration
        self.left -= 1
        return await echo(self.left)


@flow
async def an_async_iterator_by_hand():
    numbers = aiter(Countdown(2))
    return await anext(numbers), await anext(numbers, "default"), await anext(numbers, "default")
