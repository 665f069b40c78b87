"""A schema, ready to use: `check` a Python value, or `read` JSON into one."""

from __future__ import annotations

import collections
import collections.abc as abc
import json
import operator
import re
from collections.abc import Callable, Iterable
from decimal import Decimal
from typing import Any

from perdure_core.contracts.formats import FORMATS, format_of
from perdure_core.values.as_json import JsonNumber

Schema = dict[str, Any]
ClassNamed = Callable[[str], Any]


class Mismatch(Exception):
    """`path` is filled in from the inside out, as this leaves each container."""

    def __init__(self, problem: str, *path: Any) -> None:
        self.problem = problem
        self.path = list(path)


class WrongValue(Mismatch):
    """Among a union's options, it suggests that another one was meant."""

    def __init__(self, allowed: list[Any]) -> None:
        super().__init__(f"expected {OneOfValues(allowed).expected}")
        self.allowed = allowed


class Shape:
    """Any value."""

    expected = "any value"

    def check(self, value: Any, seen: set[int]) -> None:
        pass

    def read(self, data: Any, class_named: ClassNamed) -> Any:
        if type(data) is JsonNumber:
            return float(data)
        if type(data) is list:
            return [ANY.read(item, class_named) for item in data]
        if type(data) is dict:
            return {key: ANY.read(item, class_named) for key, item in data.items()}
        return data

    def mismatch(self, value: Any) -> Mismatch:
        found = "None" if value is None else "float" if type(value) is JsonNumber else None
        return Mismatch(f"expected {self.expected}, got {found or type(value).__name__}")

    def checked(self, value: Any) -> Any:
        self.check(value, set())
        return value


ANY = Shape()


def inside(key: Any, action: Callable[..., Any], *args: Any) -> Any:
    try:
        return action(*args)
    except Mismatch as mismatch:
        mismatch.path.append(key)
        raise


class Scalar(Shape):
    TYPES: dict[str, tuple[type, ...]] = {
        "null": (type(None),),
        "boolean": (bool,),
        "integer": (int,),
        "number": (float, int),
        "string": (str,),
    }

    def __init__(self, json_type: str) -> None:
        self.types = self.TYPES[json_type]
        self.expected = "None" if json_type == "null" else self.types[0].__name__

    def check(self, value: Any, seen: set[int]) -> None:
        if type(value) not in self.types and (
            type(value) is bool or not isinstance(value, self.types)
        ):
            raise self.mismatch(value)

    def read(self, data: Any, class_named: ClassNamed) -> Any:
        if self.types[0] is int and isinstance(data, float) and abs(data) < 2**53 and data % 1 == 0:
            return int(data)
        if self.types[0] is float and data in ("NaN", "Infinity", "-Infinity"):
            return float(data)
        self.checked(data)
        return (
            float(data)
            if self.types[0] is float and abs(data) < 1e308
            else ANY.read(data, class_named)
        )


class Formatted(Shape):
    def __init__(self, name: str) -> None:
        self.format = FORMATS[name]
        self.expected = self.format.home[1]

    def check(self, value: Any, seen: set[int]) -> None:
        if format_of(type(value)) is not self.format:
            raise self.mismatch(value)

    def read(self, data: Any, class_named: ClassNamed) -> Any:
        is_number = type(data) in (int, float, JsonNumber) and "number" in self.format.json_types
        if type(data) is not str and not is_number:
            return self.checked(data)
        try:
            return self.format.parse(data)
        except Exception:
            raise Mismatch(
                f"not a valid {self.expected}; write it as {self.format.example}"
            ) from None


class OneOfValues(Shape):
    def __init__(self, values: list[Any]) -> None:
        self.values = values
        self.expected = "one of " + ", ".join(json.dumps(v, ensure_ascii=False) for v in values)

    def check(self, value: Any, seen: set[int]) -> None:
        if not any(value == v and (type(value) is bool) == (type(v) is bool) for v in self.values):
            raise WrongValue(self.values)

    def read(self, data: Any, class_named: ClassNamed) -> Any:
        return self.values[self.values.index(self.checked(data))]


class Union(Shape):
    def __init__(self, options: list[Shape]) -> None:
        self.options = options

    @property
    def expected(self) -> str:  # type: ignore[override]
        return " or ".join(option.expected for option in self.options)

    def check(self, value: Any, seen: set[int]) -> None:
        self._first(value, lambda option: option.check(value, seen))

    def read(self, data: Any, class_named: ClassNamed) -> Any:
        # JSON that already is one of the options is not turned into another.
        for option in self.options:
            if isinstance(option, Scalar) and issubclass(type(data), option.types[0]):
                if type(data) is not bool or option.types[0] is bool:
                    return option.read(data, class_named)
        return self._first(data, lambda option: option.read(data, class_named))

    def _first(self, value: Any, attempt: Callable[[Shape], Any]) -> Any:
        near_misses = []
        for option in self.options:
            try:
                return attempt(option)
            except Mismatch as mismatch:
                if mismatch.path or ", got " not in mismatch.problem:
                    near_misses.append(mismatch)
        raise _likeliest(near_misses) if near_misses else self.mismatch(value)


def _likeliest(misses: list[Mismatch]) -> Mismatch:
    best = max(misses, key=lambda miss: (len(miss.path), not isinstance(miss, WrongValue)))
    if not isinstance(best, WrongValue):
        return best
    alike = [miss for miss in misses if isinstance(miss, WrongValue) and miss.path == best.path]
    merged = WrongValue([value for miss in alike for value in miss.allowed])
    merged.path = best.path
    return merged


class Array(Shape):
    #: What each accepts, and what JSON is read into.
    TYPES: dict[str, tuple[Any, Any]] = {
        "list": (list, list),
        "tuple": (tuple, tuple),
        "set": (set, set),
        "frozenset": (frozenset, frozenset),
        "deque": (collections.deque, collections.deque),
        "anyset": (abc.Set, set),
        "sequence": (abc.Sequence, list),
        "collection": (abc.Collection, list),
    }

    def __init__(self, python: str, leading: list[Shape], rest: Shape | None) -> None:
        self.accepts, self.make = self.TYPES[python]
        self.expected = self.accepts.__name__
        self.leading = leading
        self.rest = rest

    def _shapes(self, items: Any) -> Iterable[tuple[int, Shape, Any]]:
        if self.rest is None and len(items) != len(self.leading):
            raise Mismatch(f"expected {len(self.leading)} items, found {len(items)}")
        for index, item in enumerate(items):
            yield (
                index,
                (self.leading[index] if index < len(self.leading) else self.rest or ANY),
                item,
            )

    def check(self, value: Any, seen: set[int]) -> None:
        if not isinstance(value, self.accepts):
            raise self.mismatch(value)
        if not self.leading and (
            self.rest is ANY
            or isinstance(self.rest, Scalar)
            and set(map(type, value)).issubset(self.rest.types)
        ):
            return
        for index, shape, item in self._shapes(value):
            inside(index, shape.check, item, seen)

    def read(self, data: Any, class_named: ClassNamed) -> Any:
        if type(data) is not list:
            return self.checked(data)
        items = [inside(i, shape.read, item, class_named) for i, shape, item in self._shapes(data)]
        try:
            return self.make(items)
        except TypeError:
            raise Mismatch("a set cannot hold lists or objects") from None


class Mapping(Shape):
    TYPES = {"dict": dict, "OrderedDict": collections.OrderedDict, "Counter": collections.Counter}
    expected = "dict"

    def __init__(self, python: str, keys: Shape, values: Shape) -> None:
        self.make = self.TYPES[python]
        self.keys = keys
        self.values = values

    def check(self, value: Any, seen: set[int]) -> None:
        if type(value) is not dict and not isinstance(value, abc.Mapping):
            raise self.mismatch(value)
        if self.keys is not ANY or self.values is not ANY:
            key = None
            try:
                for key, item in value.items():
                    self.keys.check(key, seen)
                    self.values.check(item, seen)
            except Mismatch as mismatch:
                mismatch.path.append(key)
                raise

    def read(self, data: Any, class_named: ClassNamed) -> Any:
        if type(data) is not dict:
            return self.checked(data)
        found = self.make()
        for key, item in data.items():
            typed_key = inside(key, self._read_key, key, class_named)
            found[typed_key] = inside(key, self.values.read, item, class_named)
        return found

    def _read_key(self, key: Any, class_named: ClassNamed) -> Any:
        try:
            return self.keys.read(key, class_named)
        except Mismatch as mismatch:
            try:  # JSON keys are always text, so 7 arrives as "7"
                return self.keys.read(json.loads(key), class_named)
            except (ValueError, TypeError):
                raise mismatch from None


def _measure(value: Any, bound: Any) -> Any:
    return Decimal(str(bound)) if isinstance(value, Decimal) else bound


LIMITS: dict[str, tuple[Callable[[Any, Any], Any], str]] = {
    **{
        keyword: (lambda value, bound, holds=holds: holds(value, _measure(value, bound)), text)
        for keyword, holds, text in (
            ("minimum", operator.ge, "at least {}"),
            ("maximum", operator.le, "at most {}"),
            ("exclusiveMinimum", operator.gt, "greater than {}"),
            ("exclusiveMaximum", operator.lt, "less than {}"),
        )
    },
    **dict.fromkeys(
        ("minLength", "minItems", "minProperties"),
        (lambda value, bound: len(value) >= bound, "at least {} long"),
    ),
    **dict.fromkeys(
        ("maxLength", "maxItems", "maxProperties"),
        (lambda value, bound: len(value) <= bound, "at most {} long"),
    ),
    "pattern": (lambda value, pattern: re.search(pattern, value), "a match for {}"),
}


class Limited(Shape):
    def __init__(self, inner: Shape, limits: dict[str, Any]) -> None:
        self.inner = inner
        self.limits = limits
        self.expected = inner.expected
        re.compile(limits.get("pattern", ""))

    def check(self, value: Any, seen: set[int]) -> None:
        self.inner.check(value, seen)
        for keyword, bound in self.limits.items():
            holds, text = LIMITS[keyword]
            try:
                fits = holds(value, bound)
            except TypeError:  # in JSON Schema, a limit says nothing about other types
                fits = True
            except ArithmeticError:  # Decimal("NaN")
                fits = False
            if not fits:
                raise Mismatch("must be " + text.format(bound))

    def read(self, data: Any, class_named: ClassNamed) -> Any:
        return self.checked(self.inner.read(data, class_named))


class Reference(Shape):
    """Filled in late, so that a type can contain itself."""

    target: Shape = ANY

    @property
    def expected(self) -> str:  # type: ignore[override]
        return self.target.expected

    def check(self, value: Any, seen: set[int]) -> None:
        self.target.check(value, seen)

    def read(self, data: Any, class_named: ClassNamed) -> Any:
        return self.target.read(data, class_named)
