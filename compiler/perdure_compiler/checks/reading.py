"""What the checks need to see in a tree."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import NamedTuple

from perdure_core.ir.nodes import Node, children
from perdure_core.ir.reading import without_options

_NOTHING: Node = {"op": "", "name": ""}


class Problem(NamedTuple):
    node: Node
    code: str
    message: str
    help: str


def callee_of(node: Node) -> Node:
    """What a call calls, looking through `.options(...)`."""
    return without_options(node["function"]) if node["op"] == "call" else _NOTHING


def staged_by(node: Node) -> Node:
    """The step of `step.stage(...)`."""
    callee = callee_of(node)
    is_stage = callee["op"] == "attr" and callee["name"] == "stage"
    step = without_options(callee["value"]) if is_stage else _NOTHING
    return step if step["op"] == "step" else _NOTHING


def std_called(node: Node) -> str:
    callee = callee_of(node)
    return str(callee["name"]) if callee["op"] == "std" else ""


def outside(nodes: list[Node], is_barrier: Callable[[Node], bool]) -> Iterator[Node]:
    """A walk that leaves out each barrier and all that is inside it."""
    stack = nodes[::-1]
    while stack:
        node = stack.pop()
        if not is_barrier(node):
            yield node
            stack += reversed(children(node))
