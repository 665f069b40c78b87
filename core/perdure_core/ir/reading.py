"""Questions about a tree that the compiler, the diff and migration all ask."""

from __future__ import annotations

from typing import Any

from perdure_core.ir.nodes import CHILD_FIELDS, FIELDS, Node, walk

Spelling = tuple[Any, ...]

#: Site ids follow from the code, and contracts are compared on their own.
_UNSPELLED = ("site", "contract", "input", "output")


def without_options(node: Node) -> Node:
    """The `charge` of `charge.options(...)`."""
    while node["op"] == "call" and _is_attribute(node["function"], "options"):
        node = node["function"]["value"]
    return node


def without_stage(node: Node) -> Node:
    """The `charge` of `charge.stage`, with or without options."""
    return without_options(node["value"] if _is_attribute(node, "stage") else node)


def _is_attribute(node: Node, name: str) -> bool:
    return bool(node["op"] == "attr" and node["name"] == name)


def listed(field: Any) -> list[Node]:
    return field if isinstance(field, list) else [field] * (field is not None)


def spelled(*roots: Node) -> Spelling:
    """Equal for code that is written alike. Site ids are digests of it."""
    return tuple(
        (node["op"], *(_field(node, name) for name in FIELDS[node["op"]] if name not in _UNSPELLED))
        for node in walk(*roots)
    )


def _field(node: Node, name: str) -> Any:
    if name in CHILD_FIELDS[node["op"]]:
        return len(listed(node[name]))
    return tuple(node[name]) if isinstance(node[name], list) else node[name]
