"""`itertools`, in a form that can be stored half consumed.

The real one is used wherever its result cannot outlive an `await`.
"""

from __future__ import annotations

import itertools
import operator
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from typing import Any

from perdure_runtime.machine.code.resumable import resumable

Items = Iterable[Any]


@resumable
def count(start: Any = 0, step: Any = 1) -> Iterator[Any]:
    while True:
        yield start
        start = start + step


@resumable
def repeat(object: Any, times: int | None = None) -> Iterator[Any]:
    for _ in count() if times is None else range(times):
        yield object


@resumable
def cycle(items: Items, /) -> Iterator[Any]:
    seen = []
    for item in items:
        seen.append(item)
        yield item
    while seen:
        for item in seen:
            yield item


class chain:
    def __init__(self, *sources: Items) -> None:
        self._sources = iter(sources)
        self._current: Iterator[Any] = iter(())

    @classmethod
    def from_iterable(cls, sources: Iterable[Items], /) -> chain:
        chained = cls()
        chained._sources = iter(sources)
        return chained

    def __iter__(self) -> chain:
        return self

    def __next__(self) -> Any:
        while True:
            for item in self._current:
                return item
            self._current = iter(next(self._sources))


def islice(items: Items, /, *bounds: int | None) -> Iterator[Any]:
    itertools.islice((), *bounds)  # for its errors
    chosen = slice(*bounds)
    return _sliced(iter(items), chosen.start or 0, chosen.stop, chosen.step or 1)


@resumable
def _sliced(items: Iterator[Any], start: int, stop: int | None, step: int) -> Iterator[Any]:
    for index, item in zip(count() if stop is None else range(max(start, stop)), items):
        if index >= start and (index - start) % step == 0:
            yield item


@resumable
def accumulate(items: Items, func: Any = None, *, initial: Any = None) -> Iterator[Any]:
    started, total = initial is not None, initial
    if started:
        yield total
    for item in items:
        total = (func or operator.add)(total, item) if started else item
        started = True
        yield total


def batched(items: Items, n: int, *, strict: bool = False) -> Iterator[Any]:
    if n < 1:
        raise ValueError("n must be at least one")
    return _batches(iter(items), n, strict)


@resumable
def _batches(items: Iterator[Any], size: int, strict: bool) -> Iterator[Any]:
    while batch := tuple(itertools.islice(items, size)):
        if strict and len(batch) < size:
            raise ValueError("batched(): incomplete batch")
        yield batch


@resumable
def compress(data: Items, selectors: Items) -> Iterator[Any]:
    for item, selected in zip(data, selectors):
        if selected:
            yield item


@resumable
def dropwhile(predicate: Callable[[Any], Any], items: Items, /) -> Iterator[Any]:
    dropping = True
    for item in items:
        dropping = dropping and predicate(item)
        if not dropping:
            yield item


@resumable
def takewhile(predicate: Callable[[Any], Any], items: Items, /) -> Iterator[Any]:
    for item in items:
        if not predicate(item):
            return
        yield item


@resumable
def filterfalse(predicate: Callable[[Any], Any] | None, items: Items, /) -> Iterator[Any]:
    for item in items:
        if not (predicate or bool)(item):
            yield item


@resumable
def starmap(function: Callable[..., Any], items: Items, /) -> Iterator[Any]:
    for item in items:
        yield function(*item)


@resumable
def pairwise(items: Items, /) -> Iterator[Any]:
    previous: tuple[Any, ...] = ()
    for item in items:
        if previous:
            yield previous[0], item
        previous = (item,)


@resumable
def zip_longest(*sources: Items, fillvalue: Any = None) -> Iterator[Any]:
    iterators = [iter(source) for source in sources]
    while True:
        row = [list(itertools.islice(iterator, 1)) for iterator in iterators]
        if not any(row):
            return
        yield tuple(found[0] if found else fillvalue for found in row)


class Combinatoric:
    """Stored as its arguments and how far it has come."""

    TRANSIENT = ("_native",)
    _native: Iterator[Any] | None = None

    def __init__(self, name: str, pools: list[tuple[Any, ...]], options: dict[str, Any]) -> None:
        self._name, self._pools, self._options = name, pools, options
        self._taken = 0
        self._resume()

    def _resume(self) -> Iterator[Any]:
        made = getattr(itertools, self._name)(*self._pools, **self._options)
        self._native = itertools.islice(made, self._taken, None)
        return self._native

    def __iter__(self) -> Combinatoric:
        return self

    def __next__(self) -> Any:
        item = next(self._native or self._resume())
        self._taken += 1
        return item


def product(*sources: Items, repeat: int = 1) -> Combinatoric:
    return Combinatoric("product", list(map(tuple, sources)), {"repeat": repeat})


def permutations(iterable: Items, r: int | None = None) -> Combinatoric:
    return Combinatoric("permutations", [tuple(iterable)], {"r": r})


def combinations(iterable: Items, r: int) -> Combinatoric:
    return Combinatoric("combinations", [tuple(iterable)], {"r": r})


def combinations_with_replacement(iterable: Items, r: int) -> Combinatoric:
    return Combinatoric("combinations_with_replacement", [tuple(iterable)], {"r": r})


class groupby:
    def __init__(self, iterable: Items, key: Callable[[Any], Any] | None = None) -> None:
        self._items = iter(iterable)
        self._key = key
        #: The item that was read but not yet given, with its key.
        self._ahead: tuple[Any, Any] | None = None
        self._group: tuple[Any] | None = None

    def _peek(self) -> tuple[Any, Any] | None:
        if self._ahead is None:
            for item in self._items:
                self._ahead = (item if self._key is None else self._key(item)), item
                break
        return self._ahead

    def __iter__(self) -> groupby:
        return self

    def __next__(self) -> Any:
        while (ahead := self._peek()) is not None:
            if self._group != ahead[:1]:
                self._group = ahead[:1]
                return ahead[0], self._members(self._group)
            self._ahead = None
        self._group = None
        raise StopIteration

    @resumable
    def _members(self, group: tuple[Any]) -> Iterator[Any]:
        while self._group is group and (ahead := self._peek()) is not None and ahead[:1] == group:
            self._ahead = None
            yield ahead[1]


def tee(items: Items, n: int = 2, /) -> tuple[Iterator[Any], ...]:
    source = iter(items)
    buffers: list[deque[Any]] = [deque() for _ in range(n)]
    return tuple(_branch(source, own, buffers) for own in buffers)


@resumable
def _branch(source: Iterator[Any], own: deque[Any], buffers: list[deque[Any]]) -> Iterator[Any]:
    while True:
        for item in () if own else list(itertools.islice(source, 1)):
            for buffer in buffers:
                buffer.append(item)
        if not own:
            return
        yield own.popleft()


@resumable
def merge(*sources: Items, key: Any = None, reverse: bool = False) -> Iterator[Any]:
    """`heapq.merge`. Each head is a source's next item, with its key and the source."""
    heads = []
    for source in map(iter, sources):
        heads += _head(source, key)
    while heads:
        index = (max if reverse else min)(range(len(heads)), key=[h[0] for h in heads].__getitem__)
        yield heads[index][1]
        heads[index : index + 1] = _head(heads[index][2], key)


def _head(source: Iterator[Any], key: Any) -> list[tuple[Any, Any, Iterator[Any]]]:
    return [(key(item) if key else item, item, source) for item in itertools.islice(source, 1)]


def async_next(iterator: Any, /, *default: Any) -> Any:
    """`anext`, whose own awaitable for a default only a real event loop can drive."""
    item = anext(iterator)
    return _or_default(item, *default) if default else item


@resumable
async def _or_default(item: Any, default: Any) -> Any:
    try:
        return await item
    except StopAsyncIteration:
        return default
