"""What a frame holds at a site, beyond its variables, and what runs before and after it.

A resume skips straight to the site. The iterators, context managers, handlers and half-computed
expressions around it come from the frame's temporaries, which the old Plan filled and numbered.
So they must be the same in both Plans. An `if` holds nothing, and may change.
"""

from __future__ import annotations

from collections.abc import Iterator
from itertools import zip_longest
from typing import Any, NamedTuple

from perdure_core.diff.lines import callee_of
from perdure_core.ir.nodes import CHILD_FIELDS, Node
from perdure_core.ir.reading import listed, spelled
from perdure_runtime.evolution.migration import Blocked
from perdure_runtime.evolution.migration.outline import FUNCTIONS, Link, Outline, own_nodes, waits

#: `ASIDE` is a branch that was not taken, though another turn of a loop may take it.
BEFORE, HERE, AFTER, ASIDE = "before", "here", "after", "aside"
_STATEMENT = "the statement"
#: Their result does not depend on how their arguments are arranged, as that of `gather` does.
_PLAIN_WAITS = (
    "perdure.wait.signal",
    "perdure.wait.request",
    "perdure.wait.until",
    "asyncio.sleep",
)


class Part(NamedTuple):
    """Some code on one side of a site."""

    node: Node
    side: str
    #: How many of the loops and `with` blocks around the site are around it too.
    loops: int
    managers: int


class Position:
    def __init__(self, outline: Outline, site: str) -> None:
        self.outline = outline
        base, self._role = outline.split_site(site)
        self.node = outline.sites[base]
        self._path = outline.path_to(self.node)
        self.function = self._path[0].parent
        for depth, link in enumerate(self._path):
            if link.parent["op"] == "comprehension" and self._role.endswith(":each"):
                self.node, self._path = link.parent, self._path[:depth]
                break

    @property
    def call(self) -> Node | None:
        """The call that is awaited here, if it is one."""
        is_call = self.node["op"] == "await" and self.node["value"]["op"] == "call"
        return self.node["value"] if is_call else None

    def check_same(self, new: Position, where: str) -> None:
        for was, now in zip_longest(self._holdings(), new._holdings()):
            if was != now:
                what = next((e[0] for e in (was, now) if e and e[0] != _STATEMENT), _STATEMENT)
                raise Blocked(f"it stands at {where}, and {what} around that has changed")
        if self._awaited() != new._awaited():
            raise Blocked(f"it stands at {where}, which now awaits something else")

    def _awaited(self) -> Any:
        if self.node["op"] in ("with", "for"):
            return self._holding(Link(self.node, "body", 0))
        callee = callee_of(self.call) if self.call else self.node
        is_plain = callee["op"] in ("step", "ref") or callee.get("name") in _PLAIN_WAITS
        return spelled(callee if is_plain else self.node)

    def _holdings(self) -> Iterator[tuple[Any, ...]]:
        return filter(None, map(self._holding, self._path))

    def _holding(self, link: Link) -> tuple[Any, ...] | None:
        node, field = link.parent, link.field
        match node["op"]:
            case op if op in (*FUNCTIONS, "branch") and field == "body":
                is_awaited = op == "branch" and waits(node["test"])
                return ("the `if`", spelled(node["test"])) if is_awaited else None
            case "if":
                tests = [each["test"] for each in link.earlier if each["op"] == "branch"]
                awaited = [test for test in tests if waits(test)]
                return ("the `if`", spelled(*awaited)) if awaited else None
            case "while":
                return "the `while` loop", field, waits(node["test"]) and spelled(node["test"])
            case "for" if field != "source":
                header = self.outline.with_needs(node["target"], node["source"])
                return "the `for` loop", field, header, node["site"] is None
            case "with" if field != "manager":
                header = self.outline.with_needs(node["manager"], *listed(node["target"]))
                return "the `with` block", field, header, node["site"] is None
            case "for" | "with":
                return None
            case "try":
                return (
                    "the `try`",
                    field,
                    field == "handlers" and link.position,
                    _shape(node, field),
                )
            case "handler":
                return "the `try`", field
            case "match" | "case":
                return "the `match`", field, spelled(*listed(node.get("subject")))
            case "assign" if field == "value":
                return None
            case "assign" | "comprehension":
                return _STATEMENT, field, spelled(node)
        if link.earlier or node["op"] in ("logic", "choose", "compare"):
            size = len(node.get("links", ()))  # a chain of comparisons keeps its operands
            return _STATEMENT, node["op"], field, spelled(*link.earlier), size
        return None

    def parts(self) -> Iterator[Part]:
        """The function's code, but for the site itself and what a Run here can never run."""
        loops = managers = 0
        for link in self._links():
            node, field = link.parent, link.field
            is_inside = field == "body" or node["op"] == "while" and field == "test"
            inner_loops = loops + (is_inside and node["op"] in ("for", "while"))
            inner_managers = managers + (is_inside and node["op"] == "with")
            for name, part, side in _around(link):
                if name in ("body", "test"):
                    yield Part(part, side, inner_loops, inner_managers)
                elif side != ASIDE or loops:
                    yield Part(part, side, loops, managers)
            loops, managers = inner_loops, inner_managers

    def _links(self) -> list[Link]:
        """A site of the machine's own stands just before or after the block of its statement."""
        if self.node["op"] not in ("with", "for"):
            return self._path
        is_after = self._role in (":exit", ":abort")
        return [*self._path, Link(self.node, "body", len(self.node["body"]) if is_after else -1)]


def _shape(node: Node, field: str) -> tuple[Any, ...]:
    """What decides a `try`'s temporaries, and the handlers that a frame remembers."""
    handlers = [(spelled(*listed(each["type"])), each["name"]) for each in node["handlers"]]
    leaving = own_nodes(node) if field == "finally" else own_nodes(*node["finally"])
    jumps = {each["op"] for each in leaving} & {"return", "break", "continue"}
    return node["groups"], handlers, waits(*node["handlers"]), waits(*node["finally"]), jumps


#: The order in which a node's fields run, where that is not the IR's.
_ORDER = {
    "assign": ("value", "targets"),
    "for": ("source", "target", "body", "otherwise"),
    "flow": ("params", "body"),
    "def": ("params", "body"),
}
#: For a site in one field, the fields that do not run on the same way through the statement.
_EXCLUDED = {
    ("choose", "then"): "otherwise",
    ("choose", "otherwise"): "then",
    ("try", "handlers"): "otherwise",
    ("try", "otherwise"): "handlers",
}


def _around(link: Link) -> Iterator[tuple[str, Node, str]]:
    """The other children of a node: each with its field, and its side of the site."""
    node, op = link.parent, link.parent["op"]
    fields = _ORDER.get(op, CHILD_FIELDS[op])
    here = fields.index(link.field), link.position
    # The site may be in the test of its branch, which has then not been chosen yet.
    is_undecided = link.field == "branches" and waits(node["branches"][link.position]["test"])
    for number, name in enumerate(fields):
        for position, child in enumerate(listed(node[name])):
            side = BEFORE if (number, position) < here else AFTER
            is_rival = name == link.field and child["op"] in ("handler", "case")
            if (number, position) == here:
                continue
            if child["op"] == "branch" and side == BEFORE:
                yield name, child["test"], BEFORE
                yield from ((name, statement, ASIDE) for statement in child["body"])
            elif is_rival or _EXCLUDED.get((op, link.field)) == name:
                yield name, child, ASIDE
            else:
                yield name, child, ASIDE if link.field == "branches" and not is_undecided else side
