"""The IR's JSON Schema, derived from the table of operations.

`schema.json`, beside this file, is its published copy.
"""

from __future__ import annotations

from typing import Any

from perdure_core.ir.nodes import FIELDS, GROUPS, IR_VERSION, PARAMETER_KINDS

Schema = dict[str, Any]

_SCALARS: dict[str, Schema] = {
    "text": {"type": "string"},
    "flag": {"type": "boolean"},
    "identifier": {"type": "string", "minLength": 1},
    "contract": {"type": "object", "description": "A JSON Schema 2020-12 with local references."},
}


def _record(properties: Schema) -> Schema:
    return {
        "type": "object",
        "properties": properties,
        "required": list(properties),
        "additionalProperties": False,
    }


def _field(kind: str | tuple[str, ...]) -> Schema:
    if isinstance(kind, tuple):
        return {"enum": list(kind)}
    if kind.endswith("*"):
        return {"type": "array", "items": _field(kind[:-1])}
    if kind.endswith("?"):
        return {"if": {"type": "null"}, "else": _field(kind[:-1])}
    return _SCALARS.get(kind) or {"$ref": f"#/$defs/{kind}"}


def _group(ops: list[str]) -> Schema:
    return {
        "type": "object",
        "required": ["op"],
        "properties": {"op": {"enum": ops}},
        "allOf": [
            {"if": {"properties": {"op": {"const": op}}}, "then": {"$ref": f"#/$defs/op.{op}"}}
            for op in ops
        ],
    }


def ir_schema() -> Schema:
    flags = ("mutates", "idempotent", "irreversible", "reconcile", "undo")
    safety = _record(
        {**dict.fromkeys(flags, _SCALARS["flag"]), "release": _field(("auto", "explicit"))}
    )
    step = _record(
        {
            "params": {
                "type": "array",
                "items": _record({"name": _field("identifier"), "kind": _field(PARAMETER_KINDS)}),
            },
            "input": _field("contract"),
            "output": _field("contract"),
            "effect": {"if": {"type": "null"}, "else": safety},
        }
    )
    operations = {
        f"op.{op}": _record({"op": {"const": op}, **{n: _field(k) for n, k in fields.items()}})
        for op, fields in FIELDS.items()
    }
    return {
        "$schema": "https://json-schema.org/draft/2020-12/schema",
        "title": IR_VERSION,
        **_record(
            {
                "ir": {"const": IR_VERSION},
                "entry": _field("text"),
                "steps": {"type": "object", "additionalProperties": step},
                "definitions": {"type": "object", "additionalProperties": _field("definition")},
            }
        ),
        "$defs": {**{name: _group(list(ops)) for name, ops in GROUPS.items()}, **operations},
    }
