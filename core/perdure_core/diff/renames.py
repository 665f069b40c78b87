"""Names that left, paired with names that came. Any such pairing keeps the meaning."""

from __future__ import annotations

from collections import defaultdict, deque
from collections.abc import Hashable

from perdure_core.diff.lines import Line, Names, lines_of
from perdure_core.ir.nodes import Node, walk
from perdure_core.link.names import namespace_of


def renamed_definitions(old: dict[str, Node], new: dict[str, Node]) -> dict[str, str]:
    """Helpers and constants that are written alike. Steps and callers see a class's name."""
    gone, come = (
        [
            name
            for name, node in own.items()
            if name not in other and node["op"] in ("def", "constant")
        ]
        for own, other in ((old, new), (new, old))
    )
    if not gone or not come or any(map(_reads_a_name, walk(*new.values()))):
        return {}
    nameless = Names(definitions=dict.fromkeys([*gone, *come], ""))

    def shape(name: str, definition: Node) -> Hashable:
        return namespace_of(name), *(line.key for line in lines_of(definition, nameless))

    free: defaultdict[Hashable, deque[str]] = defaultdict(deque)
    for name in come:
        free[shape(name, new[name])].append(name)
    return {name: alike.popleft() for name in gone if (alike := free[shape(name, old[name])])}


def _reads_a_name(node: Node) -> bool:
    return node.get("name" if node["op"] == "attr" else "value") in ("__name__", "__qualname__")


def renamed_variables(old: list[Line], new: list[Line]) -> dict[str, str]:
    def names(lines: list[Line]) -> dict[str, None]:
        return {name: None for line in lines for name in line.variables}

    before, after = names(old), names(new)
    # Callers see the names of parameters and members.
    public = {
        name
        for line in (*old, *new)
        for name in (line.variables if _is_member(line) else line.named("param"))
    }
    gone = [name for name in before if name not in after and name not in public]
    come = [name for name in after if name not in before and name not in public]
    return dict(zip(gone, come)) if len(gone) == len(come) else {}


def _is_member(line: Line) -> bool:
    return line.parent is None or line.parent.kind == "class"
