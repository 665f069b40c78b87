"""The pieces of a Plan while it is being built."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any

from perdure_compiler.python.scopes import Scope
from perdure_core.ir.nodes import Node


@dataclass(eq=False)
class Unit:
    """One definition, or one member of a class, and the way by which it was reached."""

    name: str
    scope: Scope
    node: Node
    live: Any
    via: tuple[str, ...]
    #: The key of the nearest optional unit on that way. None if the flow surely needs this one.
    excuse: object
    member: Node | None = None
    index: int = 0
    variable: str = ""
    done: bool = False
    members: dict[int, Node] = field(default_factory=dict)
    owner: Unit | None = None

    @property
    def home(self) -> tuple[str, str, str]:
        """Its file, module and qualified name."""
        file = self.scope.source.file
        if isinstance(self.live, type) and not self.variable:
            return file, self.live.__module__, self.live.__qualname__
        return file, self.scope.module_name, self.variable or self.node["name"]
