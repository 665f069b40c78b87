"""Type aliases. Python may leave their names for later, but a Plan computes each one at once."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator

from perdure_compiler.diagnostics import Refusal
from perdure_compiler.python.names import Names, Written
from perdure_core.ir.nodes import walk


def contains_itself(alias: Written, names: Names) -> bool:
    """Whether this, or an alias that it uses, leads back to itself with no class in between."""

    def loops(current: Written, path: tuple[int, ...]) -> bool:
        if id(current.node) in path:
            return True
        return any(loops(inner, (*path, id(current.node))) for inner in _used_by(current, names))

    return alias.is_type_alias and loops(alias, ())


def _used_by(alias: Written, names: Names) -> Iterator[Written]:
    for name in {node["name"] for node in walk(alias.node["as_type"]) if node["op"] == "name"}:
        with contextlib.suppress(Refusal):  # reported when the alias is converted
            meaning = names.resolve(alias.scope, name)
            if isinstance(meaning, Written) and meaning.is_type_alias:
                yield meaning
