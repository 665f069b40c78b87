"""Types to schemas, by the same mapping as Python's annotations."""

from __future__ import annotations

import dataclasses
import itertools
import re
import types
import typing
from collections.abc import Iterator
from typing import Any

from perdure_compiler.diagnostics import Refusal
from perdure_core.contracts.annotations import Vocabulary
from perdure_core.contracts.derive import Deriver, Schema, record
from perdure_core.ir.allowlist import native
from perdure_core.ir.json_schemas import PLAIN_JSON
from perdure_core.ir.literals import text_of, value_of
from perdure_core.ir.nodes import Node

#: What each way of writing a schema out adds to it.
SCHEMA_WORDS: dict[str, Schema] = {"JsonSchema": PLAIN_JSON, "Schema": {}}
_LARGEST_ALIAS = 10_000
_REF = "#/$defs/"
_UNKNOWN: Any = object()
_REQUIRED: Any = dataclasses.MISSING
_FIELD_CALLS = ("pydantic.Field", "dataclasses.field")
_FAMILIES = {
    "pydantic.BaseModel": "model",
    "typing.NamedTuple": "tuple",
    "typing.TypedDict": "dict",
    "dataclasses.dataclass": "dataclass",
    **dict.fromkeys(("enum.Enum", "enum.IntEnum", "enum.StrEnum"), "enum"),
}
_TYPE_HELP = "write a type such as Text, List[Order], Integer | none or JsonSchema({...})"


def json_of(node: Node) -> Any:
    """The value of a literal, which may be a list or a map. Raises `ValueError` for the rest."""
    match node:
        case {"op": "const", "type": "none" | "bool" | "int" | "float" | "str"}:
            return value_of(node)
        case {"op": "name", "name": "null"}:
            return None
        case {"op": "unary", "operator": "-", "value": {"type": "int" | "float"}}:
            return -value_of(node["value"])
        case {"op": "list", "items": items}:
            return [json_of(item) for item in items]
        case {"op": "dict", "entries": entries}:
            found = {text_of(entry["key"]): json_of(entry["value"]) for entry in entries}
            if None not in found and len(found) == len(entries):
                return found
    raise ValueError("it is not plain JSON, with each key once")


def written_schema(call: Node) -> Schema:
    word = call["function"]["name"]
    if len(call["args"]) != 1 or call["keywords"] or call["args"][0]["op"] != "dict":
        raise Refusal("contract", f"{word} takes one JSON object", f"write {word}({{...}})")
    try:
        return {**SCHEMA_WORDS[word], **json_of(call["args"][0])}
    except ValueError as error:
        raise Refusal("contract", f"this is no schema: {error}", "correct it") from None


def parts_of(schema: Any) -> Iterator[Schema]:
    """Each object in a schema, but for those of another document."""
    stack = [schema]
    while stack:
        part = stack.pop()
        if isinstance(part, dict) and not isinstance(part.get("$id"), str):
            yield part
            stack += reversed(part.values())
        elif isinstance(part, list):
            stack += reversed(part)


def referred(part: Schema) -> str | None:
    reference = part.get("$ref")
    return reference.removeprefix(_REF) if isinstance(reference, str) else None


def _head(node: Node) -> str:
    """The library name that a node is, calls or indexes."""
    inner = node.get("function") or (node["value"] if node["op"] == "index" else node)
    return str(inner["name"]) if inner["op"] == "std" else ""


def _is_type(thing: Any) -> bool:
    """Anything else would be read as `Any`, and check nothing."""
    return isinstance(thing, type) or type(thing).__module__.startswith("typing")


def _indexes(node: Node) -> list[Node]:
    index = node["index"]
    return list(index["items"]) if index["op"] == "tuple" else [index]


class _Deriver(Deriver):
    def schema(self, hint: Any) -> Schema:
        """A hint's parts may be schemas already."""
        return hint if isinstance(hint, dict) else super().schema(hint)


class Contracts:
    """`definitions` are resolved, and so are the types of the `contract`s in `declared`."""

    def __init__(self, definitions: dict[str, Node], declared: dict[str, Node]) -> None:
        self._definitions = definitions
        self._declared = declared
        self._deriver = _Deriver(lambda cls: cls.__name__, Vocabulary({}, {}), {})
        self._named: dict[str, Schema] = {}
        self._aliases: dict[str, Schema] = {}

    def closed(self, schema: Schema) -> Schema:
        """With the `$defs` that it needs."""
        found: dict[str, Schema] = {}
        waiting = [] if "$defs" in schema else [schema]
        while waiting:
            for name in map(referred, parts_of(waiting.pop())):
                if name is not None and name not in found:
                    found[name] = self.named(name)
                    waiting.append(found[name])
        return {**schema, "$defs": found} if found else schema

    def named(self, name: str) -> Schema:
        if name not in self._named:
            library = self._deriver.finish({}).get("$defs", {})
            if name in self._declared:
                self._named[name] = self.of(self._declared[name])
            else:
                self._named[name] = library.get(name) or self.of_class(name)
        return self._named[name]

    def of(self, node: Node | None) -> Schema:
        match node:
            case None:
                return {}
            case {"op": "schema", "value": schema}:
                return dict(schema)
            case {"op": "const", "type": "none"}:
                return self._deriver.schema(None)
            case {"op": "std", "name": name} if _is_type(self._native(name)):
                return self._deriver.schema(self._native(name))
            case {"op": "ref", "name": name} if self._definitions[name]["op"] == "constant":
                return self._alias(name)
            case {"op": "ref" | "contract", "name": name}:
                return {"$ref": _REF + name}
            case {"op": "binary", "operator": "|", "left": left, "right": right}:
                return self._generic(typing.Union, self.of(left), self.of(right))
            case {"op": "index", "value": {"op": "std", "name": name}}:
                return self._indexed(name, _indexes(node))
            case {"op": "dict", "entries": entries} if all(text_of(e["key"]) for e in entries):
                return self._record({entry["key"]["value"]: entry["value"] for entry in entries})
        raise Refusal("contract", "this is not a type", _TYPE_HELP)

    def _alias(self, name: str) -> Schema:
        """Aliases are written out, so a few that each use the last twice could fill the memory."""
        if name not in self._aliases:
            schema = self.of(self._definitions[name]["value"])
            if list(itertools.islice(parts_of(schema), _LARGEST_ALIAS, _LARGEST_ALIAS + 1)):
                problem = f"the type {name} has over {_LARGEST_ALIAS:,} parts"
                raise Refusal("too-large", problem, "declare it with `contract`, not `const`")
            self._aliases[name] = schema
        return self._aliases[name]

    def of_parameters(self, params: list[Node], types: list[Node | None]) -> Schema:
        properties, required = {}, []
        for param, node in zip(params, types):
            if param["default"] and _head(param["default"]) in _FIELD_CALLS:
                help = f"write {param['name']}: Annotated[Type, Field(...)]"
                raise Refusal("contract", "a parameter's default cannot be a Field", help)
            default = self._default(param["default"])
            schema = self._deriver.with_default(self.of(node), default)
            if param["kind"] == "star":
                schema = self._generic(list, schema)
            elif param["kind"] == "double_star":
                schema = {"type": "object", "additionalProperties": schema}
            elif default is _REQUIRED:
                required.append(param["name"])
            properties[param["name"]] = schema
        return {**record(properties, required), "additionalProperties": False}

    def _native(self, name: str) -> Any:
        try:
            return native(name)
        except (ImportError, AttributeError):
            raise Refusal("contract", f"{name} is not a type", _TYPE_HELP) from None

    def _generic(self, origin: Any, *args: Any) -> Schema:
        return self._deriver.schema(types.GenericAlias(origin, args))

    def _indexed(self, name: str, items: list[Node]) -> Schema:
        generic = self._native(name)
        if generic is typing.Literal:
            values = [self._value(item) for item in items]
            if any(value is _UNKNOWN or isinstance(value, list | dict) for value in values):
                raise Refusal("contract", "a Literal lists texts and numbers", "or use an enum")
            return self._generic(generic, *values)
        if generic is typing.Annotated and items:
            limits = [types.SimpleNamespace(**self._settings(item)) for item in items[1:]]
            return self._deriver.with_default(self.of(items[0]), _REQUIRED, limits)
        args = [... if item.get("type") == "ellipsis" else self.of(item) for item in items]
        if generic is typing.Optional:
            return self._generic(typing.Union, *args, None)
        origin = typing.get_origin(generic) or generic
        if origin in (str, int, float, bool, bytes):
            raise Refusal("contract", "this type takes nothing in brackets", _TYPE_HELP)
        if origin in (list, set, dict) and len(args) != 1 + (origin is dict):
            problem = "a List or a Set takes one type, and a Map takes two types"
            raise Refusal("contract", problem, "write List[Text] or Map[Text, Integer]")
        return self._generic(origin, *args)

    def _value(self, node: Node) -> Any:
        if node["op"] == "ref" and self._definitions[node["name"]]["op"] == "constant":
            return self._value(self._definitions[node["name"]]["value"])
        if _head(node) == "decimal.Decimal" and len(node.get("args", ())) == 1:
            node = node["args"][0]
            return (
                native("decimal.Decimal")(str(json_of(node))) if node["op"] == "const" else _UNKNOWN
            )
        try:
            return json_of(node)
        except ValueError:
            return _UNKNOWN

    def _default(self, node: Node | None) -> Any:
        if node is None or node["op"] != "call" or _head(node) not in _FIELD_CALLS:
            return _REQUIRED if node is None else self._value(node)
        if node["args"] and node["args"][0].get("type") != "ellipsis":
            return self._value(node["args"][0])
        named = {keyword["name"]: keyword["value"] for keyword in node["keywords"]}
        return _UNKNOWN if "default_factory" in named else self._default(named.get("default"))

    def _settings(self, node: Node | None) -> dict[str, Any]:
        """What `Field(gt: 0)` and its like say, as far as that is literal."""
        if node is None or node["op"] != "call" or not _head(node).startswith("pydantic."):
            return {}
        given = {each["name"]: self._value(each["value"]) for each in node["keywords"]}
        if isinstance(pattern := given.get("pattern"), str):
            try:
                re.compile(pattern)
            except re.error as error:
                raise Refusal(
                    "contract", f"this pattern is broken: {error}", "correct it"
                ) from None
        return {name: value for name, value in given.items() if name and value is not _UNKNOWN}

    def _record(self, fields: dict[str, Node]) -> Schema:
        required = [name for name, node in fields.items() if _head(node) != "typing.NotRequired"]
        return record({name: self.of(node) for name, node in fields.items()}, required)

    # Classes

    def of_class(self, name: str) -> Schema:
        definition = self._definitions.get(name, {"op": ""})
        if definition["op"] not in ("class", "data"):
            raise Refusal("contract", f"{name} is not a type", _TYPE_HELP)
        ancestry = self._ancestry(name, {})
        family = self._family(ancestry)
        head = {"x-class": name, "x-family": family}
        if family in ("object", "exception"):
            return head
        if any(each["op"] == "data" for each in ancestry):
            problem = f"{name} is held as data, so the types of its fields are not known"
            raise Refusal("contract", problem, f"add `contract {name} = Schema({{...}})`")
        members = [member for each in ancestry for member in each["body"]]
        if family == "enum":
            values = [self._value(each["value"]) for each in members if each["op"] == "assign"]
            listed = values and all(type(value) in (str, int, float, bool) for value in values)
            return head | ({"enum": list(dict.fromkeys(values))} if listed else {})
        fields = {
            member["name"]: member
            for member in members
            if member["op"] == "field" and _head(member["annotation"]) != "typing.ClassVar"
            if family != "model" or member["name"][0] != "_"
        }
        if family == "dict":
            return self._record({key: field["annotation"] for key, field in fields.items()})
        properties = {key: self._field(field) for key, field in fields.items()}
        required = [key for key, f in fields.items() if self._default(f["value"]) is _REQUIRED]
        return {**head, **record(properties, required), "additionalProperties": False}

    def _field(self, field: Node) -> Schema:
        settings = self._settings(field["value"])
        schema, default = self.of(field["annotation"]), self._default(field["value"])
        schema = self._deriver.with_default(schema, default, [types.SimpleNamespace(**settings)])
        alias = settings.get("validation_alias", settings.get("alias"))
        return schema | ({"x-alias": alias} if isinstance(alias, str) else {})

    def _ancestry(self, name: str, seen: dict[str, None]) -> list[Node]:
        """The class after its bases in the file."""
        definition = self._definitions[name]
        if name in seen or "bases" not in definition:
            return []
        seen[name] = None
        bases = [base["name"] for base in reversed(definition["bases"]) if base["op"] == "ref"]
        return [*(each for base in bases for each in self._ancestry(base, seen)), definition]

    def _family(self, ancestry: list[Node]) -> str:
        for each in reversed(ancestry):
            for name in map(_head, [*each["bases"], *each.get("decorators", ())]):
                if name in _FAMILIES:
                    return _FAMILIES[name]
                found = self._native(name) if name else None
                if isinstance(found, type) and issubclass(found, BaseException):
                    return "exception"
            if each["op"] == "data":
                return str(each["family"])
        return "object"
