"""What the machine asks of whoever drives it, besides the operations that are due."""

from __future__ import annotations

from typing import Literal, NamedTuple


class Abort(NamedTuple):
    """Stop an attempt whose result is no longer wanted."""

    operation: int


class Output(NamedTuple):
    """Something for clients to read. It is stored with the events that led to it."""

    kind: Literal["value", "reply", "chunk", "progress", "incident"]
    name: str
    value: bytes


class Log(NamedTuple):
    """Spoken once, after the commit. `level` is None for `print`."""

    level: int | None
    logger: str | None
    text: str
    place: int
