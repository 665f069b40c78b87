"""Whether a JSON value is a well-formed Plan."""

from __future__ import annotations

import functools
from collections.abc import Iterator
from typing import Any

import jsonschema_rs

from perdure_core.errors import PlanError
from perdure_core.ir.allowlist import ALLOWED, REFUSED_ATTRIBUTES
from perdure_core.ir.literals import value_of
from perdure_core.ir.nodes import FIELDS, IR_VERSION, Node, walk_definitions
from perdure_core.ir.schema import ir_schema

MAX_DEPTH = 240
MAX_VALUES = 5_000_000


@functools.cache
def _validator() -> Any:
    return jsonschema_rs.Draft202012Validator(ir_schema())


def check_size(value: Any) -> None:
    """Refuse what later recursion could not survive."""
    level, count = [value], 0
    for _ in range(MAX_DEPTH):
        level = [
            child
            for item in level
            for child in (
                item.values() if type(item) is dict else item if type(item) is list else ()
            )
        ]
        count += len(level)
        if count > MAX_VALUES:
            raise PlanError(f"the Plan has over {MAX_VALUES:,} parts; move data into a step")
        if not level:
            return
    raise PlanError(f"the Plan nests deeper than {MAX_DEPTH} levels; split the deepest expression")


def validate(ir: Any) -> None:
    if not isinstance(ir, dict) or ir.get("ir") != IR_VERSION:
        found = ir.get("ir") if isinstance(ir, dict) else None
        raise PlanError(f"the Plan's format is {found!r}, and this Perdure reads {IR_VERSION!r}")
    check_size(ir)
    if not _validator().is_valid(ir):
        error = next(_validator().iter_errors(ir))
        pointer = "".join(f"/{part}" for part in error.instance_path)
        raise PlanError(f"the Plan is malformed at {pointer or '/'}: {error.message[:300]}")
    for problem in _problems(ir):
        raise PlanError(f"the Plan is malformed: {problem}")


def _problems(ir: Node) -> Iterator[str]:
    definitions, steps = ir["definitions"], ir["steps"]
    if definitions.get(ir["entry"], {}).get("op") != "flow":
        yield f"its entry {ir['entry']!r} is not a flow"
    contracts = [step[side] for step in steps.values() for side in ("input", "output")]
    sites: set[str] = set()
    for owner, node in walk_definitions(definitions):
        op, name = node["op"], node.get("name")
        if op == "ref" and name not in definitions:
            yield f"{owner} uses {name!r}, which is not defined"
        elif op == "step" and name not in steps:
            yield f"{owner} calls the step {name!r}, which is not declared"
        elif op == "std" and name not in ALLOWED:
            yield f"{owner} uses {name!r}, which is not on the allow-list"
        elif op == "attr" and name in REFUSED_ATTRIBUTES:
            yield f"{owner} uses the attribute {name!r}, which is refused"
        elif op == "const":
            try:
                value_of(node)
            except ValueError:
                yield f"{owner} has a broken {node['type']} literal"
        elif op == "flow":
            contracts += [node["input"], node["output"]]
            if node["compensated"] is not None and node["compensated"] not in steps:
                yield f"the outcome step of {owner} is not declared"
        elif op == "message":
            contracts.append(node["contract"])
        if name and str(FIELDS[op]["name"]).startswith("identifier"):
            if not name.isidentifier() or name.startswith(
                ("__perdure", "__builtins__", "__import__")
            ):
                yield f"{owner} uses {name!r}, which cannot be a name"
        if (site := node.get("site")) is not None:
            if site in sites:
                yield f"the site {site!r} occurs twice"
            sites.add(site)
    for contract in contracts:
        yield from _contract_problems(contract)


def _contract_problems(contract: Node) -> Iterator[str]:
    if not _meta_validator().is_valid(contract):
        yield "a contract is not a valid JSON Schema"
        return
    local = {f"#/$defs/{name}" for name in contract.get("$defs", {})}
    stack: list[Any] = [contract]
    while stack:
        item = stack.pop()
        if isinstance(item, dict):
            if isinstance(item.get("$ref"), str) and item["$ref"] not in local:
                yield f"a contract refers to {item['$ref']!r}, outside its own $defs"
            stack += item.values()
        elif isinstance(item, list):
            stack += item


@functools.cache
def _meta_validator() -> Any:
    return jsonschema_rs.Draft202012Validator(
        {"$ref": "https://json-schema.org/draft/2020-12/schema"}  # bundled with the library
    )
