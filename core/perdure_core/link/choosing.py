"""Choosing one revision of each module that a Plan needs, directly or through other modules."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple, Protocol

from perdure_core.errors import LinkError
from perdure_core.ir.nodes import Node
from perdure_core.ir.plan import Plan, short_id
from perdure_core.link.compatibility import incompatibility

MAX_CHAIN = 100
_REASONS_SHOWN = 3


class Library(Protocol):
    """The published modules."""

    def revisions(self, module: str) -> Sequence[str]:
        """Newest first."""

    def plan(self, revision: str) -> Plan: ...

    def missing(self, module: str) -> str:
        """What to say of a module that has no revisions."""


class Demand(NamedTuple):
    """One stub, and the way from the flow to its module."""

    chain: tuple[str, ...]
    stub: Node
    user: Plan

    def __str__(self) -> str:
        return " -> ".join(self.chain)

    def objection(self, revision: str, library: Library) -> str | None:
        if pin := self.stub["pin"]:
            if not revision.startswith(pin):
                return f"{self} pins {short_id(pin)}"
        problem = incompatibility(self.stub, self.user.ir["definitions"], library.plan(revision).ir)
        return problem and f"for {self}, {problem}"


class Choice(NamedTuple):
    revision: Plan
    demands: list[Demand]


def stubs_of(plan: Plan) -> dict[str, Node]:
    return {name: node for name, node in plan.ir["definitions"].items() if node["op"] == "use"}


def choose(
    root: Plan, library: Library, preferred: Mapping[str, str], publishing: str | None = None
) -> dict[str, Choice]:
    """Each module gets its `preferred` revision or else its newest, of those that fit every stub.

    If `root` is about to become a revision itself, `publishing` names its module.
    """
    chooser = _Chooser(library, preferred, publishing is not None)
    while not chooser.visit(root, (publishing or root.entry,)):
        chooser.chosen.clear()
    return chooser.chosen


class _Chooser:
    def __init__(self, library: Library, preferred: Mapping[str, str], is_module: bool) -> None:
        self.chosen: dict[str, Choice] = {}
        self._library = library
        self._preferred = preferred
        self._first_module = 0 if is_module else 1
        #: The demands that overturned an earlier choice. Each pass adds one, so the passes end.
        self._learnt: defaultdict[str, list[Demand]] = defaultdict(list)

    def visit(self, user: Plan, chain: tuple[str, ...]) -> bool:
        """False if a choice must be made again."""
        for _, stub in sorted(stubs_of(user).items()):
            module = stub["module"]
            demand = Demand((*chain, module), stub, user)
            if module in chain[self._first_module :]:
                raise LinkError(f"modules cannot use each other in a cycle: {demand}")
            if len(chain) > MAX_CHAIN:
                raise LinkError(f"{chain[0]} uses modules over {MAX_CHAIN} deep; merge some")
            if (choice := self.chosen.get(module)) is None:
                revision = self._best(module, [demand, *self._learnt[module]])
                self.chosen[module] = Choice(revision, [demand])
                if not self.visit(revision, demand.chain):
                    return False
            elif demand.objection(choice.revision.id, self._library):
                self._learnt[module].append(demand)
                return False
            else:
                choice.demands.append(demand)
        return True

    def _best(self, module: str, demands: list[Demand]) -> Plan:
        revisions = self._library.revisions(module)
        if not revisions:
            raise LinkError(f"{demands[0]}: {self._library.missing(module)}")
        for demand in demands:
            pin = demand.stub["pin"] or ""
            if not any(revision.startswith(pin) for revision in revisions):
                raise LinkError(
                    f"{demand} pins {short_id(pin)}, which is no revision of {module}; see"
                    f" `perdure module show {module}`"
                )
        refused = []
        for revision in sorted(revisions, key=lambda each: each != self._preferred.get(module)):
            objections = list(self._objections(revision, demands))
            if not objections:
                return self._library.plan(revision)
            refused.append(f"\n  {short_id(revision)}: {'; '.join(objections)}")
        fix = (
            "a Plan holds one revision of a module, so make their stubs and pins agree"
            if len(demands) > 1
            else f"`perdure module stub {module}` prints a stub that fits"
        )
        chains = " and ".join(dict.fromkeys(map(str, demands)))
        raise LinkError(
            f"no revision of {module} fits {chains}; {fix}" + "".join(refused[:_REASONS_SHOWN])
        )

    def _objections(self, revision: str, demands: list[Demand]) -> Iterator[str]:
        return filter(None, (demand.objection(revision, self._library) for demand in demands))
