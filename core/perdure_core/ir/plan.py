"""A sealed Plan: validated IR and its id, with source positions beside it."""

from __future__ import annotations

import bisect
import hashlib
import re
from dataclasses import dataclass, field
from typing import Any

import msgspec
import rfc8785

from perdure_core.errors import PlanError
from perdure_core.ir.nodes import IR_VERSION, Node, walk_definitions
from perdure_core.ir.validation import validate

_DOMAIN = b"perdure.plan/1\x00"
#: A float, a long integer, or a character that UTF-16 sorts differently.
_MAY_NOT_BE_CANONICAL = re.compile(rb"[:,\[]-?(?:\d+[.e][-+e\d]+|\d{16,})[,\]}]|[\xf0-\xf4]")


class Origin(msgspec.Struct, frozen=True):
    """Where a definition was written. `first` is its first place."""

    name: str
    first: int
    file: str
    module: str
    qualname: str


class SourceMap(msgspec.Struct, frozen=True):
    """Positions for messages, and hints for finding the user's classes. No part of the id."""

    origins: list[Origin] = []
    lines: list[int] = []

    def origin_at(self, place: int) -> Origin | None:
        index = bisect.bisect_right(self.origins, place, key=lambda origin: origin.first)
        return self.origins[index - 1] if index else None

    def position(self, place: int) -> tuple[str, int] | tuple[None, None]:
        origin = self.origin_at(place)
        if origin is None or place > len(self.lines):
            return None, None
        return origin.file, self.lines[place - 1]


@dataclass(frozen=True, eq=False)
class Plan:
    id: str
    ir: Node = field(repr=False)
    source: SourceMap = field(repr=False)

    @property
    def entry(self) -> str:
        return str(self.ir["entry"])

    def to_json(self) -> dict[str, Any]:
        return {"plan_id": self.id, **self.ir, "source": msgspec.to_builtins(self.source)}

    @staticmethod
    def from_json(document: Any, validated: bool = True) -> Plan:
        """Load what `to_json` gave, refusing it if it was changed since.

        Without `validated`, only its id is checked, which is enough for one that was sealed here.
        """
        if not isinstance(document, dict) or "plan_id" not in document:
            raise PlanError(
                "this is not a Plan: it has no plan_id; make one with `perdure compile`"
            )
        ir = {key: value for key, value in document.items() if key not in ("plan_id", "source")}
        try:
            source = msgspec.convert(document.get("source", {}), SourceMap)
        except msgspec.ValidationError as error:
            raise PlanError(f"the Plan's source map is malformed: {error}") from None
        if "cymule" in ir:  # its id covers the candidate, from which the IR is made again
            from perdure_core.cymule.lowering import seal_cymule

            plan = seal_cymule(ir["cymule"])
        else:
            plan = seal(ir, source) if validated else Plan(id_of(ir), ir, source)
        if plan.id != document["plan_id"] or plan.ir != ir:
            raise PlanError(
                "the Plan does not match its plan_id, so it was changed after it was sealed; "
                "compile it again from its source"
            )
        return plan


def seal(ir: Node, source: SourceMap) -> Plan:
    validate(ir)
    return Plan(_digest(_canonical(ir)), ir, source)


def short_id(plan_id: str) -> str:
    """Enough of an id to name a Plan on the command line."""
    return plan_id[: len("sha256:") + 12]


def id_of(ir: Node) -> str:
    """For IR made from the parts of sealed Plans. Plain sorted JSON is most often canonical."""
    plain = msgspec.json.encode(ir, order="sorted")
    return _digest(_canonical(ir) if _MAY_NOT_BE_CANONICAL.search(plain) else plain)


def _canonical(ir: Node) -> bytes:
    try:
        return rfc8785.dumps(ir)
    except rfc8785.CanonicalizationError as error:
        raise PlanError(f"the Plan has no canonical form: {error}") from None


def _digest(canonical: bytes) -> str:
    return "sha256:" + hashlib.sha256(_DOMAIN + canonical).hexdigest()


def seal_positioned(
    entry: str,
    steps: dict[str, Node],
    definitions: dict[str, Node],
    homes: dict[str, tuple[str, str, str]],
) -> Plan:
    """Seal a front end's tree, moving each node's `at` out into the source map.

    `homes` gives each definition's file, module and qualified name.
    """
    source = SourceMap()
    for place, (name, node) in enumerate(walk_definitions(definitions), 1):
        if node is definitions[name]:
            source.origins.append(Origin(name, place, *homes[name]))
        at = node.pop("at", None)
        source.lines.append(at[0] if at else source.lines[-1] if source.lines else 0)
    ir = {
        "ir": IR_VERSION,
        "entry": entry,
        "steps": dict(sorted(steps.items())),
        "definitions": dict(sorted(definitions.items())),
    }
    return seal(ir, source)
