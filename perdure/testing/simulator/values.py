"""Values made up from contracts. They lean on the Plan's own literals, to reach its branches."""

from __future__ import annotations

import re
import uuid
from collections.abc import Sequence
from datetime import timedelta
from random import Random
from typing import Any

from perdure.testing.simulator.loop import EPOCH
from perdure_core.contracts.contract import Contract
from perdure_core.contracts.formats import FORMATS
from perdure_core.errors import ContractError, UsageError
from perdure_core.ir.literals import value_of
from perdure_core.ir.nodes import walk
from perdure_runtime.catalog import OpenPlan
from perdure_runtime.machine.library.recorded import moment

Schema = dict[str, Any]

_TRIES = 40
#: Below this depth, collections are empty and choices take their simplest option.
_DEPTH = 5
#: For text that a pattern or a validator limits.
_LIKELY_TEXT = ("a@example.com", "https://example.com/a", "12345", "abc", "ABC", "AB-123", "a")


class Values:
    def __init__(self, plan: OpenPlan) -> None:
        self._plan = plan
        nodes = walk(*plan.plan.ir["definitions"].values())
        literals = [value_of(node) for node in nodes if node["op"] == "const"]
        self.words = sorted({v for v in literals if type(v) is str and v and " " not in v})
        self.numbers = sorted({v for v in literals if type(v) in (int, float) and abs(v) < 1e9})

    def fitting(
        self, contract: Contract, random: Random, fix: str, given: dict[str, Any] | None = None
    ) -> Any:
        """With `given`, the contract is a flow's input, and only what is missing is made up."""
        problem = None
        for attempt in range(_TRIES):
            maker = _Maker(self, contract.schema, random, attempt)
            data = maker.make(contract.schema, 0) if given is None else maker.input(given)
            try:
                return self._plan.read(contract, data)
            except ContractError as error:
                problem = error
        if given and problem and problem.pointer[1:].partition("/")[0] in given:
            raise problem
        raise UsageError(f"no value could be made up for {problem}; {fix}")


def _matching(pattern: str) -> Sequence[str]:
    try:
        return [text for text in _LIKELY_TEXT if re.search(pattern, text)] or _LIKELY_TEXT
    except re.error:  # pydantic reads patterns in another dialect
        return _LIKELY_TEXT


class _Maker:
    """Makes JSON. Later attempts leave out optional fields, and try likelier text."""

    def __init__(self, values: Values, root: Schema, random: Random, attempt: int) -> None:
        self._values, self._root, self._random, self._attempt = values, root, random, attempt

    def input(self, given: dict[str, Any]) -> dict[str, Any]:
        missing = [name for name in self._root["required"] if name not in given]
        return {name: self.make(self._root["properties"][name], 1) for name in missing} | given

    def make(self, schema: Any, depth: int) -> Any:
        if not isinstance(schema, dict) or not schema or depth > 4 * _DEPTH:
            return self._text({})
        if "$ref" in schema:
            return self.make(self._root["$defs"][schema["$ref"].removeprefix("#/$defs/")], depth)
        if options := schema.get("anyOf") or schema.get("allOf"):
            simple = [each for each in options if "$ref" not in each] if depth > _DEPTH else None
            return self.make(self._random.choice(simple or options), depth)
        if "enum" in schema:
            return self._random.choice(schema["enum"])
        if schema.get("format") in FORMATS:
            return self._formatted(schema)
        match schema.get("type"):
            case "null":
                return None
            case "boolean":
                return self._random.random() < 0.7  # so that most Runs get past an approval
            case "integer":
                return self._number(schema, 1)
            case "number":
                return self._number(schema, 100) / 100
            case "array":
                return self._array(schema, depth + 1)
            case "object":
                return self._object(schema, depth + 1)
        return self._random.randint(0, 3) if "x-class" in schema else self._text(schema)

    def _number(self, schema: Schema, scale: int) -> int:
        """In units of 1/scale. Mostly small, since it may be the length of a loop."""
        random = self._random
        if self._values.numbers and random.random() < 0.4:
            number = round(random.choice(self._values.numbers) * scale) + random.randint(-1, 1)
        else:
            number = random.randint(scale, 5 * scale if scale == 1 else 1000 * scale)
        floor = schema.get("minimum", schema.get("exclusiveMinimum"))
        ceiling = schema.get("maximum", schema.get("exclusiveMaximum"))
        high = None if ceiling is None else int(ceiling * scale) - ("maximum" not in schema)
        if floor is None:
            low = 1 if high is None or high > 0 else high - 10 * scale
        else:
            low = int(floor * scale) + ("minimum" not in schema)
        if low <= number and (high is None or number <= high):
            return int(number)
        return random.randint(low, low + 4 * scale if high is None else max(low, high))

    def _text(self, schema: Schema) -> str:
        random = self._random
        if "pattern" in schema:
            text = random.choice(_matching(schema["pattern"]))
        elif self._attempt and random.random() < 0.7:
            text = random.choice(_LIKELY_TEXT)
        elif self._values.words and random.random() < 0.4:
            text = random.choice(self._values.words)
        else:
            text = f"s{random.getrandbits(20)}"
        return text.ljust(schema.get("minLength", 0), "0")[: schema.get("maxLength")]

    def _formatted(self, schema: Schema) -> Any:
        random = self._random
        match schema["format"]:
            case "decimal":
                return f"{self._number(schema, 100) / 100:.2f}"
            case "date-time" | "date" as name:
                when = moment(EPOCH) + timedelta(hours=random.randint(-48, 480))
                return (when if name == "date-time" else when.date()).isoformat()
            case "duration":
                return random.choice((1, 60, 3600, 86400))
            case "uuid":
                return str(uuid.UUID(int=random.getrandbits(128), version=4))
            case "base64":
                return random.randbytes(4).hex()
        return FORMATS[schema["format"]].example.strip('"')

    def _length(self, schema: Schema, of: str, depth: int) -> int:
        wanted = 0 if depth > _DEPTH else self._random.randint(1, 3)
        return int(min(max(wanted, schema.get(f"min{of}", 0)), schema.get(f"max{of}", 2**31)))

    def _array(self, schema: Schema, depth: int) -> list[Any]:
        if schema.get("items") is False:
            return [self.make(item, depth) for item in schema.get("prefixItems", ())]
        length = self._length(schema, "Items", depth)
        return [self.make(schema.get("items"), depth) for _ in range(length)]

    def _object(self, schema: Schema, depth: int) -> dict[Any, Any]:
        if "properties" in schema:
            # A field that is left out may get a default from the real clock, which no seed repeats.
            brief = self._attempt >= _TRIES // 2 or depth > _DEPTH
            names = schema.get("required", ()) if brief else sorted(schema["properties"])
            return {name: self.make(schema["properties"][name], depth) for name in names}
        length, items = self._length(schema, "Properties", depth), schema.get(
            "additionalProperties"
        )
        keys = [self.make(schema.get("x-keys"), depth) for _ in range(length)]
        return {key: self.make(items, depth) for key in keys if not isinstance(key, list | dict)}
