"""Whether a JSON value is a well-formed Plan."""

from __future__ import annotations

import functools
from collections.abc import Container, Iterator
from typing import Any

import jsonschema_rs
import msgspec

from perdure_core.contracts.contract import Contract
from perdure_core.errors import PlanError, describe
from perdure_core.ir.allowlist import ALLOWED, REFUSED_ATTRIBUTES
from perdure_core.ir.bindings import bindings_of, locals_of
from perdure_core.ir.json_schemas import schema_problem
from perdure_core.ir.literals import value_of
from perdure_core.ir.nodes import FIELDS, IR_VERSION, Node, children, walk_definitions
from perdure_core.ir.schema import ir_schema
from perdure_core.link.names import MODULE_NAME, REVISION, namespace_of

MAX_DEPTH = 240
MAX_VALUES = 5_000_000

#: The lists that mean nothing with fewer items than this.
_AT_LEAST = {
    "alternatives": ("patterns", 2),
    "assign": ("targets", 1),
    "compare": ("links", 1),
    "comprehension": ("clauses", 1),
    "if": ("branches", 1),
    "logic": ("values", 2),
    "match": ("cases", 1),
}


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
    try:
        msgspec.json.encode(ir)
    except (TypeError, ValueError) as error:
        raise PlanError(f"the Plan is not JSON in UTF-8: {describe(error)}") from None
    if not _validator().is_valid(ir):
        first = next(_validator().iter_errors(ir))
        pointer = "".join(f"/{part}" for part in first.instance_path)
        raise PlanError(f"the Plan is malformed at {pointer or '/'}: {first.message[:300]}")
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
        elif op == "use":
            contracts += [node["input"], node["output"]]
            yield from (f"{owner} {problem}" for problem in _stub_problems(node, definitions))
        elif op == "message":
            contracts.append(node["contract"])
        if op in _AT_LEAST and len(node[_AT_LEAST[op][0]]) < _AT_LEAST[op][1]:
            yield f"{owner} has too few {_AT_LEAST[op][0]} in one {op!r}"
        if name and str(FIELDS[op]["name"]).startswith("identifier"):
            if not name.isidentifier() or name.startswith(
                ("__perdure", "__builtins__", "__import__")
            ):
                yield f"{owner} uses {name!r}, which cannot be a name"
        if (site := node.get("site")) is not None:
            if site in sites:
                yield f"the site {site!r} occurs twice"
            sites.add(site)
    for owner, definition in definitions.items():
        for name in _unbound_names(definition):
            yield f"{owner} uses the variable {name!r}, which nothing binds"
    for contract in contracts:
        yield from _contract_problems(contract)
    for name, declared in (*steps.items(), *definitions.items()):
        if "input" in declared and not _describes_parameters(declared):
            yield f"the input contract of {name} does not describe its parameters"


def _stub_problems(stub: Node, definitions: dict[str, Node]) -> Iterator[str]:
    if not MODULE_NAME.fullmatch(stub["module"]):
        yield "does not name a module"
    if not all(
        each is None or REVISION.fullmatch(each) for each in (stub["pin"], stub["revision"])
    ):
        yield "has a malformed revision"
    if stub["flow"] is not None or stub["revision"] is not None:
        name = stub["flow"]["name"] if stub["flow"] and stub["flow"]["op"] == "ref" else ""
        is_flow = definitions.get(name, {}).get("op") == "flow"
        if not (stub["revision"] and is_flow and namespace_of(name) == stub["module"]):
            yield "is not linked to a flow of its module"


def _describes_parameters(declared: Node) -> bool:
    contract, names = declared["input"], sorted(param["name"] for param in declared["params"])
    is_record = contract.get("type") == "object" and {"properties", "required"} <= contract.keys()
    return is_record and sorted(contract["properties"]) == names


def _unbound_names(definition: Node) -> Iterator[str]:
    """Such a name would be looked up outside the Plan."""
    stack: list[tuple[Node, tuple[Container[str], ...]]] = [(definition, ())]
    while stack:
        node, scopes = stack.pop()
        if node["op"] == "name":
            if not any(node["name"] in scope for scope in scopes):
                yield node["name"]
            continue
        if node["op"] == "class":
            scopes = ({"__class__", *bindings_of(node["body"])}, *scopes)
        elif own := locals_of(node):
            scopes = (own, *scopes)
        stack += [(child, scopes) for child in children(node)]


def _contract_problems(contract: Node) -> Iterator[str]:
    if not _meta_validator().is_valid(contract):
        yield "a contract is not a valid JSON Schema"
        return
    local = {f"#/$defs/{name}" for name in contract.get("$defs", {})}
    stack: list[Any] = [contract]
    while stack:
        item = stack.pop()
        if isinstance(item, dict) and isinstance(item.get("$id"), str):
            yield from filter(None, [schema_problem(item)])  # a document of its own
        elif isinstance(item, dict):
            if isinstance(item.get("$ref"), str) and item["$ref"] not in local:
                yield f"a contract refers to {item['$ref']!r}, outside its own $defs"
            if isinstance(item.get("$dynamicRef"), str):
                yield "a contract has a $dynamicRef, which could lead outside it"
            stack += item.values()
        elif isinstance(item, list):
            stack += item
    Contract(contract, "a step, flow or wait").prepare()


@functools.cache
def _meta_validator() -> Any:
    return jsonschema_rs.Draft202012Validator(
        {"$ref": "https://json-schema.org/draft/2020-12/schema"}  # bundled with the library
    )
