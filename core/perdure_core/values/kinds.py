"""The standard library's values, as kinds. Their names and parts are a stored format."""

from __future__ import annotations

import collections
import datetime as dt
import gc
import itertools
import re
import types
from collections.abc import Callable, Iterable
from decimal import Decimal
from pathlib import Path, PurePosixPath
from typing import Any

from perdure_core.errors import UnstorableValue
from perdure_core.ir.allowlist import ON_THE_DISK, native
from perdure_core.values.graph import Codec, Kind, Reader, atom
from perdure_core.values.sets import OrderedFrozenSet, OrderedSet, in_order


class PathInFlow(PurePosixPath):
    """A `Path` while it is inside a flow, where it cannot touch the disk."""

    def __repr__(self) -> str:
        return f"PosixPath({self.as_posix()!r})"

    def __getattr__(self, name: str) -> Any:
        if name in ON_THE_DISK:
            raise AttributeError(f"Path.{name} uses the disk; move it into a @component")
        raise AttributeError(f"'PosixPath' object has no attribute {name!r}")

    @classmethod
    def __get_pydantic_core_schema__(cls, source: Any, handler: Any) -> Any:
        from pydantic_core import core_schema

        return core_schema.no_info_after_validator_function(
            cls,
            handler.generate_schema(PurePosixPath),
            serialization=core_schema.to_string_ser_schema(),
        )


def pairs(mapping: Any, codec: Codec | None = None) -> Iterable[Any]:
    return itertools.chain.from_iterable(mapping.items())


def fill_mapping(reader: Reader, mapping: Any, parts: list[Any]) -> None:
    for key, value in zip(parts[::2], parts[1::2]):
        mapping[reader.finished(key)] = reader.made(value)


def _fill_sequence(reader: Reader, sequence: Any, parts: list[Any]) -> None:
    sequence.extend(map(reader.made, parts))


def _mapping(name: str, cls: Callable[[], Any]) -> Kind:
    return Kind(name, pairs, lambda reader, parts: cls(), fill_mapping)


def _fill_defaultdict(reader: Reader, mapping: Any, parts: list[Any]) -> None:
    mapping.default_factory = reader.made(parts[0])
    fill_mapping(reader, mapping, parts[1:])


def _make_frozenset(reader: Reader, parts: list[Any]) -> Any:
    return (OrderedFrozenSet if reader.codec.in_flow else frozenset)(map(reader.finished, parts))


def _split_zone(zone: Any) -> tuple[str]:
    if zone.key is None:
        raise UnstorableValue("a ZoneInfo read from a file has no name; use ZoneInfo(name)")
    return (zone.key,)


def _split_offset(zone: Any) -> tuple[Any, ...]:
    is_own = isinstance(zone, dt.timezone)
    return tuple(zone.__getinitargs__()) if is_own else (zone.utcoffset(None),)


def _clock(value: dt.datetime | dt.time) -> tuple[Any, ...]:
    return value.replace(tzinfo=None).isoformat(), value.tzinfo, value.fold


def _from_clock(cls: Any) -> Callable[..., Any]:
    return lambda text, zone, fold: cls.fromisoformat(text).replace(tzinfo=zone, fold=fold)


def _text(name: str, maker: str) -> Kind:
    return atom(name, lambda value: (str(value),), lambda text: native(maker)(text))


def _view(name: str) -> Kind:
    return Kind(
        name,
        lambda view, codec: gc.get_referents(view)[:1],  # the only way from a view to its dict
        lambda reader, parts: getattr(reader.made(parts[0]), name)(),
        has_identity=False,
    )


LIST = Kind("list", lambda value, codec: value, lambda reader, parts: [], _fill_sequence)
DICT = _mapping("dict", dict)
TUPLE = Kind(
    "tuple",
    lambda value, codec: value,
    lambda reader, parts: tuple(map(reader.made, parts)),
    has_identity=False,
)
SET = Kind(
    "set",
    lambda value, codec: in_order(set.__iter__(value)),
    lambda reader, parts: OrderedSet() if reader.codec.in_flow else set(),
    lambda reader, value, parts: value.update(map(reader.finished, parts)),
)
_FROZENSET = Kind(
    "frozenset", lambda value, codec: in_order(value), _make_frozenset, has_identity=False
)
_PATH = Kind(
    "path",
    lambda value, codec: (value.as_posix(),),
    lambda reader, parts: (PathInFlow if reader.codec.in_flow else Path)(reader.made(parts[0])),
    has_identity=False,
)
_OFFSET = atom("timezone", _split_offset, dt.timezone)

BY_TYPE: dict[type, Kind] = {
    list: LIST,
    dict: DICT,
    tuple: TUPLE,
    set: SET,
    OrderedSet: SET,
    frozenset: _FROZENSET,
    OrderedFrozenSet: _FROZENSET,
    int: atom("int", lambda value: (hex(value),), lambda text: int(text, 16)),
    complex: atom("complex", lambda value: (value.real, value.imag), complex),
    Decimal: _text("decimal", "decimal.Decimal"),
    bytearray: Kind(
        "bytearray", lambda value, codec: (bytes(value),), lambda reader, parts: bytearray(parts[0])
    ),
    range: atom("range", lambda value: (value.start, value.stop, value.step), range),
    slice: atom("slice", lambda value: (value.start, value.stop, value.step), slice),
    types.EllipsisType: atom("ellipsis", lambda value: (), lambda: ...),
    dt.date: atom("date", lambda value: (value.toordinal(),), dt.date.fromordinal),
    dt.datetime: atom("datetime", _clock, _from_clock(dt.datetime)),
    dt.time: atom("time", _clock, _from_clock(dt.time)),
    dt.timedelta: atom("timedelta", lambda v: (v.days, v.seconds, v.microseconds), dt.timedelta),
    dt.timezone: _OFFSET,
    collections.OrderedDict: _mapping("ordereddict", collections.OrderedDict),
    collections.Counter: _mapping("counter", collections.Counter),
    collections.defaultdict: Kind(
        "defaultdict",
        lambda value, codec: (value.default_factory, *pairs(value)),
        lambda reader, parts: collections.defaultdict(),
        _fill_defaultdict,
    ),
    collections.deque: Kind(
        "deque",
        lambda value, codec: (value.maxlen, *value),
        lambda reader, parts: collections.deque(maxlen=parts[0]),
        lambda reader, value, parts: _fill_sequence(reader, value, parts[1:]),
    ),
    types.SimpleNamespace: Kind(
        "namespace",
        lambda value, codec: pairs(vars(value)),
        lambda reader, parts: types.SimpleNamespace(),
        lambda reader, value, parts: fill_mapping(reader, vars(value), parts),
    ),
    type({}.keys()): _view("keys"),
    type({}.values()): _view("values"),
    type({}.items()): _view("items"),
    re.Pattern: atom("regex", lambda value: (value.pattern, value.flags), re.compile),
    PurePosixPath: _text("purepath", "pathlib.PurePosixPath"),
    PathInFlow: _PATH,
    type(Path()): _PATH,
}

_ADDRESS = _text("address", "ipaddress.ip_address")
_NETWORK = _text("network", "ipaddress.ip_network")

#: Classes from modules that are costly to import, by top-level package and name.
BY_NAME: dict[tuple[str, str], Kind] = {
    ("uuid", "UUID"): atom("uuid", lambda v: (v.bytes,), lambda b: native("uuid.UUID")(bytes=b)),
    ("zoneinfo", "ZoneInfo"): atom("zone", _split_zone, lambda k: native("zoneinfo.ZoneInfo")(k)),
    ("fractions", "Fraction"): atom(
        "fraction",
        lambda v: v.as_integer_ratio(),
        lambda *ratio: native("fractions.Fraction")(*ratio),
    ),
    ("ipaddress", "IPv4Address"): _ADDRESS,
    ("ipaddress", "IPv6Address"): _ADDRESS,
    ("ipaddress", "IPv4Network"): _NETWORK,
    ("ipaddress", "IPv6Network"): _NETWORK,
    ("pydantic_core", "TzInfo"): _OFFSET,
    ("pydantic", "AnyUrl"): _text("url", "pydantic.AnyUrl"),
    ("pydantic", "HttpUrl"): _text("httpurl", "pydantic.HttpUrl"),
    ("pydantic", "AnyHttpUrl"): _text("anyhttpurl", "pydantic.AnyHttpUrl"),
    ("pydantic", "SecretStr"): atom(
        "secret", lambda v: (v.get_secret_value(),), lambda text: native("pydantic.SecretStr")(text)
    ),
}
