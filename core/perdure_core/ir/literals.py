"""Python constants to `const` nodes and back."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from perdure_core.ir.nodes import Node

_READERS: dict[str, Callable[[str], Any]] = {
    "none": lambda text: None,
    "ellipsis": lambda text: ...,
    "bool": lambda text: text == "true",
    "int": lambda text: int(text, 0),
    "float": float,
    "complex": complex,
    "str": str,
    "surrogates": lambda text: bytes.fromhex(text).decode("utf-8", "surrogatepass"),
    "bytes": bytes.fromhex,
}


def literal(value: Any) -> Node:
    """The node for a constant. Raises `TypeError` for any other value."""
    kind, text = type(value).__name__, ""
    if value is None:
        kind = "none"
    elif type(value) is bool:
        text = str(value).lower()
    elif type(value) is int:
        # Python limits conversion between huge integers and decimal text.
        text = str(value) if value.bit_length() < 2000 else hex(value)
    elif type(value) in (float, complex):
        text = repr(value)
    elif type(value) is bytes:
        text = value.hex()
    elif type(value) is str:
        text = value
        try:
            value.encode()
        except UnicodeEncodeError:
            kind, text = "surrogates", value.encode("utf-8", "surrogatepass").hex()
    elif value is not ...:
        raise TypeError(f"a {kind} is not a literal")
    return {"op": "const", "type": kind, "value": text}


def value_of(node: Node) -> Any:
    return _READERS[node["type"]](node["value"])


def text_of(node: Node | None) -> str | None:
    """The string that a node spells out, if it is a string literal."""
    return node["value"] if node and node["op"] == "const" and node["type"] == "str" else None
