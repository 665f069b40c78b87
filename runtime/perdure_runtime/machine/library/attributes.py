"""Attributes of builtin types that would let the clock, the zone or the hash seed into a flow."""

from __future__ import annotations

import collections.abc as abc
import datetime as dt
import functools
import operator
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from types import BuiltinMethodType, MethodDescriptorType, MethodType
from typing import Any

from perdure_core.ir.allowlist import REFUSED_ATTRIBUTES
from perdure_core.values.classes import is_model
from perdure_core.values.sets import OrderedFrozenSet, OrderedSet
from perdure_runtime.machine.frames import Halt
from perdure_runtime.machine.library import iterators, recorded

VIEWS = ("keys", "items")
_OF_DATE_CLASSES: dict[str, Any] = {
    "now": recorded.now,
    "utcnow": recorded.now,
    "today": recorded.today,
    "fromtimestamp": recorded.from_timestamp,
}
_OF_DATETIMES: dict[str, Any] = {"timestamp": recorded.timestamp, "astimezone": recorded.astimezone}
GUARDED = frozenset(
    {*VIEWS, *_OF_DATE_CLASSES, *_OF_DATETIMES}
    | {"elements", "finditer", "model_dump", "model_fields_set"}
)


class View(abc.Set[Any]):
    """A dict's keys or items. The real views make real sets when they are combined."""

    _method: str

    def __init__(self, mapping: Any) -> None:
        self._mapping = mapping

    def _native(self) -> Any:
        return getattr(self._mapping, self._method)()

    @classmethod
    def _from_iterable(cls, items: Iterable[Any]) -> OrderedSet:
        return OrderedSet(items)

    def __reversed__(self) -> Any:
        return reversed(self._native())

    def __len__(self) -> int:
        return len(self._mapping)

    def __contains__(self, item: object) -> bool:
        return item in self._native()

    def __repr__(self) -> str:
        return repr(self._native())


class dict_keys(View):
    _method = "keys"

    def __iter__(self) -> Any:
        return iter(self._mapping)

    def __contains__(self, item: object) -> bool:
        return item in self._mapping


class dict_items(View):
    _method = "items"

    def __iter__(self) -> Any:
        mapping, view = self._mapping, self._native()
        if type(view) is abc.ItemsView:  # whose own iterator cannot be stored
            return zip(mapping, map(mapping.__getitem__, mapping))
        return iter(view)


def keys_of(mapping: Any) -> View:
    return dict_keys(mapping)


def items_of(mapping: Any) -> View:
    return dict_items(mapping)


_VIEW_OF = {"keys": keys_of, "items": items_of}


def elements_of(counter: Counter[Any]) -> Iterator[Any]:
    return iterators.chain.from_iterable(iterators.starmap(iterators.repeat, iter(counter.items())))


def find_all_matches(pattern: Any, *args: Any, **kwargs: Any) -> Iterator[Any]:
    return iter(list(pattern.finditer(*args, **kwargs)))


def finditer(pattern: Any, string: Any, flags: int = 0) -> Iterator[Any]:
    return find_all_matches(re.compile(pattern, flags), string)


def dump_model(model: Any, **options: Any) -> Any:
    return with_ordered_sets(model.model_dump(**options))


def with_ordered_sets(value: Any) -> Any:
    if type(value) in (set, frozenset):
        return (OrderedSet if type(value) is set else OrderedFrozenSet)(value)
    if type(value) is dict:
        return {key: with_ordered_sets(item) for key, item in value.items()}
    return type(value)(map(with_ordered_sets, value)) if type(value) in (list, tuple) else value


def _unbound_view(method: Any, mapping: Any) -> Any:
    """A subclass that calls this from its own method must not be sent back to that method."""
    return _VIEW_OF[method.__name__](mapping) if type(mapping) is dict else method(mapping)


def _ordered_view(value: Any, name: str, method: Any) -> Any:
    if type(method) is MethodDescriptorType:  # as in `dict.keys(table)`
        return functools.partial(_unbound_view, method)
    is_inherited = getattr(method, "__func__", None) is getattr(abc.Mapping, name)
    is_native = is_inherited or type(method) is BuiltinMethodType
    return MethodType(_VIEW_OF[name], value) if is_native and method.__self__ is value else method


def attribute(value: Any, name: str) -> Any:
    found = getattr(value, name)
    if name in VIEWS:
        if callable(found):
            return _ordered_view(value, name, found)
    elif name == "elements" and isinstance(value, Counter):
        return MethodType(elements_of, value)
    elif name in _OF_DATE_CLASSES:
        cls = value if isinstance(value, type) else type(value)
        if issubclass(cls, dt.date) and type(found) is not MethodType:
            return MethodType(_OF_DATE_CLASSES[name], cls)
    elif name in _OF_DATETIMES and value is dt.datetime:
        return _OF_DATETIMES[name]
    elif name in _OF_DATETIMES and isinstance(value, dt.datetime):
        return MethodType(_OF_DATETIMES[name], value)
    elif name == "finditer" and isinstance(value, re.Pattern):
        return MethodType(find_all_matches, value)
    elif name.startswith("model_") and is_model(type(value)):
        return MethodType(dump_model, value) if name == "model_dump" else OrderedSet(found)
    return found


def get_attribute(value: Any, name: str, *default: Any) -> Any:
    if name in REFUSED_ATTRIBUTES:
        raise Halt(f"the attribute {name} cannot be used in a flow")
    if name in GUARDED and hasattr(value, name):
        return attribute(value, name)
    return getattr(value, name, *default)


def _is_plain(name: Any) -> bool:
    parts = name.split(".") if isinstance(name, str) else ()
    return GUARDED.isdisjoint(parts) and REFUSED_ATTRIBUTES.isdisjoint(parts)


def attrgetter(*names: str) -> Any:
    if all(map(_is_plain, names)):
        return operator.attrgetter(*names)
    return functools.partial(_get_each, names)


def _get_each(names: tuple[str, ...], value: Any) -> Any:
    found = tuple(functools.reduce(get_attribute, name.split("."), value) for name in names)
    return found if len(found) > 1 else found[0]


def methodcaller(name: str, /, *args: Any, **kwargs: Any) -> Any:
    if _is_plain(name):
        return operator.methodcaller(name, *args, **kwargs)
    return functools.partial(_call_method, name, args, kwargs)


def _call_method(name: str, args: tuple[Any, ...], kwargs: dict[str, Any], value: Any) -> Any:
    return get_attribute(value, name)(*args, **kwargs)
