"""Instances of classes, as kinds. They are rebuilt without a constructor or a validator."""

from __future__ import annotations

import copyreg
import dataclasses
import enum
from collections.abc import Iterator
from decimal import Decimal
from typing import Any

from perdure_core.errors import UnstorableValue
from perdure_core.values.classes import EXCEPTION_TEXT, family_of, fields_of
from perdure_core.values.graph import Kind, Reader
from perdure_core.values.kinds import pairs

#: Set on an exception that a flow raised on purpose: the place where it did.
RAISED_AT = "__perdure_place__"

_HEAP_TYPE, _IMMUTABLE_TYPE = 1 << 9, 1 << 8
_NATIVE_BASES = (str, int, float, bytes, Decimal, tuple, list, dict)
_NATIVE_FIELDS = {
    OSError: ("errno", "strerror", "filename", "filename2"),
    UnicodeError: ("encoding", "object", "start", "end", "reason"),
    StopIteration: ("value",),
    SystemExit: ("code",),
}


def native_base(cls: type) -> type:
    """The first ancestor that is written in C."""
    return next(
        c for c in cls.__mro__ if c.__flags__ & (_HEAP_TYPE | _IMMUTABLE_TYPE) != _HEAP_TYPE
    )


def attributes_of(value: Any) -> dict[str, Any]:
    found = dict(getattr(value, "__dict__", ()))
    found.pop("__orig_class__", None)
    for slot in copyreg._slotnames(type(value)):  # type: ignore[attr-defined]
        if hasattr(value, slot):
            found[slot] = getattr(value, slot)
    return found


def read_attributes(reader: Reader, parts: list[Any]) -> dict[str, Any]:
    return dict(zip(map(reader.made, parts[::2]), map(reader.made, parts[1::2])))


def set_attributes(value: Any, attributes: dict[str, Any]) -> None:
    slots = copyreg._slotnames(type(value))  # type: ignore[attr-defined]
    for name, item in attributes.items():
        if name in slots:
            object.__setattr__(value, name, item)
        elif hasattr(value, "__dict__"):
            vars(value)[name] = item


def _missing_field(cls: type, name: str) -> UnstorableValue:
    return UnstorableValue(
        f"a stored {cls.__name__} has no {name!r}, which the class now requires; "
        "give the field a default"
    )


def _split_object(value: Any, codec: Any) -> tuple[Any, ...]:
    base: Any = native_base(type(value))
    payload = None if base is object else str.__str__(value) if base is str else base(value)
    return type(value), payload, *pairs(attributes_of(value))


def _make_object(reader: Reader, parts: list[Any]) -> Any:
    cls = reader.made(parts[0])
    base: Any = native_base(cls)
    if base in (object, list, dict):
        return base.__new__(cls)
    return base.__new__(cls, reader.finished(parts[1]))


def _fill_object(reader: Reader, value: Any, parts: list[Any]) -> None:
    if isinstance(value, list):
        list.extend(value, reader.finished(parts[1]))
    elif isinstance(value, dict):
        dict.update(value, reader.finished(parts[1]))
    attributes = read_attributes(reader, parts[2:])
    for field in dataclasses.fields(value) if dataclasses.is_dataclass(value) else ():
        if field.name in attributes or not field.init:
            continue
        if field.default is not dataclasses.MISSING:
            attributes[field.name] = field.default
        elif field.default_factory is not dataclasses.MISSING:
            attributes[field.name] = field.default_factory()
        else:
            raise _missing_field(type(value), field.name)
    set_attributes(value, attributes)


def _split_model(value: Any, codec: Any) -> tuple[Any, ...]:
    unset = [name for name in type(value).model_fields if name not in value.model_fields_set]
    extra = getattr(value, "__pydantic_extra__", None)
    private = getattr(value, "__pydantic_private__", None)
    return type(value), " ".join(unset), extra, private, *pairs(vars(value))


def _fill_model(reader: Reader, value: Any, parts: list[Any]) -> None:
    cls, stored = type(value), read_attributes(reader, parts[4:])
    given = set(stored).intersection(cls.model_fields).difference(reader.made(parts[1]).split())
    state = {}
    for name, field in cls.model_fields.items():
        if name in stored:
            state[name] = stored[name]
        elif field.is_required():
            raise _missing_field(cls, name)
        else:
            state[name] = field.get_default(call_default_factory=True, validated_data=state)
    extra = reader.finished(parts[2])
    object.__setattr__(value, "__dict__", state)
    object.__setattr__(value, "__pydantic_fields_set__", given.union(extra or ()))
    object.__setattr__(value, "__pydantic_extra__", extra)
    object.__setattr__(value, "__pydantic_private__", reader.made(parts[3]))


def _make_tuple(reader: Reader, parts: list[Any]) -> Any:
    cls = reader.made(parts[0])
    stored = cls._field_defaults | read_attributes(reader, parts[1:])
    for name in cls._fields:
        if name not in stored:
            raise _missing_field(cls, name)
    return tuple.__new__(cls, [stored[name] for name in cls._fields])


def _make_member(reader: Reader, parts: list[Any]) -> Any:
    cls, key = map(reader.made, parts)
    if isinstance(key, int):
        return cls(key)
    if key not in cls.__members__:
        raise UnstorableValue(f"the enum {cls.__name__} has no member {key} here")
    return cls[key]


def _split_exception(error: Any, codec: Any) -> Iterator[Any]:
    """An error from a step often drags a connection along, so that part is left behind."""
    attributes = attributes_of(error)
    for base, names in _NATIVE_FIELDS.items():
        if isinstance(error, base):
            attributes |= {n: v for n in names if (v := getattr(error, n, None)) is not None}
    args = error.args
    if not codec.keeps_every_identity:
        attributes.pop(RAISED_AT, None)
        args = tuple(arg if codec.can_store(arg) else str(arg) for arg in args)
        attributes = {name: item for name, item in attributes.items() if codec.can_store(item)}
        if codec.is_data(type(error)):
            attributes[EXCEPTION_TEXT] = str(error)
    grouped = isinstance(error, BaseExceptionGroup)
    yield from (type(error), (error.message, error.exceptions) if grouped else None, args)
    yield from (error.__cause__, error.__context__, error.__suppress_context__)
    yield from pairs(attributes)


def _make_exception(reader: Reader, parts: list[Any]) -> Any:
    cls = reader.made(parts[0])
    base: Any = native_base(cls)
    if issubclass(cls, BaseExceptionGroup):
        return BaseExceptionGroup.__new__(cls, *reader.made(parts[1]))
    try:
        return base.__new__(cls)
    except TypeError:  # the first native ancestor does not fix the layout
        return cls.__new__(cls)


def _fill_exception(reader: Reader, error: Any, parts: list[Any]) -> None:
    for name, part in zip(("args", "__cause__", "__context__", "__suppress_context__"), parts[2:]):
        getattr(BaseException, name).__set__(error, reader.made(part))
    attributes = read_attributes(reader, parts[6:])
    if "__outline__" not in vars(type(error)):
        attributes.pop(EXCEPTION_TEXT, None)
    for base, names in _NATIVE_FIELDS.items():
        for name in names if isinstance(error, base) else ():
            if name in attributes:
                object.__setattr__(error, name, attributes.pop(name))
    set_attributes(error, attributes)


def _split_validation(error: Any, codec: Any) -> tuple[Any, ...]:
    details = [
        (
            item["type"],
            item["msg"],
            item["loc"],
            item["input"] if codec.can_store(item["input"]) else None,
        )
        for item in error.errors()
    ]
    return error.title, details, vars(error).get(RAISED_AT) if codec.keeps_every_identity else None


def _make_validation(reader: Reader, parts: list[Any]) -> Any:
    from pydantic_core import PydanticCustomError, ValidationError

    details: Any = [
        {"type": PydanticCustomError(kind, message), "loc": place, "input": given}
        for kind, message, place, given in reader.finished(parts[1])
    ]
    error = ValidationError.from_exception_data(reader.made(parts[0]), details)
    if parts[2] is not None:
        vars(error)[RAISED_AT] = parts[2]
    return error


OBJECT = Kind("object", _split_object, _make_object, _fill_object)
#: pydantic's error is written in Rust, and can only be made whole.
VALIDATION_ERROR = Kind("invalid", _split_validation, _make_validation)
BY_FAMILY = {
    "object": OBJECT,
    "dataclass": OBJECT,
    "model": Kind(
        "model",
        _split_model,
        lambda reader, parts: object.__new__(reader.made(parts[0])),
        _fill_model,
    ),
    "tuple": Kind(
        "record",
        lambda value, codec: (type(value), *pairs(dict(zip(fields_of(type(value)), value)))),
        _make_tuple,
        has_identity=False,
    ),
    "enum": Kind(
        "member",
        lambda v, codec: (type(v), v._value_ if isinstance(v, enum.Flag) else v._name_),
        _make_member,
    ),
    "exception": Kind("exception", _split_exception, _make_exception, _fill_exception),
}


def kind_for_instances(cls: type) -> Kind | None:
    """None for a class whose instances have state that Python cannot see."""
    if cls.__name__ == "ValidationError" and cls.__module__.startswith("pydantic_core"):
        return VALIDATION_ERROR
    family = family_of(cls)
    if family in ("object", "dataclass") and native_base(cls) not in (object, *_NATIVE_BASES):
        return None
    return BY_FAMILY[family]
