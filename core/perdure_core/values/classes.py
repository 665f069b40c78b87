"""Classes as data: their family, their fields, and stand-ins for those that are not at hand."""

from __future__ import annotations

import dataclasses
import enum
import sys
import types
from collections import namedtuple
from collections.abc import Callable
from typing import Any, NamedTuple, NoReturn

from perdure_core.ir.allowlist import name_of_native, native

#: Where an exception's stand-in keeps the text that its real `__str__` gave.
EXCEPTION_TEXT = "__perdure_text__"

_BEHAVIOUR = ("__bool__", "__len__", "__iter__", "__getitem__", "__contains__", "__str__")
_NO_BASES = ("builtins.object", "builtins.tuple", "typing.Generic", "typing.Protocol", "abc.ABC")


class Outline(NamedTuple):
    """What a stand-in needs. `absent` names behaviour that only the real class has."""

    name: str
    family: str
    bases: tuple[type, ...]
    fields: tuple[str, ...]
    values: tuple[Any, ...]
    absent: tuple[str, ...]


def is_model(cls: type) -> bool:
    # No model can exist before pydantic is imported, and importing it is slow.
    main = sys.modules.get("pydantic.main")
    return main is not None and issubclass(cls, main.BaseModel)


def unparametrized(cls: type) -> type:
    """`Page` for pydantic's `Page[Item]`."""
    return getattr(cls, "__pydantic_generic_metadata__", {}).get("origin") or cls


def family_of(cls: type) -> str:
    if issubclass(cls, BaseException):
        return "exception"
    if issubclass(cls, enum.Enum):
        return "enum"
    if issubclass(cls, tuple) and hasattr(cls, "_fields"):
        return "tuple"
    if is_model(cls):
        return "model"
    return "dataclass" if dataclasses.is_dataclass(cls) else "object"


def fields_of(cls: Any) -> tuple[str, ...]:
    match family_of(cls):
        case "enum":
            return tuple(cls.__members__)
        case "tuple":
            return tuple(cls._fields)
        case "model":
            return tuple(cls.model_fields)
        case "dataclass":
            return tuple(field.name for field in dataclasses.fields(cls))
    return ()


def outline_of(cls: Any) -> Outline:
    if (known := vars(cls).get("__outline__")) is not None:
        return known  # type: ignore[no-any-return]
    family, fields = family_of(cls), fields_of(cls)
    behaviour = _BEHAVIOUR[:-1] if family in ("exception", "enum") else _BEHAVIOUR
    slots = (types.MemberDescriptorType, types.GetSetDescriptorType)
    absent = [
        name
        for name, member in vars(cls).items()
        if (name in behaviour or not name.startswith(("_", "model_config")))
        and name not in fields
        and not isinstance(member, slots)
    ]
    bases = [unparametrized(base) for base in cls.__bases__]
    return Outline(
        cls.__name__,
        family,
        () if family == "tuple" else tuple(b for b in bases if name_of_native(b) not in _NO_BASES),
        fields,
        tuple(member.value for member in cls.__members__.values()) if family == "enum" else (),
        tuple(sorted(absent)),
    )


class Absent:
    """Stands where a member would be, so that nothing inherited answers in its place."""

    def __init__(self, what: str, refuse: Callable[[str], NoReturn]) -> None:
        self.what = what
        self.refuse = refuse

    def __get__(self, instance: Any, owner: Any = None) -> Any:
        if instance is None:
            return self
        self.refuse(
            f"{self.what} is not part of the Plan, which holds this class as data; use it in a step"
        )

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return self.__get__(self)


def _exception_text(self: BaseException) -> str:
    return str(vars(self).get(EXCEPTION_TEXT) or BaseException.__str__(self))


def plain_repr(self: object) -> str:
    """The default `repr`, without the address."""
    return f"<{type(self).__name__} object>"


def stand_in(outline: Outline, refuse: Callable[[str], NoReturn]) -> type:
    """A class with the outline's data and ancestry, and none of its code."""
    name, family, bases, fields = outline[:4]
    cls: Any
    if family == "tuple":
        make_record: Any = namedtuple
        cls = make_record(name, fields, rename=True)
    elif family == "enum":

        def add_members(body: dict[str, Any]) -> None:
            for member, value in zip(fields, outline.values):
                body[member] = value

        cls = types.new_class(name, bases, {}, add_members)
    elif family == "model":
        body = {
            "__annotations__": dict.fromkeys(fields, Any),
            "__module__": __name__,
            "model_config": {"protected_namespaces": ()},
        }
        cls = types.new_class(
            name, bases or (native("pydantic.BaseModel"),), {}, lambda ns: ns.update(body)
        )
    elif family == "dataclass":
        frozen = any(getattr(getattr(b, "__dataclass_params__", 0), "frozen", 0) for b in bases)
        cls = dataclasses.make_dataclass(
            name, fields, bases=bases, init=False, frozen=frozen, unsafe_hash=True
        )
    else:
        members = (
            {"__str__": _exception_text} if family == "exception" else {"__repr__": plain_repr}
        )
        cls = types.new_class(name, bases, {}, lambda body: body.update(members))
    for member in outline.absent:
        type.__setattr__(cls, member, Absent(f"{name}.{member}", refuse))
    cls.__outline__ = outline
    return cls  # type: ignore[no-any-return]
