"""Whether every value of one contract fits another. What cannot be proved does not fit."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from perdure_core.contracts.shapes import LIMITS, Array, Schema


def misfit(given: Schema, wanted: Schema) -> str | None:
    """The first reason why a `given` value might not be a `wanted` one, with its field."""
    return next(_Comparison(given, wanted).problems(given, wanted, ""), None)


class _Comparison:
    def __init__(self, given: Schema, wanted: Schema) -> None:
        self._given, self._wanted = given, wanted
        self._assumed: set[tuple[int, int]] = set()

    def problems(self, given: Any, wanted: Any, path: str) -> Iterator[str]:
        given, wanted = _followed(given, self._given), _followed(wanted, self._wanted)
        pair = id(given), id(wanted)
        if not wanted.keys() - {"$defs", "x-alias"} or pair in self._assumed:
            return
        self._assumed.add(pair)  # a recursive type fits itself
        found = list(self._compare(given, wanted, path))
        self._assumed.discard(pair)
        yield from found

    def _compare(self, given: Schema, wanted: Schema, path: str) -> Iterator[str]:
        changed = f"the type of {path or 'the value'} changed"
        if "anyOf" in given:
            for option in given["anyOf"]:
                yield from self.problems(option, wanted, path)
        elif "anyOf" in wanted:
            if all(any(self.problems(given, option, path)) for option in wanted["anyOf"]):
                yield changed
        elif _class_name(given) != _class_name(wanted) or not _same_type(given, wanted):
            yield changed
        elif "enum" in wanted and any(v not in wanted["enum"] for v in given.get("enum", [...])):
            yield f"{path or 'the value'} allows fewer values"
        elif any(k in wanted and not _within(k, given.get(k), wanted[k]) for k in LIMITS):
            yield f"{path or 'the value'} has tighter limits"
        else:
            yield from self._parts(given, wanted, path)

    def _parts(self, given: Schema, wanted: Schema, path: str) -> Iterator[str]:
        if "properties" in wanted:
            fields = given.get("properties", {})
            for name in wanted["required"]:
                # An instance always has all its fields; a dict has only the required ones.
                if name not in (fields if "x-class" in given else given.get("required", ())):
                    yield f"{path}/{name} is now required"
            for name, field in fields.items():
                if name in wanted["properties"]:
                    yield from self.problems(field, wanted["properties"][name], f"{path}/{name}")
                elif "x-class" not in wanted and wanted.get("additionalProperties") is False:
                    yield f"{path}/{name} is no longer accepted"
            return
        for key in ("prefixItems", "allOf"):
            if key in wanted and len(given.get(key, ())) != len(wanted[key]):
                yield f"the length of {path or 'the value'} changed"
            for index, item in enumerate(given.get(key, ())):
                target = (
                    wanted[key][index] if index < len(wanted.get(key, ())) else wanted.get("items")
                )
                yield from self.problems(item, target, f"{path}/{index}")
        for key in ("items", "x-keys", "additionalProperties"):
            if given.get(key) is not False or "properties" in given:
                yield from self.problems(given.get(key), wanted.get(key), f"{path}/*")


def _followed(schema: Any, root: Schema) -> Schema:
    while isinstance(schema, dict) and "$ref" in schema:
        schema = root["$defs"][schema["$ref"].removeprefix("#/$defs/")]
    return schema if isinstance(schema, dict) else {}


def _class_name(schema: Schema) -> str:
    return str(schema.get("x-class", "")).rpartition(".")[2].partition(":")[0]


def _same_type(given: Schema, wanted: Schema) -> bool:
    if "enum" in given and "x-class" not in given and "type" in wanted:
        sort = {"string": str, "integer": int, "boolean": bool}.get(str(wanted["type"]))
        return all(type(value) is sort for value in given["enum"])
    if (given.get("type"), wanted.get("type")) == ("integer", "number"):
        return True
    if given.get("type") == wanted.get("type") == "array":
        return issubclass(*(Array.TYPES[s.get("x-python", "list")][0] for s in (given, wanted)))
    return all(given.get(key) == wanted.get(key) for key in ("type", "format"))


def _within(keyword: str, given: Any, wanted: Any) -> bool:
    if given is None or keyword == "pattern":
        return bool(given == wanted)
    return bool(given >= wanted if "min" in keyword.lower() else given <= wanted)
