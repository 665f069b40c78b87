"""A contract at one boundary, and how a call's arguments meet it."""

from __future__ import annotations

import functools
from typing import Any

from perdure_core.contracts import shapes
from perdure_core.contracts.formats import FORMATS
from perdure_core.contracts.plain_json import PlainJson, is_plain_json
from perdure_core.contracts.records import Instance, Record
from perdure_core.contracts.shapes import ANY, ClassNamed, Mismatch, Schema, Shape
from perdure_core.errors import ContractError, PlanError, describe


class Contract:
    def __init__(self, schema: Schema, boundary: str, namespace: str = "") -> None:
        self.schema = schema
        self.boundary = boundary
        #: The module whose classes the schema names, or "" for the Plan's own.
        self.namespace = namespace
        self._references: dict[tuple[str, bool], Shape] = {}

    @functools.cached_property
    def _shape(self) -> Shape:
        try:
            return self._build(self.schema, in_model=False)
        except Exception as error:
            raise PlanError(
                f"the contract of {self.boundary} is malformed: {describe(error)}"
            ) from None

    def prepare(self) -> Shape:
        """Raise `PlanError` now, not in the middle of a Run, if the schema cannot be used."""
        return self._shape

    def check(self, value: Any) -> None:
        try:
            self._shape.check(value, set())
        except (Mismatch, RecursionError) as mismatch:
            raise self._error(mismatch) from None

    def check_property(self, name: str, value: Any) -> None:
        """Check one argument, when the others are not known."""
        fields = self._shape.fields if isinstance(self._shape, Record) else {}
        try:
            fields.get(name, ANY).check(value, set())
        except (Mismatch, RecursionError) as mismatch:
            raise self._error(mismatch) from None

    def read(self, data: Any, class_named: ClassNamed) -> Any:
        """Turn JSON into the contract's types. Parts that already have them pass unchanged."""
        try:
            return self._shape.read(data, class_named)
        except (Mismatch, RecursionError) as mismatch:
            raise self._error(mismatch) from None

    def _error(self, mismatch: Exception) -> ContractError:
        if not isinstance(mismatch, Mismatch):
            return ContractError(self.boundary, "", "the value is nested too deeply; flatten it")
        parts = (
            str(part).replace("~", "~0").replace("/", "~1") for part in reversed(mismatch.path)
        )
        return ContractError(self.boundary, "".join(f"/{part}" for part in parts), mismatch.problem)

    def _build(self, schema: Any, in_model: bool) -> Shape:
        if not isinstance(schema, dict):
            return ANY
        if is_plain_json(schema):
            return PlainJson(schema, self.schema)
        shape = self._unlimited(schema, in_model)
        limits = {keyword: schema[keyword] for keyword in shapes.LIMITS if keyword in schema}
        # A model's limits held when it was made; its validators may have moved the value since.
        return shapes.Limited(shape, limits) if limits and not in_model else shape

    def _unlimited(self, schema: Schema, in_model: bool) -> Shape:
        def build(inner: Any) -> Shape:
            return self._build(inner, in_model)

        json_type = schema.get("type")
        if "$ref" in schema:
            return self._reference(schema["$ref"].removeprefix("#/$defs/"), in_model)
        if "x-class" in schema:
            family = schema["x-family"]
            content = {key: value for key, value in schema.items() if key != "x-class"}
            inner = self._build(content, family in ("model", "root"))
            return Instance(schema["x-class"], family, inner, in_model)
        if "anyOf" in schema:
            return shapes.Union([build(option) for option in schema["anyOf"]])
        if "allOf" in schema:
            (only,) = schema["allOf"]
            return build(only)
        if "enum" in schema:
            return shapes.OneOfValues(schema["enum"])
        if schema.get("format") in FORMATS:
            return shapes.Formatted(schema["format"])
        if json_type == "array":
            rest = None if schema.get("items") is False else build(schema.get("items"))
            leading = [build(item) for item in schema.get("prefixItems", ())]
            return shapes.Array(schema.get("x-python", "list"), leading, rest)
        if json_type == "object" and "properties" in schema:
            return Record({n: build(s) for n, s in schema["properties"].items()}, schema)
        if json_type == "object":
            keys, values = build(schema.get("x-keys")), build(schema.get("additionalProperties"))
            return shapes.Mapping(schema.get("x-python", "dict"), keys, values)
        return ANY if json_type is None else shapes.Scalar(json_type)

    def _reference(self, name: str, in_model: bool) -> Shape:
        key = name, in_model
        if key not in self._references:
            late = self._references[key] = shapes.Reference()
            late.target = self._references[key] = self._build(self.schema["$defs"][name], in_model)
        return self._references[key]


class Parameters:
    """Arguments cross a boundary as one dict, keyed by parameter name."""

    def __init__(self, owner: str, params: list[dict[str, Any]]) -> None:
        def named(*kinds: str) -> list[str]:
            return [param["name"] for param in params if param["kind"] in kinds]

        self._owner = owner
        self._positional = named("positional", "either")
        self._by_keyword = frozenset(named("either", "keyword"))
        self._star = next(iter(named("star")), None)
        self._double_star = next(iter(named("double_star")), None)

    def bind(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> dict[str, Any]:
        bound = dict(zip(self._positional, args))
        if len(args) > len(bound):
            if self._star is None:
                raise TypeError(
                    f"{self._owner}() takes {len(bound)} positional arguments "
                    f"but {len(args)} were given"
                )
            bound[self._star] = list(args[len(bound) :])
        for name, value in kwargs.items():
            if name in self._by_keyword:
                if name in bound:
                    raise TypeError(f"{self._owner}() got multiple values for argument {name!r}")
                bound[name] = value
            elif self._double_star is None:
                raise TypeError(f"{self._owner}() got an unexpected keyword argument {name!r}")
            else:
                bound.setdefault(self._double_star, {})[name] = value
        return bound

    def unbind(self, bound: dict[str, Any]) -> tuple[list[Any], dict[str, Any]]:
        """Positional where possible, so that a reconcile or an undo may rename its parameters."""
        args, kwargs = [], dict(bound)
        for name in self._positional:
            if name not in kwargs:
                break
            args.append(kwargs.pop(name))
        if self._star:
            args += kwargs.pop(self._star, ())
        if self._double_star:
            kwargs |= kwargs.pop(self._double_star, {})
        return args, kwargs
