"""Contracts that Perdure did not derive: any JSON Schema 2020-12, over plain JSON values."""

from __future__ import annotations

from typing import Any

import jsonschema_rs

from perdure_core.contracts.shapes import ANY, LIMITS, ClassNamed, Mismatch, Schema, Shape
from perdure_core.ir.json_schemas import validator_for

_OWN_KEYWORDS = frozenset("""
    $defs $ref additionalProperties allOf anyOf enum format items prefixItems properties required
    type x-alias x-class x-family x-keys x-python
""".split()).union(LIMITS)
_JSON_SCALARS = (type(None), bool, int, float, str)


def is_plain_json(schema: Schema) -> bool:
    """Whether it has a keyword beyond Perdure's own. `$id` is one, so that marks any schema."""
    return any(key not in _OWN_KEYWORDS and not key.startswith("x-") for key in schema)


class PlainJson(Shape):
    expected = "JSON that fits its schema"

    def __init__(self, schema: Schema, root: Schema) -> None:
        shared = {} if "$id" in schema else {"$defs": root.get("$defs", {})}
        self._validator = validator_for(shared | schema)

    def check(self, value: Any, seen: set[int]) -> None:
        _check_is_json(value)
        try:
            self._validator.validate(value)
        except jsonschema_rs.ValidationError as error:
            raise Mismatch(error.message, *reversed(error.instance_path)) from None
        except ValueError:
            raise Mismatch("expected JSON, which this is not or nests too deeply to be") from None

    def read(self, data: Any, class_named: ClassNamed) -> Any:
        return self.checked(ANY.read(data, class_named))


def _check_is_json(value: Any) -> None:
    """The validator would take NaN for null and a tuple for a list."""
    if type(value) in (dict, list):
        for key, item in value.items() if type(value) is dict else enumerate(value):
            try:
                _check_is_json(item)
            except Mismatch as mismatch:
                mismatch.path.append(key)
                raise
    elif type(value) not in _JSON_SCALARS or type(value) is float and value - value != 0:
        raise Mismatch(f"expected JSON, got {type(value).__name__}")
