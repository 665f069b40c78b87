"""A Plan's IR, indexed for the questions that a migration asks of it."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

from perdure_core.diff.lines import callee_of
from perdure_core.ir.literals import text_of
from perdure_core.ir.nodes import CHILD_FIELDS, Node, children, walk, walk_definitions
from perdure_core.ir.plan import Plan
from perdure_core.ir.reading import Spelling, listed, spelled
from perdure_runtime.machine.program import load_program

FUNCTIONS = ("flow", "def")
#: The machine makes awaits of its own, and names each after a site and one of these.
_ROLES = ("enter", "exit", "abort", "next", "each")


class Link(NamedTuple):
    """One step down the tree: into a field of `parent`, at a position if that is a list."""

    parent: Node
    field: str
    position: int

    @property
    def earlier(self) -> list[Node]:
        """The children of `parent` that come before this one."""
        found: list[Node] = []
        for name in CHILD_FIELDS[self.parent["op"]]:
            if name == self.field:
                return found + listed(self.parent[name])[: self.position]
            found += listed(self.parent[name])
        return found


def own_nodes(*roots: Node) -> Iterator[Node]:
    """Every node, but for what is inside the functions that these define."""
    stack = list(reversed(roots))
    while stack:
        node = stack.pop()
        yield node
        stack += reversed(children(node)) if node["op"] != "def" else ()


def waits(*roots: Node) -> bool:
    return any(node.get("site") for node in own_nodes(*roots))


def label_of(site: str) -> str:
    """`checkout/charge~1a2b3c#2` gives `charge`."""
    return site.partition("/")[2].rpartition("~")[0].replace(":", " ", 1) or site


def message_of(call: Node) -> str | None:
    """For `wait.signal("paid", ...)`, `signal 'paid'`."""
    callee = callee_of(call)
    if callee["op"] != "std" or callee["name"] not in (
        "perdure.wait.signal",
        "perdure.wait.request",
    ):
        return None
    name = text_of(call["args"][0]) if call["args"] else None
    return str(callee["name"]).rpartition(".")[2] + f" {name!r}" * (name is not None)


class Outline:
    def __init__(self, plan: Plan) -> None:
        self.plan = plan
        self.program = load_program(plan)
        self.definitions: dict[str, Node] = plan.ir["definitions"]
        self.steps: dict[str, Node] = plan.ir["steps"]
        #: By place, less one.
        self.nodes = [node for _, node in walk_definitions(self.definitions)]
        self.places = {id(node): place for place, node in enumerate(self.nodes, 1)}
        self.sites = {node["site"]: node for node in self.nodes if node.get("site")}
        #: Nested functions and methods, by their bare name.
        self.inner: defaultdict[str, list[Node]] = defaultdict(list)
        self._links: dict[int, Link] = {}
        self._digests: dict[str, int] = {}
        for node in self.nodes:
            for field in CHILD_FIELDS[node["op"]]:
                for position, child in enumerate(listed(node[field])):
                    self._links[id(child)] = Link(node, field, position)
                    if child["op"] == "def":
                        self.inner[child["name"]].append(child)

    def parent(self, node: Node) -> Node | None:
        link = self._links.get(id(node))
        return link.parent if link else None

    def path_to(self, node: Node) -> list[Link]:
        """From the function that holds a node, down to it."""
        path: list[Link] = []
        while link := self._links.get(id(node)):
            path.append(link)
            node = link.parent
            if node["op"] in FUNCTIONS:
                break
        return path[::-1]

    def split_site(self, site: str) -> tuple[str, str]:
        """A frame's site, as the IR's site and the machine's suffix."""
        base = site
        while base not in self.sites and base.rpartition(":")[2] in _ROLES:
            base = base.rpartition(":")[0]
        return base, site[len(base) :]

    def digest(self, name: str) -> int:
        """Of a definition, with the constants and functions that it reaches."""
        if name not in self._digests:
            spelling = self.with_needs(self.definitions[name], through=("constant", "def"))
            self._digests[name] = hash(spelling)
        return self._digests[name]

    def with_needs(self, *roots: Node, through: tuple[str, ...] = ("constant",)) -> Spelling:
        """A spelling that includes the definitions of these kinds that the code reaches."""
        found: dict[str, Node] = {}
        pending = list(roots)
        while pending:
            for node in walk(pending.pop()):
                if node["op"] == "ref" and node["name"] not in found:
                    if (definition := self.definitions[node["name"]])["op"] in through:
                        found[node["name"]] = definition
                        pending.append(definition)
        return spelled(*roots, *found.values())
