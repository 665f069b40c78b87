"""Values to JSON for people and other languages, and JSON text to values."""

from __future__ import annotations

import base64
import enum
import hashlib
import json
import math
import re
from collections import deque
from collections.abc import Collection, Mapping
from datetime import date, time, timedelta
from typing import Any

import msgspec

from perdure_core.errors import UsageError
from perdure_core.values.classes import family_of, fields_of, unparametrized
from perdure_core.values.instances import attributes_of
from perdure_core.values.sets import in_order

_MAX_DEPTH = 200


def as_json(value: Any, exact: bool = False, parents: tuple[int, ...] = ()) -> Any:
    """What `json.dumps` can print. A contract reads it back; without one, types are lost.

    `exact` is for comparing: it shows secrets, and the names of classes.
    """
    if isinstance(value, enum.Enum):
        if exact and not isinstance(value, str | int):
            return f"{type(value).__name__}.{value.name}"
        return as_json(value.value, exact, parents)
    if value is None or isinstance(value, bool | str):
        return value
    if isinstance(value, int):
        return value if value.bit_length() < 14000 else hex(value)
    if isinstance(value, float):
        return value if math.isfinite(value) else json.dumps(value)
    if isinstance(value, date | time):
        return value.isoformat()
    if isinstance(value, timedelta):
        return msgspec.to_builtins(value)
    if isinstance(value, bytes | bytearray):
        return base64.b64encode(value).decode()
    if isinstance(value, re.Pattern):
        return as_json(value.pattern)
    if exact and hasattr(value, "get_secret_value"):
        return as_json(value.get_secret_value())
    if id(value) in parents or len(parents) > _MAX_DEPTH:
        return "..."
    parents = (*parents, id(value))
    family, class_name = family_of(type(value)), unparametrized(type(value)).__name__
    if family == "exception":
        return {"type": type(value).__name__, "message": str(value)}
    if getattr(type(value), "__pydantic_root_model__", False):
        return as_json(value.root, exact, parents)
    if family in ("dataclass", "model", "tuple"):
        fields = {name: getattr(value, name, None) for name in fields_of(type(value))}
        value = fields | (getattr(value, "__pydantic_extra__", None) or {})
        value |= {"": class_name} if exact else {}
    if isinstance(value, Mapping):
        return {
            _key(as_json(k, exact, parents)): as_json(v, exact, parents) for k, v in value.items()
        }
    if isinstance(value, set | frozenset):
        value = in_order(value)
    if isinstance(value, list | tuple | deque) or _is_view(value):
        return [as_json(item, exact, parents) for item in value]
    if isinstance(value, type) or callable(value):
        return f"<{getattr(value, '__name__', type(value).__name__)}>"
    if type(value).__module__.startswith("perdure_runtime") or hasattr(value, "__next__"):
        return f"<{type(value).__name__}>"
    cls: Any = type(value)
    if cls.__module__.startswith("perdure_plan") or cls.__str__ is object.__str__:
        if attributes := attributes_of(value):
            return as_json(attributes, exact, parents)
    return str(value)


def fingerprint(value: Any) -> bytes:
    """Equal for values that say the same, whatever the order of their keys."""
    return hashlib.sha256(json.dumps(as_json(value, exact=True), sort_keys=True).encode()).digest()


def _is_view(value: Any) -> bool:
    return isinstance(value, Collection) and type(value).__name__.startswith("dict_")


def _key(key: Any) -> str:
    return key if isinstance(key, str) else json.dumps(key)


class JsonNumber(float):
    """A JSON number that remembers its digits, in case the contract wants a `Decimal`."""

    digits: str

    def __new__(cls, digits: str) -> JsonNumber:
        number = super().__new__(cls, digits)
        number.digits = digits
        return number


def parse_json(text: str | bytes, what: str, *, keep_digits: bool = False) -> Any:
    def unique(entries: list[tuple[str, Any]]) -> dict[str, Any]:
        found: dict[str, Any] = {}
        for key, value in entries:
            if key in found:
                raise UsageError(f"{what} has the key {key!r} twice; keep one")
            found[key] = value
        return found

    try:
        return json.loads(
            text, object_pairs_hook=unique, parse_float=JsonNumber if keep_digits else None
        )
    except json.JSONDecodeError as error:
        raise UsageError(
            f"{what} is not valid JSON: {error.msg} at line {error.lineno}, column {error.colno}"
        ) from None
    except UnicodeDecodeError as error:
        raise UsageError(f"{what} is not UTF-8 (at byte {error.start}); save it as UTF-8") from None
    except RecursionError:
        raise UsageError(f"{what} is nested too deeply; flatten it") from None
    except ValueError as error:
        raise UsageError(f"{what} cannot be read: {error}") from None
