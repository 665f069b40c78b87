"""Copying the chosen revisions into a Plan, and taking them out again."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import NamedTuple

import msgspec

from perdure_core.errors import LinkError
from perdure_core.ir import make
from perdure_core.ir.nodes import Node, walk
from perdure_core.ir.plan import Origin, Plan, SourceMap, id_of
from perdure_core.ir.sites import assign_sites
from perdure_core.link.choosing import Choice, Library, choose, stubs_of
from perdure_core.link.names import namespace_of, qualified


class _Piece(NamedTuple):
    """A definition with its share of the source map."""

    node: Node
    origin: Origin
    lines: list[int]


class _Part(NamedTuple):
    """What one flow or module adds to a Plan."""

    pieces: dict[str, _Piece]
    steps: dict[str, Node]


def needs_linking(plan: Plan) -> bool:
    return any(stub["revision"] is None for stub in stubs_of(plan).values())


def revisions_in(plan: Plan) -> dict[str, str]:
    """The revision of each module that is sealed into a Plan."""
    stubs = stubs_of(plan).values()
    return dict(sorted((stub["module"], stub["revision"]) for stub in stubs if stub["revision"]))


def unlinked(plan: Plan) -> Plan:
    """The flow as its source gives it."""
    if not revisions_in(plan):
        return plan
    pieces = _pieces(plan)
    own = {name: _pointed(each, None) for name, each in pieces.items() if not namespace_of(name)}
    called = _steps_called(each.node for each in own.values())
    steps = plan.ir["steps"]
    if steps.keys() - called:
        brought = _steps_called(each.node for name, each in pieces.items() if name not in own)
        steps = {name: steps[name] for name in steps if name in called or name not in brought}
    return _assembled(plan, own, steps)


class Linker:
    """It prepares each revision once, however many Plans it links."""

    def __init__(self, library: Library) -> None:
        self.library = library
        self._prepared: dict[tuple[str, str], _Part] = {}

    def link(self, plan: Plan, publishing: str | None = None) -> Plan:
        """With the newest revisions that fit. A Plan that is already linked stays as it is."""
        if not needs_linking(plan):
            return plan
        source = unlinked(plan)
        return self.join(source, choose(source, self.library, {}, publishing))

    def join(self, source: Plan, chosen: Mapping[str, Choice]) -> Plan:
        pieces, steps = _pieces(source), dict(source.ir["steps"])
        declarers = dict.fromkeys(steps, source.entry)
        for module, choice in chosen.items():
            part, chain = self._part(module, choice.revision), str(choice.demands[0])
            pieces |= part.pieces
            for name, step in part.steps.items():
                if steps.setdefault(name, step) != step:
                    raise LinkError(
                        f"{declarers[name]} and {chain} declare the step {name!r} differently; a"
                        " Plan has one step of each name, so rename one with name=..."
                    )
                declarers.setdefault(name, chain)
        for name, piece in pieces.items():
            if piece.node["op"] == "use":
                pieces[name] = _pointed(piece, chosen[piece.node["module"]].revision)
        return _assembled(source, pieces, steps)

    def _part(self, module: str, revision: Plan) -> _Part:
        if (module, revision.id) not in self._prepared:
            self._prepared[module, revision.id] = _under(module, revision)
        return self._prepared[module, revision.id]


def _under(module: str, revision: Plan) -> _Part:
    pieces = {
        qualified(module, name): piece._replace(
            node=msgspec.json.decode(msgspec.json.encode(piece.node))
        )
        for name, piece in _pieces(revision).items()
    }
    definitions = {name: piece.node for name, piece in pieces.items()}
    for node in walk(*definitions.values()):
        if node["op"] == "ref":
            node["name"] = qualified(module, node["name"])
    assign_sites(definitions)
    called = sorted(_steps_called(definitions.values()))
    return _Part(pieces, {name: revision.ir["steps"][name] for name in called})


def _steps_called(definitions: Iterable[Node]) -> set[str]:
    nodes = walk(*definitions)
    named = (node["name"] if node["op"] == "step" else node.get("compensated") for node in nodes)
    return set(filter(None, named))


def _pointed(piece: _Piece, revision: Plan | None) -> _Piece:
    """A stub that leads to this revision. The `ref` that does so is the last of its nodes."""
    stub = piece.node
    if stub["op"] != "use":
        return piece
    lines = piece.lines[:-1] if stub["flow"] else piece.lines
    if revision is None:
        return _Piece(stub | {"revision": None, "flow": None}, piece.origin, lines)
    flow = make.node("ref", name=qualified(stub["module"], revision.entry))
    return _Piece(stub | {"revision": revision.id, "flow": flow}, piece.origin, [*lines, lines[0]])


def _pieces(plan: Plan) -> dict[str, _Piece]:
    definitions, source = plan.ir["definitions"], plan.source
    if [origin.name for origin in source.origins] != sorted(definitions):  # no map came with it
        return {
            name: _Piece(node, Origin(name, 0, "", "", ""), [0 for _ in walk(node)])
            for name, node in definitions.items()
        }
    lines = source.lines
    ends = [origin.first - 1 for origin in source.origins[1:]] + [len(lines)]
    return {
        origin.name: _Piece(definitions[origin.name], origin, lines[origin.first - 1 : end] or [0])
        for origin, end in zip(source.origins, ends)
    }


def _assembled(plan: Plan, pieces: dict[str, _Piece], steps: dict[str, Node]) -> Plan:
    """Its parts come from sealed Plans, so they need no second validation."""
    source, definitions = SourceMap(), {}
    for name in sorted(pieces):
        definitions[name], origin, lines = pieces[name]
        first = len(source.lines) + 1
        source.origins.append(msgspec.structs.replace(origin, name=name, first=first))
        source.lines.extend(lines)
    ir = plan.ir | {"steps": dict(sorted(steps.items())), "definitions": definitions}
    return Plan(id_of(ir), ir, source)
