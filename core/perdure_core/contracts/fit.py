"""Whether every value of one contract fits another. What cannot be proved does not fit."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any, Literal

from perdure_core.contracts.plain_json import is_plain_json
from perdure_core.contracts.shapes import LIMITS, Array, Schema

#: Between steps, an instance of a class fits whatever fields that class has since gained or lost.
#: A flow's callers may use JSON instead: they can omit or send any field, and read any field.
Crossing = Literal["step", "input", "result"]

_TYPE_OF = {str: "string", int: "integer", float: "number", bool: "boolean", type(None): "null"}
_BOUNDS = (("minimum", "exclusiveMinimum"), ("maximum", "exclusiveMaximum"))


def misfit(given: Schema, wanted: Schema, crossing: Crossing = "step") -> str | None:
    """The first reason why a `given` value might not be a `wanted` one, with its field."""
    return _Comparison(given, wanted, crossing).problem(given, wanted, "")


class _Comparison:
    def __init__(self, given: Schema, wanted: Schema, crossing: Crossing) -> None:
        self._given, self._wanted, self._crossing = given, wanted, crossing
        #: Pairs that fit, or are being compared: a recursive type fits itself.
        self._assumed: dict[tuple[int, int], object] = {}

    def problem(self, given: Any, wanted: Any, path: str) -> str | None:
        given, wanted = followed(given, self._given), followed(wanted, self._wanted)
        pair = id(given), id(wanted)
        if not wanted.keys() - {"$defs", "x-alias"} or pair in self._assumed:
            return None
        if is_plain_json(given) or is_plain_json(wanted):
            # It cannot be compared, and a step's boundary checks each value in any case.
            fits = self._crossing == "step" or given == wanted
            return None if fits else f"the schema of {path or 'the value'} changed"
        proved = len(self._assumed)
        self._assumed[pair] = given  # which keeps its id from being used again
        found = next(filter(None, self._compare(given, wanted, path)), None)
        while found and len(self._assumed) > proved:
            self._assumed.popitem()
        return found

    def _compare(self, given: Schema, wanted: Schema, path: str) -> Iterator[str | None]:
        changed = f"the type of {path or 'the value'} changed"
        if "anyOf" in given:
            yield from (self.problem(option, wanted, path) for option in given["anyOf"])
        elif "x-class" not in given and len(given.get("enum", ())) > 1:
            yield from (self.problem({"enum": [each]}, wanted, path) for each in given["enum"])
        elif "anyOf" in wanted:
            problems = [self.problem(given, option, path) for option in wanted["anyOf"]]
            if all(problems):
                yield next((each for each in problems if each != changed), changed)
        elif _class_name(given) != _class_name(wanted) or not _same_type(given, wanted):
            yield changed
        elif "enum" in wanted and not _listed(given, [...]) <= _listed(wanted, []):
            yield f"{path or 'the value'} allows fewer values"
        elif not all(
            _within(keyword, given, wanted[keyword]) for keyword in LIMITS.keys() & wanted
        ):
            yield f"{path or 'the value'} has tighter limits"
        elif "properties" in wanted:
            yield from self._fields(given, wanted, path)
        else:
            yield from self._items(given, wanted, path)

    def _fields(self, given: Schema, wanted: Schema, path: str) -> Iterator[str | None]:
        fields, accepted = given.get("properties", {}), wanted["properties"]
        # An instance always has all its fields; a dict has only the required ones.
        is_instance = "x-class" in given and self._crossing != "input"
        is_read = is_instance and self._crossing == "result"
        for name in accepted if is_read else wanted["required"]:
            if name not in (fields if is_instance else given.get("required", ())):
                yield f"{path}/{name} is {'gone' if self._crossing == 'result' else 'now required'}"
        for name, field in fields.items():
            if name in accepted:
                yield self.problem(field, accepted[name], f"{path}/{name}")
                alias = field.get("x-alias", name)
                if self._crossing == "input" and alias not in (name, accepted[name].get("x-alias")):
                    yield f"{path}/{alias} is no longer accepted"
            elif not is_instance and wanted.get("additionalProperties") is False:
                yield f"{path}/{name} is no longer accepted"
        if "properties" not in given:  # a mapping may hold any of the keys
            for name, field in accepted.items():
                yield self.problem(given.get("additionalProperties"), field, f"{path}/{name}")

    def _items(self, given: Schema, wanted: Schema, path: str) -> Iterator[str | None]:
        if wanted.get("items") is False and given.get("items") is not False:
            yield f"the length of {path or 'the value'} changed"
        for key in ("prefixItems", "allOf"):
            is_fixed = key in wanted or key == "prefixItems" and wanted.get("items") is False
            if is_fixed and len(given.get(key, ())) != len(wanted.get(key, ())):
                yield f"the length of {path or 'the value'} changed"
            for index, item in enumerate(given.get(key, ())):
                target = (
                    wanted[key][index] if index < len(wanted.get(key, ())) else wanted.get("items")
                )
                yield self.problem(item, target, f"{path}/{index}")
        for key in ("items", "x-keys", "additionalProperties"):
            if given.get(key) is not False or "properties" in given:
                yield self.problem(given.get(key), wanted.get(key), f"{path}/*")


def followed(schema: Any, root: Schema) -> Schema:
    while isinstance(schema, dict) and "$ref" in schema and not is_plain_json(schema):
        schema = root["$defs"][schema["$ref"].removeprefix("#/$defs/")]
    return schema if isinstance(schema, dict) else {}


def _class_name(schema: Schema) -> str:
    return str(schema.get("x-class", "")).rpartition(".")[2].partition(":")[0]


def _same_type(given: Schema, wanted: Schema) -> bool:
    if "enum" in given and "x-class" not in given and "type" in wanted:
        given = {"type": _TYPE_OF[type(given["enum"][0])]}
    if (given.get("type"), wanted.get("type")) == ("integer", "number"):
        return True
    if given.get("type") == wanted.get("type") == "array":
        return issubclass(*(Array.TYPES[s.get("x-python", "list")][0] for s in (given, wanted)))
    return all(given.get(key) == wanted.get(key) for key in ("type", "format"))


def _listed(schema: Schema, default: list[Any]) -> set[tuple[type, Any]]:
    """With their types, since `True == 1`."""
    return {(type(value), value) for value in schema.get("enum", default)}


def _within(keyword: str, given: Schema, bound: Any) -> bool:
    if keyword == "pattern":
        return bool(given.get(keyword) == bound)
    sign = 1 if "min" in keyword.lower() else -1
    for own in next((pair for pair in _BOUNDS if keyword in pair), (keyword,)):
        if own in given:
            may_touch = own.startswith("exclusive") or not keyword.startswith("exclusive")
            if sign * (given[own] - bound) > 0 or given[own] == bound and may_touch:
                return True
    return False
