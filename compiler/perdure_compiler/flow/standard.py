"""The standard modules in a `.flow` file: what it names is copied in, already compiled."""

from __future__ import annotations

import copy
from collections.abc import Callable

from perdure_compiler.diagnostics import Refusal
from perdure_compiler.flow.reach import reached_from
from perdure_core.ir import make
from perdure_core.ir.nodes import Node, walk

#: For a standard name, its key among some compiled definitions, and those. Else None.
Lookup = Callable[[str], tuple[str, dict[str, Node]] | None]


class Borrowed:
    """It adds to each of `tables`. The first has the file's own declarations."""

    def __init__(self, lookup: Lookup | None, *tables: dict[str, Node]) -> None:
        self._lookup, self._tables = lookup, tables
        self._taken: set[str] = set()

    def key_of(self, mention: Node) -> str | None:
        found = self._lookup(mention["name"]) if self._lookup else None
        if found is None:
            return None
        key, definitions = found
        needed, _ = reached_from([make.node("ref", name=key)], definitions, {})
        for name in sorted(needed - self._taken):
            if name in self._tables[0]:
                problem = f"{mention['name']} has its own {name}, and this file declares another"
                raise Refusal("duplicate-name", problem, f"rename or remove this file's {name}")
            definition = copy.deepcopy(definitions[name])
            for node in walk(definition):
                node["at"] = mention.get("at")  # so a Run inside it is shown at the file's own line
            self._taken.add(name)
            for table in self._tables:
                table[name] = definition
        return key
