"""How two contracts differ, field by field."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from perdure_core.contracts.fit import followed
from perdure_core.contracts.plain_json import is_plain_json
from perdure_core.contracts.shapes import Schema

_PYTHON = {"null": "None", "boolean": "bool", "integer": "int", "number": "float", "string": "str"}
_PARTS = ("properties", "required", "items", "additionalProperties", "x-keys", "$defs")
_LISTS = ("anyOf", "allOf", "prefixItems")


def differences(old: Schema, new: Schema) -> list[tuple[str, str]]:
    """Each as a JSON Pointer and what happened there."""
    if old == new:
        return []
    seen: set[tuple[int, int]] = set()

    def compare(before: Any, after: Any, path: str) -> Iterator[tuple[str, str]]:
        before, after = followed(before, old), followed(after, new)
        if before and after and (id(before), id(after)) in seen:
            return
        seen.add((id(before), id(after)))
        if is_plain_json(before) or is_plain_json(after):
            yield from [(path, "has another schema")] * (before != after)
            return
        was, now = type_name(before, old), type_name(after, new)
        if was != now:
            yield path, f"was {was}, is now {now}"
            return
        for key in sorted((before.keys() | after.keys()) - {*_PARTS, *_LISTS}):
            if before.get(key) != after.get(key):
                values = [repr(each[key]) if key in each else "unset" for each in (before, after)]
                yield path, f"{key.removeprefix('x-')} was {values[0]}, is now {values[1]}"
        yield from fields(before, after, path)
        for key in _LISTS:
            for index, pair in enumerate(zip(before.get(key, ()), after.get(key, ()))):
                yield from compare(*pair, f"{path}/{index}" if key == "prefixItems" else path)
        for key in ("items", "x-keys", "additionalProperties"):
            if isinstance(before.get(key), dict) or isinstance(after.get(key), dict):
                yield from compare(before.get(key), after.get(key), f"{path}/*")
            elif before.get(key) != after.get(key):
                yield path, f"{'now' if after.get(key) else 'no longer'} takes other fields"

    def fields(before: Schema, after: Schema, path: str) -> Iterator[tuple[str, str]]:
        olds, news = before.get("properties", {}), after.get("properties", {})
        for name in sorted(olds.keys() | news.keys()):
            need = "required" if name in after.get("required", ()) else "optional"
            if name not in news:
                yield f"{path}/{name}", "was removed"
            elif name not in olds:
                yield f"{path}/{name}", f"was added ({type_name(news[name], new)}, {need})"
            else:
                if (name in before["required"]) != (name in after["required"]):
                    yield f"{path}/{name}", f"is now {need}"
                yield from compare(olds[name], news[name], f"{path}/{name}")

    return list(compare(old, new, ""))


def type_name(schema: Any, root: Schema, depth: int = 0) -> str:
    schema = followed(schema, root)
    if depth > 8:  # an alias can contain itself
        return "..."
    if is_plain_json(schema):
        return "JSON"
    if "x-class" in schema:
        return str(schema["x-class"])
    if "anyOf" in schema:
        return " | ".join(type_name(each, root, depth + 1) for each in schema["anyOf"])
    if "enum" in schema:
        return f"Literal{schema['enum']!r}"
    if "prefixItems" in schema:
        return f"tuple of {len(schema['prefixItems'])}"
    if "properties" in schema:
        return "a record"
    plain = _PYTHON.get(str(schema.get("type")), "dict" if "type" in schema else "Any")
    return str(schema.get("format") or schema.get("x-python") or plain)


def classes_in(contract: Schema) -> set[str]:
    """The definitions whose instances can cross this boundary."""
    described = contract.get("$defs", {}).values()
    names = [each.get("x-class") for each in described if isinstance(each, dict)]
    return {name.partition(".")[0] for name in names if name}
