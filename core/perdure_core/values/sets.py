"""Sets whose order depends on neither the hash seed nor their history.

They iterate in sorted order. Adding and looking up stay native.
"""

from __future__ import annotations

import enum
import types
from collections.abc import Callable, Iterable, Iterator
from datetime import date, time, timedelta
from decimal import Decimal
from numbers import Real
from typing import Any, get_args

from perdure_core.errors import UnstorableValue


def order_key(value: Any, depth: int = 8) -> tuple[Any, ...]:
    """A total order across types, from content alone."""
    if isinstance(value, enum.Enum):
        return 4, type(value).__name__, order_key(value.value, depth)
    if isinstance(value, str):
        return 2, value
    if isinstance(value, int | float | Decimal | Real):
        return (1, value) if value == value else (0, "nan")
    if isinstance(value, bytes):
        return 3, value
    if isinstance(value, date | time | timedelta):
        return 5, type(value).__name__, getattr(value, "tzinfo", None) is None, value
    if isinstance(value, tuple | list):
        return 6, [order_key(item, depth - 1) for item in value] if depth else []
    if isinstance(value, set | frozenset):
        return 7, sorted(order_key(item, depth - 1) for item in value) if depth else []
    if isinstance(value, dict):
        return 8, order_key(list(value.items()), depth)
    if value is None or isinstance(value, type | types.FunctionType | types.BuiltinFunctionType):
        return 0, getattr(value, "__name__", "")
    if isinstance(serial := getattr(value, "_serial", None), int):
        return 9, serial  # tasks and other objects of the machine, in order of creation
    state = object.__getstate__(value)
    return 10, type(value).__name__, order_key(repr(value) if state is None else state, depth)


def in_order(items: Iterable[Any]) -> list[Any]:
    listed = list(items)
    sorts = set(map(type, listed))
    if len(listed) < 2 or sorts == {str} or sorts == {int}:
        listed.sort()
        return listed
    keyed = sorted(zip(map(order_key, listed), listed), key=lambda pair: pair[0])
    for (left, item), (right, _) in zip(keyed, keyed[1:]):
        if left == right and item == item:
            raise UnstorableValue(
                f"a set holds two {type(item).__name__} objects that look the same, so it has no "
                "fixed order; use a list, or give the objects distinct fields"
            )
    return [item for _, item in keyed]


def walk_set(source: Any, size: int, items: Iterator[Any]) -> Iterator[Any]:
    """Its arguments are its whole state, which is what lets it be stored."""
    if len(source) == size:
        for item in items:
            yield item
            if len(source) != size:
                break
        else:
            return
    raise RuntimeError("Set changed size during iteration")


class _Ordered:
    __slots__ = ()
    _native: Any

    def __repr__(self: Any) -> str:
        listed = "{" + ", ".join(map(repr, self)) + "}" if self else ""
        plain = listed and self._native is set and type(self).__name__ == "set"
        return listed if plain else f"{type(self).__name__}({listed})"

    @classmethod
    def __get_pydantic_core_schema__(cls, source: Any, handler: Any) -> Any:
        from pydantic_core import core_schema

        native = cls._native[get_args(source)] if get_args(source) else cls._native
        return core_schema.no_info_after_validator_function(cls, handler.generate_schema(native))


class OrderedSet(_Ordered, set[Any]):
    """What `set` means inside a flow."""

    _native = set
    #: `pop` works through one sorted snapshot before it takes another, so that it stays cheap.
    to_pop: list[Any] | None = None

    def __iter__(self) -> Iterator[Any]:
        return walk_set(self, len(self), iter(in_order(set.__iter__(self))))

    def pop(self) -> Any:
        while self:
            if not self.to_pop:
                self.to_pop = in_order(set.__iter__(self))[::-1]
            item = self.to_pop.pop()
            if item in self:
                self.remove(item)
                return item
        raise KeyError("pop from an empty set")

    def __reduce_ex__(self, protocol: Any) -> Any:
        return OrderedSet, (list(set.__iter__(self)),)


class OrderedFrozenSet(_Ordered, frozenset[Any]):
    """What `frozenset` means inside a flow."""

    _native = frozenset

    def __iter__(self) -> Iterator[Any]:
        return iter(in_order(frozenset.__iter__(self)))


def _ordered_method(cls: Any, name: str) -> Callable[..., Any]:
    native = getattr(cls._native, name)

    def operator(self: Any, other: Any) -> Any:
        result = native(self, other)
        return result if result is NotImplemented else cls(result)

    def method(self: Any, *others: Any) -> Any:
        return cls(native(self, *others))

    chosen: Any = operator if name.startswith("__") else method
    chosen.__name__ = name
    return chosen  # type: ignore[no-any-return]


for _cls in (OrderedSet, OrderedFrozenSet):
    _cls.__name__ = _cls.__qualname__ = _cls._native.__name__
    for _name in (
        *("copy", "union", "intersection", "difference", "symmetric_difference"),
        *("__or__", "__and__", "__sub__", "__xor__", "__ror__", "__rand__", "__rsub__", "__rxor__"),
    ):
        setattr(_cls, _name, _ordered_method(_cls, _name))
