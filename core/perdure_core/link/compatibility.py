"""Whether a revision can stand behind a stub. It may accept more, and promise more."""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

from perdure_core.contracts.fit import Crossing, misfit
from perdure_core.ir.bindings import bindings_of
from perdure_core.ir.nodes import Node

Definitions = dict[str, Node]


class _Side(NamedTuple):
    contract: Node
    definitions: Definitions


def own_defaults(stub: Node) -> dict[str, Node]:
    """The defaults that the stub fills in. For `...`, the module's own default applies."""
    return {
        param["name"]: param["default"]
        for param in stub["params"]
        if param["default"] and param["default"].get("type") != "ellipsis"
    }


def classes_of(contract: Node) -> dict[str, Node]:
    """The schema of each class that a contract names."""
    described = contract.get("$defs", {}).values()
    return {each["x-class"]: each for each in described if type(each) is dict and "x-class" in each}


def incompatibility(stub: Node, callers: Definitions, revision: Node) -> str | None:
    """The first reason why not, with its field. `callers` are the definitions around the stub."""
    own = revision["definitions"]
    flow = own[revision["entry"]]
    given = stub["input"] | {"required": [*stub["input"]["required"], *own_defaults(stub)]}
    for problem in _problems(_Side(given, callers), _Side(flow["input"], own), "input"):
        return f"its arguments do not fit: {problem}"
    for problem in _problems(_Side(flow["output"], own), _Side(stub["output"], callers), "result"):
        return f"its result does not fit: {problem}"
    return None


def _problems(given: _Side, wanted: _Side, crossing: Crossing) -> Iterator[str]:
    yield from filter(None, [misfit(given.contract, wanted.contract, crossing)])
    sent, taken = classes_of(given.contract), classes_of(wanted.contract)
    # The two sides' copies of a class are matched by name as a value crosses.
    for name in sorted(sent.keys() ^ taken.keys()):
        if ":" in name and sent and taken:
            yield f"one side has two classes named {name.partition(':')[0]}; rename one"
    for name in sorted(sent.keys() & taken.keys()):
        family = sent[name].get("x-family")
        if family != taken[name].get("x-family"):
            yield f"{name} is a {family} on one side, a {taken[name].get('x-family')} on the other"
        elif family == "object" and name in given.definitions:
            yield f"{name} declares no fields to compare; make it a dataclass or a model"
        elif family == "enum":
            for member in sorted(_members(name, given) - _members(name, wanted)):
                yield f"{name}.{member} is known to one side only"


def _members(name: str, side: _Side) -> set[str]:
    enum = side.definitions.get(name, {})
    assigned = [member for member in enum.get("body", ()) if member["op"] == "assign"]
    return {each for each in enum.get("fields") or bindings_of(assigned) if each[0] != "_"}
