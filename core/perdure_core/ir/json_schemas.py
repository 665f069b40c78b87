"""Validators for schemas that someone else wrote."""

from __future__ import annotations

from typing import Any, NoReturn

import jsonschema_rs

#: An `$id` makes a schema a document of its own, which is read as plain JSON Schema.
PLAIN_JSON = {"$id": "urn:perdure:json"}


def _fetch_nothing(uri: str) -> NoReturn:
    raise LookupError("a contract cannot refer to anything outside itself")


def validator_for(schema: dict[str, Any]) -> Any:
    """It reads no file or address, and quotes no value. A bad schema raises `ValueError`."""
    return jsonschema_rs.Draft202012Validator(schema, retriever=_fetch_nothing, mask="the value")


def schema_problem(schema: dict[str, Any]) -> str | None:
    try:
        validator_for(schema)
    except (ValueError, jsonschema_rs.ReferencingError) as error:
        return f"a contract is not a usable JSON Schema: {str(error).splitlines()[0]}"
    return None
