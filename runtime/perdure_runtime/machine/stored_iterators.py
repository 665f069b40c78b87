"""Python's own iterators as kinds, so that one can be stored half consumed."""

from __future__ import annotations

import collections
import gc
import itertools
import operator
import types
from collections.abc import Callable, Iterator
from typing import Any

from perdure_core.errors import UnstorableValue
from perdure_core.values.graph import Kind, Reader

_MAKERS: dict[str, Any] = {
    each.__name__: each for each in (iter, reversed, enumerate, zip, map, filter)
}
_WALKS: dict[str, Callable[[Any], Iterator[Any]]] = {
    "forwards": iter,
    "values": lambda mapping: iter(mapping.values()),
    "items": lambda mapping: iter(mapping.items()),
    "backwards": reversed,
    "values backwards": lambda mapping: reversed(mapping.values()),
    "items backwards": lambda mapping: reversed(mapping.items()),
}
_CONTAINERS: dict[str, Any] = {
    each.__name__: each for each in (dict, collections.OrderedDict, collections.deque)
}
_WALK_OF_TYPE = {
    type(start(container())): (name, walk)
    for name, container in _CONTAINERS.items()
    for walk, start in _WALKS.items()
    if issubclass(container, dict) or walk in ("forwards", "backwards")
}
#: In place of a position: the container has changed, which the next turn will report.
_BROKEN = -1


class DequeWalk:
    """A deque's iterator tells of a change only by failing, so a spare one is kept to ask."""

    def __init__(self, source: collections.deque[Any], items: Iterator[Any]) -> None:
        self.source, self.items, self.spare = source, items, iter(source)

    def __iter__(self) -> DequeWalk:
        return self

    def __next__(self) -> Any:
        return next(self.items)


def start_loop(source: Any) -> Iterator[Any]:
    """`iter`, for a loop that may be stored."""
    is_deque = type(source) is collections.deque
    return DequeWalk(source, iter(source)) if is_deque else iter(source)


def referent(holder: Any, cls: Any) -> Any:
    """What an object written in C keeps to itself."""
    return next((each for each in gc.get_referents(holder) if isinstance(each, cls)), None)


def _split_reducible(iterator: Any, codec: Any) -> tuple[Any, ...]:
    maker, args, *state = iterator.__reduce__()
    return maker.__name__, args, *state


def _make_reducible(reader: Reader, parts: list[Any]) -> Any:
    args = reader.finished(parts[1])
    iterator = _MAKERS[parts[0]](*args)
    if len(parts) > 2 and (position := reader.made(parts[2])) is not None:
        # A position past the end of a list that has shrunk would be cut short, yet it may regrow.
        source = args[0]
        can_shrink = parts[0] in ("iter", "reversed") and type(source) in (list, bytearray)
        missing = position + 1 - len(source) if can_shrink else 0
        if missing > 0:
            source.extend(bytes(missing))
        iterator.__setstate__(position)
        if missing > 0:
            del source[-missing:]
    return iterator


def _split_walker(iterator: Any, codec: Any) -> tuple[Any, ...]:
    """It must go on seeing its container, where `__reduce__` would take a copy."""
    container, walk = _WALK_OF_TYPE[type(iterator)]
    source = referent(iterator, _CONTAINERS[container])
    try:
        rest = iterator.__reduce__()[1][0]
        if container == "deque":
            rest = range(iterator.__length_hint__())
    except RuntimeError:
        return container, walk, None, _BROKEN
    if source is None:
        return container, walk, _CONTAINERS[container](), 0
    position = len(source) - len(rest)
    if container == "OrderedDict":  # one type of iterator serves every walk
        walk = next(each for each in _WALKS if _leads_to(_walked(each, source, position), rest))
    return container, walk, source, position


def _walked(walk: str, source: Any, position: int) -> Iterator[Any]:
    iterator = _WALKS[walk](source)
    collections.deque(itertools.islice(iterator, position), 0)
    return iterator


def _leads_to(iterator: Iterator[Any], rest: list[Any]) -> bool:
    def same(left: Any, right: Any) -> bool:
        is_pair = type(left) is type(right) is tuple and len(left) == len(right) == 2
        return left is right or is_pair and all(map(operator.is_, left, right))

    return all(map(same, iterator, rest))


def _make_walker(reader: Reader, parts: list[Any]) -> Any:
    container, walk, source, position = parts
    if position != _BROKEN:
        return _walked(walk, reader.finished(source), position)
    changed = _CONTAINERS[container]([(0, 0)])
    broken = iter(changed)
    if isinstance(changed, dict):
        changed[1] = 1
    else:
        changed.append(1)
    return broken


def _split_deque_walk(walk: DequeWalk, codec: Any) -> tuple[Any, ...]:
    try:
        next(walk.spare, None)
    except RuntimeError:
        return ()
    walk.spare = iter(walk.source)
    return walk.source, walk.items


def _make_deque_walk(reader: Reader, parts: list[Any]) -> DequeWalk:
    if parts:
        return DequeWalk(*map(reader.finished, parts))
    changed = collections.deque([0])
    walk = DequeWalk(changed, iter(changed))
    changed.append(1)
    return walk


def _split_generator(generator: Any, codec: Any) -> tuple[Any, ...]:
    """Calling its function again, on the same half-consumed source, goes on where it is."""
    code = generator.gi_code
    if generator.gi_frame is None:
        return ()
    if not codec.is_restartable(code):
        raise UnstorableValue("this generator cannot be stored; make a list of it first")
    functions = (each for each in gc.get_referents(generator) if type(each) is types.FunctionType)
    function = next(each for each in functions if each.__code__ is code)
    variables = generator.gi_frame.f_locals
    return function, *(variables[name] for name in code.co_varnames[: code.co_argcount])


def _make_generator(reader: Reader, parts: list[Any]) -> Any:
    if not parts:
        return iter(())
    function, *args = map(reader.made, parts)
    return function(*args)


REDUCIBLE = Kind("iterator", _split_reducible, _make_reducible)
BY_TYPE: dict[type, Kind] = {
    DequeWalk: Kind("deque walk", _split_deque_walk, _make_deque_walk),
    types.GeneratorType: Kind("restartable", _split_generator, _make_generator),
    **dict.fromkeys(_WALK_OF_TYPE, Kind("walker", _split_walker, _make_walker)),
}


def is_reducible(cls: type) -> bool:
    is_iterator = cls.__module__ == "builtins" and hasattr(cls, "__next__")
    return is_iterator and "__reduce__" in vars(cls) and cls.__name__ != "set_iterator"
