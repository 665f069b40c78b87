"""The operations of the IR, as one table. The JSON Schema and every walk derive from it.

A field's type is a group, a scalar, or a tuple of choices. `?` allows null and `*` makes a list.
Every field is always present, so a program has one spelling.
"""

from __future__ import annotations

import contextlib
import sys
from collections.abc import Callable, Iterator
from typing import Any

Node = dict[str, Any]
Fields = dict[str, str | tuple[str, ...]]

IR_VERSION = "perdure.ir/1"

BINARY = ("+", "-", "*", "/", "//", "%", "**", "@", "<<", ">>", "&", "|", "^")
COMPARISONS = ("==", "!=", "<", "<=", ">", ">=", "is", "is not", "in", "not in")
PARAMETER_KINDS = ("positional", "either", "star", "keyword", "double_star")
LITERALS = ("none", "bool", "int", "float", "complex", "str", "surrogates", "bytes", "ellipsis")
FAMILIES = ("object", "dataclass", "model", "tuple", "enum", "exception")

_DEF: Fields = {
    "name": "identifier",
    "async": "flag",
    "decorators": "expression*",
    "params": "param*",
    "body": "statement*",
}
_CLASS: Fields = {
    "name": "identifier",
    "decorators": "expression*",
    "bases": "expression*",
    "keywords": "keyword*",
    "body": "member*",
}
_ASSIGN: Fields = {"targets": "expression*", "value": "expression"}

GROUPS: dict[str, dict[str, Fields]] = {
    "expression": {
        # Literals are tagged text, because RFC 8785 merges 1 with 1.0 and has no big integers.
        "const": {"type": LITERALS, "value": "text"},
        "name": {"name": "identifier"},
        "ref": {"name": "text"},
        "std": {"name": "text"},
        "step": {"name": "text"},
        "message": {"kind": ("signal", "request"), "name": "text?", "contract": "contract"},
        "attr": {"value": "expression", "name": "identifier"},
        "index": {"value": "expression", "index": "expression"},
        "slice": {"lower": "expression?", "upper": "expression?", "stride": "expression?"},
        "binary": {"operator": BINARY, "left": "expression", "right": "expression"},
        "unary": {"operator": ("+", "-", "~", "not"), "value": "expression"},
        "logic": {"operator": ("and", "or"), "values": "expression*"},
        "compare": {"left": "expression", "links": "link*"},
        "choose": {"test": "expression", "then": "expression", "otherwise": "expression"},
        "call": {"function": "expression", "args": "expression*", "keywords": "keyword*"},
        "star": {"value": "expression"},
        "list": {"items": "expression*"},
        "tuple": {"items": "expression*"},
        "set": {"items": "expression*"},
        "dict": {"entries": "entry*"},
        "template": {"parts": "expression*"},
        "format": {"value": "expression", "conversion": ("", "r", "s", "a"), "spec": "expression?"},
        "comprehension": {
            "kind": ("list", "set", "dict", "generator"),
            "clauses": "clause*",
            "key": "expression?",
            "value": "expression",
        },
        "lambda": {"params": "param*", "value": "expression"},
        "bind": {"name": "identifier", "value": "expression"},
        "await": {"site": "text", "value": "expression"},
    },
    "statement": {
        "do": {"value": "expression"},
        "assign": _ASSIGN,
        "update": {"target": "expression", "operator": BINARY, "value": "expression"},
        "declare": {"name": "identifier"},
        "nonlocal": {"name": "identifier"},
        "delete": {"target": "expression"},
        "return": {"value": "expression?"},
        "raise": {"value": "expression?", "cause": "expression?"},
        "assert": {"test": "expression", "message": "expression?"},
        "break": {},
        "continue": {},
        "if": {"branches": "branch*", "otherwise": "statement*"},
        "while": {"test": "expression", "body": "statement*", "otherwise": "statement*"},
        "for": {
            "site": "text?",  # set for `async for`
            "target": "expression",
            "source": "expression",
            "body": "statement*",
            "otherwise": "statement*",
        },
        "with": {
            "site": "text?",  # set for `async with`
            "manager": "expression",
            "target": "expression?",
            "body": "statement*",
        },
        "try": {
            "groups": "flag",  # `except*`
            "body": "statement*",
            "handlers": "handler*",
            "otherwise": "statement*",
            "finally": "statement*",
        },
        "match": {"subject": "expression", "cases": "case*"},
        "def": _DEF,
    },
    "pattern": {
        "equals": {"value": "expression"},
        "sequence": {"patterns": "pattern*"},
        "mapping": {"keys": "expression*", "patterns": "pattern*", "name": "identifier?"},
        "instance": {
            "type": "expression",
            "patterns": "pattern*",
            "names": "identifier*",
            "named": "pattern*",
        },
        "rest": {"name": "identifier?"},
        "capture": {"pattern": "pattern?", "name": "identifier?"},
        "alternatives": {"patterns": "pattern*"},
    },
    "member": {
        "def": _DEF,
        "class": _CLASS,
        "assign": _ASSIGN,
        "field": {"name": "identifier", "annotation": "expression", "value": "expression?"},
        # A member that was left out of the Plan. Using it suspends the Run.
        "absent": {"name": "identifier"},
    },
    "definition": {
        "def": _DEF,
        "class": _CLASS,
        "constant": {"value": "expression"},
        "flow": {
            "params": "param*",
            "body": "statement*",
            "input": "contract",
            "output": "contract",
            "compensated": "text?",
        },
        # A module's stub. Linking sets `revision`, and `flow`, a `ref` to that revision's entry.
        "use": {
            "module": "text",
            "pin": "text?",
            "revision": "text?",
            "params": "param*",
            "flow": "expression?",
            "input": "contract",
            "output": "contract",
        },
        # A class that is known by its shape alone, such as one from another package.
        "data": {
            "name": "text",
            "family": FAMILIES,
            "bases": "expression*",
            "fields": "text*",
            "values": "expression*",
            "absent": "text*",
        },
    },
    "param": {"param": {"name": "identifier", "kind": PARAMETER_KINDS, "default": "expression?"}},
    "keyword": {"keyword": {"name": "identifier?", "value": "expression"}},
    "entry": {"entry": {"key": "expression?", "value": "expression"}},
    "link": {"link": {"operator": COMPARISONS, "value": "expression"}},
    "clause": {"clause": {"source": "expression", "target": "expression", "tests": "expression*"}},
    "branch": {"branch": {"test": "expression", "body": "statement*"}},
    "handler": {"handler": {"type": "expression?", "name": "identifier?", "body": "statement*"}},
    "case": {"case": {"pattern": "pattern", "guard": "expression?", "body": "statement*"}},
}

FIELDS: dict[str, Fields] = {op: fields for ops in GROUPS.values() for op, fields in ops.items()}
CHILD_FIELDS: dict[str, tuple[str, ...]] = {
    op: tuple(
        name
        for name, kind in fields.items()
        if isinstance(kind, str) and kind.rstrip("?*") in GROUPS
    )
    for op, fields in FIELDS.items()
}


def children(node: Node) -> list[Node]:
    found: list[Node] = []
    for name in CHILD_FIELDS.get(node["op"], ()):
        child = node[name]
        if type(child) is list:
            found += child
        elif child is not None:
            found.append(child)
    return found


def rebuilt(
    node: Node, one: Callable[[Node], Node], many: Callable[[list[Node]], list[Node]], given: Node
) -> Node:
    """A copy with the table's fields alone, and each child converted unless it is `given`."""
    op = node["op"]
    copy = {"op": op, **{field: node[field] for field in FIELDS[op]}, **given}
    for field in CHILD_FIELDS[op]:
        child = node[field]
        if field not in given and child is not None:
            copy[field] = many(child) if type(child) is list else one(child)
    return copy


def walk(*roots: Node) -> Iterator[Node]:
    """Every node, parents first, in the table's order."""
    stack = list(reversed(roots))
    while stack:
        node = stack.pop()
        yield node
        stack += reversed(children(node))


def walk_definitions(definitions: dict[str, Node]) -> Iterator[tuple[str, Node]]:
    """Every node of a Plan. A node's position in this walk, from 1, is its *place*."""
    for name in sorted(definitions):
        for node in walk(definitions[name]):
            yield name, node


@contextlib.contextmanager
def deep_recursion() -> Iterator[None]:
    """Parsers and compilers recurse several frames for each `elif` and each chained operator."""
    limit = sys.getrecursionlimit()
    sys.setrecursionlimit(max(limit, 6000))
    try:
        yield
    finally:
        sys.setrecursionlimit(limit)
