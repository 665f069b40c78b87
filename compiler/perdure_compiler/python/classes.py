"""Classes: which of their members a Plan needs, and what is left of one that stays outside."""

from __future__ import annotations

import collections
import datetime
import decimal
from collections.abc import Callable
from typing import Any

from perdure_compiler.diagnostics import Refusal
from perdure_compiler.python.bodies import Converter
from perdure_core.ir.literals import literal
from perdure_core.ir.nodes import Node
from perdure_core.values.classes import Outline, family_of, is_model

#: A method with one of these names may well be meant for a builtin, not for the user's class.
COMMON_ATTRIBUTES = frozenset(
    name
    for cls in (
        str,
        bytes,
        int,
        list,
        dict,
        set,
        collections.deque,
        datetime.datetime,
        decimal.Decimal,
    )
    for name in dir(cls)
    if not name.startswith("__")
) | {
    "result",
    "done",
    "cancel",
    "put",
    "wait",
    "acquire",
    "release",
    "value",
    "name",
    "id",
    "reply",
}

_ONLY_BINDS = ("staticmethod", "classmethod", "property", "cached_property", "setter", "deleter")


def member_names(member: Node) -> list[str]:
    if member["op"] == "assign":
        return [target["name"] for target in member["targets"] if target["op"] == "name"]
    return [member["name"]] if "name" in member else []


def is_structural(member: Node, cls: Any, is_project: Callable[[str], bool]) -> bool:
    """Whether Python or a library may use the member without the flow naming it."""
    names = member_names(member)
    if member["op"] not in ("def", "assign", "class") or not names or not isinstance(cls, type):
        return True
    if getattr(cls, "_is_protocol", False) or member["op"] == "class":
        return True
    if member["op"] == "assign" and family_of(cls) in ("enum", "model"):
        return True
    if any(decorator.get("name") not in _ONLY_BINDS for decorator in member.get("decorators", ())):
        return True
    inherited = [base for base in cls.__mro__ if not is_project(base.__module__)]
    fields = getattr(cls, "__dataclass_fields__", ())
    return any(
        name.startswith("_")
        and name.endswith("_")
        or name in fields
        or any(name in vars(b) for b in inherited)
        for name in names
    )


def header(converter: Converter, node: Node) -> Node:
    """A class with no members yet."""
    converter.type_params = [*converter.type_params, *node["type_params"]]
    bases = converter.block(node["bases"])
    if node["type_params"]:
        variables = [_call("typing.TypeVar", literal(name)) for name in node["type_params"]]
        generic = {"op": "std", "name": "typing.Generic"}
        bases.append(
            {"op": "index", "value": generic, "index": {"op": "tuple", "items": variables}}
        )
    return {
        "op": "class",
        "name": node["name"],
        "decorators": converter.block(node["decorators"]),
        "bases": bases,
        "keywords": converter.block(node["keywords"]),
        "body": [],
        "at": node["at"],
    }


def convert_member(converter: Converter, owner: Node, member: Node, cls: Any) -> Node:
    outer = converter.class_names
    earlier = owner["body"][: next(i for i, each in enumerate(owner["body"]) if each is member)]
    converter.class_names = frozenset(
        name
        for each in earlier
        if each.get("value", True) is not None
        for name in member_names(each)
    )
    try:
        if member["op"] == "field":
            return _field(converter, owner, member, cls)
        if member["op"] == "class":
            inner = getattr(cls, member["name"], None)
            head = header(converter, member)
            return head | {
                "body": [convert_member(converter, member, m, inner) for m in member["body"]]
            }
        if member["op"] == "assign" and len(member_names(member)) == len(member["targets"]):
            targets = [{"op": "name", "name": name} for name in member_names(member)]
            value = converter.convert(member["value"])
            return {"op": "assign", "targets": targets, "value": value, "at": member["at"]}
        if member["op"] != "def":
            refusal = Refusal(
                "unsupported", "a class body can only define names", "move this out of the class"
            )
            converter.builder.refuse(converter.unit, member, refusal)
        return converter.convert(member) if member["op"] == "def" else absent("_")
    finally:
        converter.class_names = outer


def _field(converter: Converter, owner: Node, member: Node, cls: Any) -> Node:
    value = member["value"] and converter.convert(member["value"])
    visible = converter.class_names
    # `date: date | None` means the type, even below a field called `date`.
    converter.class_names = (
        frozenset(m["name"] for m in owner["body"] if m["op"] == "class") & visible
    )
    # Only pydantic acts on annotations, so elsewhere one that cannot be compiled costs nothing.
    converter.in_annotation = True
    try:
        annotation = converter.convert(member["annotation"])
    except Refusal as refusal:
        annotation = {"op": "std", "name": "typing.Any"}
        if member["annotation"].get("value", {}).get("name") == "ClassVar":
            annotation = {"op": "std", "name": "typing.ClassVar"}
        elif isinstance(cls, type) and (is_model(cls) or hasattr(cls, "__pydantic_fields__")):
            converter.builder.refuse(converter.unit, member["annotation"], refusal)
    finally:
        converter.in_annotation = False
    return {
        "op": "field",
        "name": member["name"],
        "annotation": annotation,
        "value": value,
        "at": member["at"],
    }


def absent(name: str) -> Node:
    return {"op": "absent", "name": name}


def as_data(outline: Outline, refer: Callable[[type], Node]) -> Node:
    return {
        "op": "data",
        "name": outline.name,
        "family": outline.family,
        "bases": [refer(base) for base in outline.bases],
        "fields": list(outline.fields),
        "values": [_value(value, name) for name, value in zip(outline.fields, outline.values)],
        "absent": list(outline.absent),
    }


def _value(value: Any, name: str) -> Node:
    if isinstance(value, tuple):
        return {"op": "tuple", "items": [_value(item, name) for item in value]}
    if isinstance(value, decimal.Decimal):
        return _call("decimal.Decimal", literal(str(value)))
    try:
        return literal(value)
    except TypeError:
        problem = f"the value of the enum member {name} is a {type(value).__name__}, not a literal"
        raise Refusal("not-constant", problem, "have the step return the member's name") from None


def _call(std: str, argument: Node) -> Node:
    return {
        "op": "call",
        "function": {"op": "std", "name": std},
        "args": [argument],
        "keywords": [],
    }
