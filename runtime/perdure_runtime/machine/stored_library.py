"""Objects of the standard library that a flow may hold, but that cannot cross a step."""

from __future__ import annotations

import collections
import datetime as dt
import functools
import gc
import importlib
import itertools
import operator
import re
import sys
import time
import types
from typing import Any

from perdure_core.errors import UnstorableValue
from perdure_core.ir.allowlist import ALLOWED, name_of_native
from perdure_core.values import kinds
from perdure_core.values.graph import Kind, Reader, atom
from perdure_core.values.sets import OrderedSet, in_order
from perdure_runtime.machine import stored_iterators

_MODULES = {name.rpartition(".")[0] for name in ALLOWED} & sys.stdlib_module_names
_WeekDate: Any = type(dt.date.min.isocalendar())


def is_unlisted_class(cls: type) -> bool:
    """An error or record that an allowed function makes, such as `struct.error`."""
    return (
        issubclass(cls, BaseException | tuple)
        and cls.__module__ in _MODULES
        and getattr(sys.modules.get(cls.__module__), cls.__name__, None) is cls
        and name_of_native(cls) is None
    )


def _unlisted_class(module: str, name: str) -> Any:
    found = getattr(importlib.import_module(module), name, None) if module in _MODULES else None
    if not (isinstance(found, type) and is_unlisted_class(found)):
        raise UnstorableValue(f"this Python has no class {module}.{name}")
    return found


def _make_match(pattern: re.Pattern[Any], text: Any, start: int, end: int, spans: Any) -> Any:
    first = (method(text, start, end) for method in (pattern.search, pattern.fullmatch))
    later = (pattern.match(text, spans[0][0], end) for _ in range(1))
    candidates = itertools.chain(first, later, pattern.finditer(text, start, end))
    return next(match for match in candidates if match and match.regs == spans)


def _split_key(key: Any, codec: Any) -> list[Any]:
    """What `cmp_to_key` makes: the comparison, then the object if it wraps one."""
    return [each for each in gc.get_referents(key) if each is not type(key)]


def _make_key(reader: Reader, parts: list[Any]) -> Any:
    key = functools.cmp_to_key(reader.made(parts[0]))
    return key(reader.made(parts[1])) if parts[1:] else key


def _fill_partial(reader: Reader, partial: Any, parts: list[Any]) -> None:
    partial.__setstate__((*map(reader.made, parts), None))


def _fill_set(reader: Reader, value: OrderedSet, parts: list[Any]) -> None:
    value.to_pop = reader.made(parts[0])
    value.update(map(reader.finished, parts[1:]))


def _operator(cls: Any) -> Kind:
    def split(getter: Any) -> tuple[Any, ...]:
        maker, args = getter.__reduce__()
        return (*getattr(maker, "args", ()), *args), getattr(maker, "keywords", {})

    return atom(cls.__name__, split, lambda args, keywords: cls(*args, **keywords))


CLASS = atom("unlisted class", lambda cls: (cls.__module__, cls.__name__), _unlisted_class)
_ORDERED_VIEW = Kind(
    "ordered view",
    lambda view, codec: (
        stored_iterators.referent(view, dict),
        type(view).__name__.removeprefix("odict_"),
    ),
    lambda reader, parts: getattr(reader.made(parts[0]), parts[1])(),
)

BY_TYPE: dict[type, Kind] = {
    _WeekDate: atom("week date", tuple, _WeekDate),
    time.struct_time: atom("time tuple", tuple, lambda *fields: time.struct_time(fields)),
    types.GenericAlias: atom("alias", lambda a: (a.__origin__, a.__args__), types.GenericAlias),
    types.UnionType: atom(
        "union", lambda union: union.__args__, lambda *args: functools.reduce(operator.or_, args)
    ),
    functools.partial: Kind(
        "partial",
        lambda partial, codec: (partial.func, partial.args, partial.keywords),
        lambda reader, parts: functools.partial(print),
        _fill_partial,
    ),
    OrderedSet: Kind(
        "flowset",
        lambda value, codec: (value.to_pop, *in_order(set.__iter__(value))),
        kinds.SET.make,
        _fill_set,
    ),
    re.Match: atom("match", lambda m: (m.re, m.string, m.pos, m.endpos, m.regs), _make_match),
    **{
        cls: _operator(cls)
        for cls in (operator.itemgetter, operator.attrgetter, operator.methodcaller)
    },
    **dict.fromkeys(
        (type(getattr(collections.OrderedDict(), name)()) for name in ("keys", "values", "items")),
        _ORDERED_VIEW,
    ),
    types.MappingProxyType: Kind(
        "proxy",
        lambda proxy, codec: gc.get_referents(proxy),
        lambda reader, parts: types.MappingProxyType(reader.made(parts[0])),
    ),
    type(functools.cmp_to_key(max)): Kind("key", _split_key, _make_key),
}
