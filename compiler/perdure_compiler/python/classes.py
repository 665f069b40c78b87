"""Classes: which of their members a Plan needs, and what is left of one that stays outside."""

from __future__ import annotations

import collections
import datetime
import decimal
import inspect
from collections.abc import Callable
from typing import Any

from perdure_compiler.diagnostics import Refusal
from perdure_compiler.python.bodies import Converter
from perdure_compiler.python.names import Live, replaced
from perdure_compiler.python.scopes import Scope
from perdure_core.declared import Declared
from perdure_core.ir import make
from perdure_core.ir.literals import literal
from perdure_core.ir.nodes import Node, walk
from perdure_core.values.classes import Outline, family_of, fields_of, is_model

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

_MARKERS = {"ClassVar": "typing.ClassVar", "InitVar": "dataclasses.InitVar"}
_ONLY_BINDS = (
    "cached_property classmethod deleter final override property setter staticmethod".split()
)


def member_names(member: Node) -> list[str]:
    if member["op"] == "assign":
        return [target["name"] for target in member["targets"] if target["op"] == "name"]
    return [member["name"]] if "name" in member else []


def is_structural(member: Node, cls: Any, is_project: Callable[[str], bool]) -> bool:
    """Whether Python or a library may use the member without the flow naming it."""
    names = member_names(member)
    if not names or not isinstance(cls, type):
        return True
    if member["op"] == "field" and not _is_class_variable(member, cls):
        return True
    if _declared(cls, member) is not None:
        return False
    if getattr(cls, "_is_protocol", False) or member["op"] == "class":
        return True
    if member["op"] == "assign" and family_of(cls) in ("enum", "model"):
        return True
    if any(decorator.get("name") not in _ONLY_BINDS for decorator in member.get("decorators", ())):
        return True
    inherited = [base for base in cls.__mro__ if not is_project(base.__module__)]
    fields = fields_of(cls)
    return any(
        name.startswith("_")
        and name.endswith("_")
        or name in fields
        or any(name in vars(b) for b in inherited)
        for name in names
    )


def _is_class_variable(field: Node, cls: type) -> bool:
    marked = any(part.get("name") == "ClassVar" for part in walk(field["annotation"]))
    return field["value"] is not None and (marked or family_of(cls) in ("object", "exception"))


def _declared(cls: Any, member: Node) -> Declared | None:
    """The flow or step that a member is, if the class body made it."""
    names = member_names(member)
    is_made = member["op"] == "def" or member["op"] == "assign" and member["value"]["op"] == "call"
    if not isinstance(cls, type) or not is_made or len(names) != 1:
        return None
    if member["op"] == "assign" and any(part.get("name") == "options" for part in walk(member)):
        return None
    live = vars(cls).get(names[0])
    live = live.__func__ if isinstance(live, staticmethod) else live
    return live if isinstance(live, Declared) else None


def header(converter: Converter, node: Node) -> Node:
    """A class with no members yet."""
    converter.type_params = [*converter.type_params, *node["type_params"]]
    bases = converter.block(node["bases"])
    if node["type_params"]:
        variables = converter.block(
            [{"op": "name", "name": param["name"]} for param in node["type_params"]]
        )
        generic = make.std("typing.Generic")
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
    bindings = converter.unit.scope.source.block(owner).bindings
    converter.class_names = frozenset(
        part["name"]
        for part in walk(member)
        if part["op"] == "name"
        and any(b["at"] < member["at"] for b in bindings.get(part["name"], ()))
    )
    # An override may be what makes a class concrete, or what makes it fit a protocol.
    for name in member_names(member):
        converter.builder.use_attribute(name, converter.unit, surely=False)
    try:
        if member["op"] == "field":
            return _field(converter, owner, member, cls)
        if member["op"] == "class":
            inner = getattr(cls, member["name"], None)
            head = header(converter, member)
            return head | {
                "body": [convert_member(converter, member, m, inner) for m in member["body"]]
            }
        if declared := _declared(cls, member):
            value = converter.builder.reference(Live(declared), converter.unit)
            return make.assign(member_names(member)[0], value) | {"at": member["at"]}
        if member["op"] == "assign" and len(member_names(member)) == len(member["targets"]):
            targets = [{"op": "name", "name": name} for name in member_names(member)]
            value = converter.convert(member["value"])
            return {"op": "assign", "targets": targets, "value": value, "at": member["at"]}
        if member["op"] != "def":
            refusal = Refusal(
                "unsupported", "a class body can only define names", "move this out of the class"
            )
            converter.builder.refuse(converter.unit, member, refusal)
            return absent("_")
        if _was_replaced(cls, member, bindings):
            converter.builder.refuse(converter.unit, member, replaced(member["name"]))
        method = converter.convert(member)
        return method | {"decorators": list(map(_without_annotation, method["decorators"]))}
    finally:
        converter.class_names = outer


def _was_replaced(cls: Any, method: Node, bindings: dict[str, list[Node]]) -> bool:
    """Judged only for a plain method, since decorators and libraries replace the others."""
    name = method["name"]
    is_plain = not method["decorators"] and not name.endswith("_") and len(bindings[name]) == 1
    if not is_plain or not isinstance(cls, type) or name not in vars(cls):
        return False
    code = getattr(inspect.unwrap(vars(cls)[name]), "__code__", None)
    return not str(getattr(code, "co_qualname", "")).endswith(f"{cls.__name__}.{name}")


def _without_annotation(decorator: Node) -> Node:
    """A Plan's functions have no annotations, and `computed_field` insists on a return type."""
    callee = decorator.get("function", decorator)
    if callee["op"] != "std" or callee["name"] != "pydantic.computed_field":
        return decorator
    call = make.call(make.std(callee["name"])) if callee is decorator else decorator
    if any(keyword["name"] == "return_type" for keyword in call["keywords"]):
        return call
    anything = {
        "op": "keyword",
        "name": "return_type",
        "value": make.std("typing.Any"),
    }
    return call | {"keywords": [*call["keywords"], anything]}


def subclasses_beside(cls: type, scope: Scope) -> list[type]:
    """Those with methods, written in the same block. A step may give one in place of `cls`.

    Others are left out, since which of them exist depends on what has been imported.
    """
    subclasses: list[type] = type.__subclasses__(cls)
    found = [
        subclass
        for subclass in subclasses
        if scope.live.get(subclass.__name__) is subclass
        and (binders := scope.bindings.get(subclass.__name__))
        and binders[-1]["op"] == "class"
    ]
    descendants = [inner for subclass in found for inner in subclasses_beside(subclass, scope)]
    with_methods = [
        subclass
        for subclass in found
        if any(member["op"] == "def" for member in scope.bindings[subclass.__name__][-1]["body"])
    ]
    return sorted({*with_methods, *descendants}, key=lambda subclass: subclass.__name__)


def _field(converter: Converter, owner: Node, member: Node, cls: Any) -> Node:
    value = member["value"] and converter.convert(member["value"])
    visible = converter.class_names
    # `date: date | None` means the type, even below a field called `date`.
    bindings = converter.unit.scope.source.block(owner).bindings
    converter.class_names = frozenset(n for n in visible if bindings[n][0]["op"] != "field")
    # Only pydantic acts on annotations, so elsewhere one that cannot be compiled costs nothing.
    converter.in_annotation = True
    try:
        annotation = converter.convert(member["annotation"])
    except Refusal as refusal:
        annotation = make.std("typing.Any")
        outermost = member["annotation"]["value"] if member["annotation"]["op"] == "index" else {}
        if marker := _MARKERS.get(outermost.get("name", "")):
            annotation = make.std(marker)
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
        return make.call(make.std("decimal.Decimal"), literal(str(value)))
    try:
        return literal(value)
    except TypeError:
        problem = f"the value of the enum member {name} is a {type(value).__name__}, not a literal"
        raise Refusal("not-constant", problem, "have the step return the member's name") from None
