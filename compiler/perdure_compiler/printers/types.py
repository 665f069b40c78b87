"""Schemas back to types. A type is used only if it gives exactly that schema again."""

from __future__ import annotations

import functools
import json
from typing import Any

from perdure_compiler.diagnostics import Refusal
from perdure_compiler.flow.contracts import Contracts, parts_of, referred
from perdure_compiler.flow.reach import contracts_in
from perdure_core.contracts.derive import Schema
from perdure_core.contracts.formats import FORMATS
from perdure_core.ir import make
from perdure_core.ir.allowlist import ALLOWED
from perdure_core.ir.literals import literal
from perdure_core.ir.nodes import Node, walk

_SCALARS = {"boolean": "bool", "integer": "int", "number": "float", "string": "str"}
_CONTAINERS = {
    **{name: f"builtins.{name}" for name in ("list", "tuple", "set", "frozenset", "dict")},
    **{name: f"collections.{name}" for name in ("deque", "OrderedDict", "Counter")},
    **{name.lower(): f"collections.abc.{name}" for name in ("Sequence", "Collection")},
    "anyset": "collections.abc.Set",
}
_LIMITS = {
    **{"exclusiveMinimum": "gt", "minimum": "ge", "exclusiveMaximum": "lt", "maximum": "le"},
    **dict.fromkeys(("minLength", "minItems", "minProperties"), "min_length"),
    **dict.fromkeys(("maxLength", "maxItems", "maxProperties"), "max_length"),
    "pattern": "pattern",
}
_ODD = (
    Refusal,
    ArithmeticError,
    AttributeError,
    LookupError,
    RecursionError,
    TypeError,
    ValueError,
)


def same(one: Any, other: Any) -> bool:
    """Stricter than `==`, for which true is 1."""
    return one == other and json.dumps(one, sort_keys=True) == json.dumps(other, sort_keys=True)


def without_defs(contract: Schema) -> Schema:
    return {key: part for key, part in contract.items() if key != "$defs" or "$id" in contract}


def _indexed(std: str, *items: Node) -> Node:
    index = items[0] if len(items) == 1 else make.node("tuple", items=list(items))
    return make.node("index", value=make.std(std), index=index)


def nearest_type(schema: Any) -> Node:
    """`Any` where there is none. A `contract` node stands for a name in `$defs`."""
    if not isinstance(schema, dict) or "$id" in schema:
        return make.std("typing.Any")
    limits = {name: literal(schema[key]) for key, name in _LIMITS.items() if key in schema}
    if schema.get("items") is False:
        limits.pop("min_length", None)
    plain = _unlimited(schema)
    field = make.call(make.std("pydantic.Field"), **limits)
    return _indexed("typing.Annotated", plain, field) if limits else plain


def _unlimited(schema: Schema) -> Node:
    kind, container = schema.get("type"), _CONTAINERS.get(schema.get("x-python", ""))
    if (name := referred(schema)) is not None:
        return {"op": "contract", "name": name}
    if schema.get("anyOf"):
        options = sorted(map(nearest_type, schema["anyOf"]), key=lambda node: node["op"] == "const")
        return functools.reduce(
            lambda left, right: make.node("binary", operator="|", left=left, right=right), options
        )
    if schema.get("enum") and not any(isinstance(each, list | dict) for each in schema["enum"]):
        return _indexed("typing.Literal", *map(literal, schema["enum"]))
    if schema.get("format") in FORMATS:
        name = ".".join(FORMATS[schema["format"]].home).replace("PurePath", "PurePosixPath")
        return make.std(name if name in ALLOWED else "typing.Any")
    if kind == "array" and schema.get("items") is False:
        return _indexed("builtins.tuple", *map(nearest_type, schema.get("prefixItems", ())))
    if kind == "array":
        more = [literal(...)] if schema.get("x-python") == "tuple" else []
        return _indexed(container or "builtins.list", nearest_type(schema.get("items")), *more)
    if kind == "object" and "properties" in schema:
        fields = {name: nearest_type(part) for name, part in schema["properties"].items()}
        for name in fields.keys() - set(schema.get("required", ())):
            fields[name] = _indexed("typing.NotRequired", fields[name])
        return make.mapping(fields)
    if kind == "object":
        sides = (nearest_type(schema.get(key)) for key in ("x-keys", "additionalProperties"))
        return _indexed(container or "builtins.dict", *sides)
    if kind == "null":
        return literal(None)
    return make.std(f"builtins.{_SCALARS[str(kind)]}" if str(kind) in _SCALARS else "typing.Any")


def element_of(param: Node, schema: Schema) -> Any:
    """A parameter's type describes each of `*rest` and `**named`, not their collection."""
    key = {"star": "items", "double_star": "additionalProperties"}.get(param["kind"])
    return schema.get(key, {}) if key else schema


class Types:
    """The types of one Plan."""

    def __init__(self, ir: Node) -> None:
        holders = [*ir["steps"].values(), *walk(*ir["definitions"].values())]
        #: The first schema that each name has. Contracts that differ are written out in full.
        self.named: dict[str, Schema] = {}
        for contract in (each for holder in holders for each in contracts_in(holder)):
            for name, schema in ({} if "$id" in contract else contract.get("$defs", {})).items():
                self.named.setdefault(name, schema)
        exact = {name: {"op": "schema", "value": part} for name, part in self.named.items()}
        self._contracts = Contracts(ir["definitions"], exact)

    @functools.cached_property
    def undeclared(self) -> dict[str, Node]:
        """The names whose schema does not follow from a class, with a type for each."""
        return {
            name: self.exactly(schema)
            for name, schema in self.named.items()
            if not self._gives(schema, self._contracts.of_class, name)
        }

    def _gives(self, schema: Schema, derive: Any, *args: Any) -> bool:
        try:
            return same(derive(*args), schema)
        except _ODD:
            return False

    def exactly(self, schema: Schema) -> Node:
        if self._gives(schema, lambda: self._contracts.of(nearest_type(schema))):
            return nearest_type(schema)
        return {"op": "schema", "value": schema}

    def _is_shared(self, contract: Schema) -> bool:
        inner = [part for part in parts_of(without_defs(contract)) if "$defs" in part]
        return not inner and self._gives(contract, self._contracts.closed, without_defs(contract))

    def of_contract(self, contract: Schema) -> Node:
        if self._is_shared(contract):
            return self.exactly(without_defs(contract))
        return {"op": "schema", "value": contract}

    def of_parameters(self, params: list[Node], contract: Schema) -> list[Node] | None:
        """None if the input cannot be written as one type for each parameter."""
        try:
            parts = [element_of(param, contract["properties"][param["name"]]) for param in params]
        except _ODD:
            return None
        types = [self.exactly(part) for part in parts if isinstance(part, dict)]
        fits = self._gives(without_defs(contract), self._contracts.of_parameters, params, types)
        return types if fits and self._is_shared(contract) else None


def step_parameters(step: Node) -> list[Node]:
    """The Plan knows which of a step's parameters have a default, but not what it is."""
    required = step["input"].get("required", ())
    return [
        make.node("param", **param)
        | (
            {}
            if param["name"] in required or "star" in param["kind"]
            else {"default": literal(...)}
        )
        for param in step["params"]
    ]
