"""The shapes with named fields: a dict of them, and an instance of a class."""

from __future__ import annotations

import dataclasses
import difflib
import enum
from typing import Any

from perdure_core.contracts.shapes import (
    ANY,
    ClassNamed,
    Mismatch,
    OneOfValues,
    Schema,
    Shape,
    inside,
)
from perdure_core.errors import describe
from perdure_core.values.as_json import as_json


class Record(Shape):
    """A dict with named keys: a `TypedDict`, or a call's arguments."""

    expected = "an object"

    def __init__(self, fields: dict[str, Shape], schema: Schema) -> None:
        self.fields = fields
        self.required = frozenset(schema.get("required", ()))
        self.closed = schema.get("additionalProperties") is False
        #: These say which option of a union was meant, so they are judged first.
        self.tags = [name for name, shape in fields.items() if isinstance(shape, OneOfValues)]
        self.aliases = {
            field["x-alias"]: name
            for name, field in schema["properties"].items()
            if isinstance(field, dict) and "x-alias" in field
        }

    def _check_keys(self, value: Any) -> None:
        if not isinstance(value, dict):
            raise self.mismatch(value)
        for key in value if self.closed else ():
            if key not in self.fields:
                close = difflib.get_close_matches(str(key), self.fields, 1)
                known = ", ".join(self.fields) or "none"
                hint = f"did you mean {close[0]!r}?" if close else f"the fields are: {known}"
                raise Mismatch(f"unknown field; {hint}", key)
        if not self.required <= value.keys():
            name = min(self.required - value.keys())
            raise Mismatch(f"this field is required ({self.fields.get(name, ANY).expected})", name)

    def check(self, value: Any, seen: set[int]) -> None:
        if type(value) is not dict or value.keys() != self.required:
            self._check_keys(value)
        name = None
        try:
            for name, item in value.items():
                self.fields.get(name, ANY).check(item, seen)
        except Mismatch as mismatch:
            mismatch.path.append(name)
            raise

    def read(self, data: Any, class_named: ClassNamed) -> Any:
        if isinstance(data, dict):
            data = {self.aliases.get(key, key): item for key, item in data.items()}
            for name in filter(data.__contains__, self.tags):
                inside(name, self.fields[name].checked, data[name])
        self._check_keys(data)
        return {
            name: inside(name, self.fields.get(name, ANY).read, item, class_named)
            for name, item in data.items()
        }


class Instance(Shape):
    """An instance of a class, known by name so that the Plan's copy and the user's both fit."""

    def __init__(self, name: str, family: str, content: Shape, values_fit: bool) -> None:
        self.name = name
        self.expected = name.rpartition(".")[2].partition(":")[0]
        self.family = family
        self.content = content
        #: A model with `use_enum_values` holds a member's value in place of the member.
        self.values_fit = values_fit and family == "enum"
        self._fits: dict[type, bool] = {}

    def _is_instance(self, value: Any) -> bool:
        cls = type(value)
        if cls not in self._fits:
            self._fits[cls] = any(base.__name__ == self.expected for base in cls.__mro__)
        return self._fits[cls]

    def check(self, value: Any, seen: set[int]) -> None:
        if not self._is_instance(value):
            if self.values_fit:
                return self.content.check(value, seen)
            raise self.mismatch(value)
        if self.family == "root":
            self.content.check(value.root, seen)
        elif isinstance(self.content, Record) and id(value) not in seen:
            seen.add(id(value))
            try:
                for name, shape in self.content.fields.items():
                    if (item := getattr(value, name, ...)) is not ...:
                        inside(name, shape.check, item, seen)
                    elif name in self.content.required:
                        raise Mismatch("this field is missing", name)
            except Mismatch:
                seen.discard(id(value))
                raise

    def read(self, data: Any, class_named: ClassNamed) -> Any:
        if self._is_instance(data):
            return self.checked(data)
        if isinstance(self.content, Record) and not isinstance(data, dict):
            raise self.mismatch(data)
        if self.family in ("object", "exception"):
            raise Mismatch(f"a {self.expected} cannot be given as JSON; use a dataclass or a model")
        content, cls = self.content.read(data, class_named), class_named(self.name)
        try:
            return self._construct(cls, content)
        except Mismatch:
            raise
        except Exception as error:
            if type(error).__name__ == "ValidationError" and hasattr(error, "errors"):
                first = error.errors()[0]
                raise Mismatch(first["msg"], *reversed(first["loc"])) from None
            raise Mismatch(f"{self.expected} refused it: {describe(error)}") from None

    def _construct(self, cls: Any, content: Any) -> Any:
        if issubclass(cls, enum.Enum):
            try:
                return cls(next((m for m in cls if as_json(m.value) == content), content))
            except (ValueError, TypeError):
                raise Mismatch(f"not a value of {self.expected}") from None
        if "__outline__" in vars(cls):
            raise Mismatch(
                f"the Plan holds {self.expected} as data and cannot build one from JSON; "
                "give the source file, or pass an instance"
            )
        if self.family in ("model", "root"):
            return cls.model_validate(content, by_name=True)
        if self.family == "dataclass":
            derived = {field.name for field in dataclasses.fields(cls) if not field.init}
            content = {name: item for name, item in content.items() if name not in derived}
        return cls(**content)
