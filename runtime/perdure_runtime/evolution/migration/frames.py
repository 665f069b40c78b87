"""The proof for one frame: its site in the new Plan, and what that Plan expects of it there."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

from perdure_core.diff.lines import callee_of
from perdure_core.errors import ContractError
from perdure_core.ir.literals import value_of
from perdure_core.ir.nodes import GROUPS, Node, children, walk
from perdure_core.ir.reading import Spelling
from perdure_runtime.evolution.migration import Blocked
from perdure_runtime.evolution.migration.counterparts import Counterparts
from perdure_runtime.evolution.migration.ordering import Shift, acts_around
from perdure_runtime.evolution.migration.outline import Outline, label_of, own_nodes
from perdure_runtime.evolution.migration.positions import BEFORE, Position
from perdure_runtime.machine.code.build import Code

Test = Callable[[Any], bool]
_HOLDERS = (*GROUPS["statement"], "branch", "flow")
_CONTAINERS = {"list": list, "tuple": tuple, "set": set, "dict": dict, "template": str}


class FrameProof(NamedTuple):
    where: str
    site: str | None
    #: The variables that the new Plan may read from here on.
    live: frozenset[str]
    #: Those that may be unset, since the old Plan would have read them unset just the same.
    optional: frozenset[str] = frozenset()
    #: For those that the new Plan sets another way: tests, of which the value must pass one.
    recomputed: dict[str, list[Test]] = {}
    shift: Shift | None = None
    has_other_arguments: bool = False
    #: The functions that the statements around the site make of their comprehensions, up front.
    #: None if the frame keeps whichever it has.
    helpers: frozenset[str] | None = None


def prove_frame(pairs: Counterparts, was: Code, now: Code, site: str | None) -> FrameProof:
    assert was.layout is not None and now.layout is not None
    function = was.name.removesuffix("/.body").replace("/flow", "").rpartition("/")[2]
    old_sites, new_sites = ([each.id for each in code.layout.sites] for code in (was, now))  # type: ignore[union-attr]
    if site is None:
        parameters = pairs.new.nodes[now.code.co_firstlineno - 1].get("params", ())
        names = frozenset(each["name"] for each in parameters)
        return FrameProof(function, None, now.layout.live_at(0), now.layout.live_at(0) - names)
    if function.startswith(".c"):  # a comprehension matches only if it is written alike
        at = old_sites.index(site) + 1
        live = now.layout.live_at(at)
        return FrameProof("a comprehension", new_sites[at - 1], live, live)

    base, suffix = pairs.old.split_site(site)
    where = f"{label_of(base)} in {function}"
    matched = pairs.sites.get(base, "") + suffix
    if new_sites.count(matched) != 1:
        raise Blocked(f"it stands at {where}, which has no sure match in the new Plan")
    old, new = Position(pairs.old, site), Position(pairs.new, matched)
    old.check_same(new, where)

    live = now.layout.live_at(new_sites.index(matched) + 1)
    before, after = _assignments(old), _assignments(new)
    changed = {name for name in live if _spelled(old, before[name]) != _spelled(new, after[name])}
    return FrameProof(
        where,
        matched,
        live,
        (live & was.layout.live_at(old_sites.index(site) + 1)) - changed,
        {name: [_test(new, name, source) for source in after[name]] for name in changed},
        Shift(where, acts_around(old), acts_around(new)),
        _arguments(old) != _arguments(new),
        frozenset(_helpers(new, now)),
    )


def _helpers(position: Position, body: Code) -> Iterator[str]:
    outline = position.outline
    around = {id(position.node), *(id(link.parent) for link in outline.path_to(position.node))}
    for name in body.layout.variables | body.layout.captured if body.layout else ():
        code = outline.program.code.by_name.get(f"{body.name}/{name}") if name[:2] == ".c" else None
        if code is not None:
            path = outline.path_to(outline.nodes[code.code.co_firstlineno - 1])
            statement = [link.parent for link in path if link.parent["op"] in _HOLDERS][-1]
            if id(statement) in around:
                yield name


def _arguments(position: Position) -> Spelling:
    return position.outline.with_needs(*children(position.call)[1:]) if position.call else ()


def _assignments(position: Position) -> defaultdict[str, list[Node]]:
    """The nodes that may have set each variable before the site."""
    found: defaultdict[str, list[Node]] = defaultdict(list)
    parts = (part.node for part in position.parts() if part.side == BEFORE or part.loops)
    for node in own_nodes(*parts):
        if node["op"] in ("param", "bind"):
            found[node["name"]].append(node)
        targets = node.get("targets") or filter(None, [node.get("target")])
        for target in targets:
            for name in walk(target) if target["op"] not in ("attr", "index") else ():
                if name["op"] == "name":
                    found[name["name"]].append(node if name is target else target)
    return found


def _spelled(position: Position, sources: list[Node]) -> list[Any]:
    """Their text and, where they take a value from outside, its contract."""
    outline = position.outline
    found: list[Any] = []
    for source in sources:
        value = source.get("value") or source.get("source") or source.get("manager") or source
        found.append(outline.with_needs(value))
        if source["op"] == "param":
            found.append(
                position.function.get("input", {}).get("properties", {}).get(source["name"])
            )
        for node in walk(value):
            found += [outline.steps[node["name"]]["output"]] if node["op"] == "step" else []
            found += [node["contract"]] if node["op"] == "message" else []
    return found


def _test(position: Position, name: str, source: Node) -> Test:
    """Whether a value could have come from this assignment, as far as its text tells."""
    program = position.outline.program
    if source["op"] == "param" and position.function["op"] == "flow":
        flow = next(k for k, v in position.outline.definitions.items() if v is position.function)
        return _passing(lambda value: program.definitions[flow].input.check_property(name, value))
    made: Node = source["value"] if source["op"] in ("assign", "bind") else {"op": ""}
    if made["op"] == "await" and made["value"]["op"] == "call":
        callee = callee_of(made["value"])
        if callee["op"] == "step":
            return _passing(program.steps[callee["name"]].output.check)
    cls = _evident_class(position.outline, made)
    return lambda value: cls is None or isinstance(value, cls)


def _evident_class(outline: Outline, node: Node) -> type | None:
    if node["op"] == "const" and node["type"] in ("str", "bytes"):
        return type(value_of(node))
    if node["op"] == "call" and node["function"]["op"] in ("ref", "std"):
        name = node["function"]["name"]
        found = outline.program.definitions.get(name)
        return found if isinstance(found, type) else _CONTAINERS.get(name.removeprefix("builtins."))
    return _CONTAINERS.get(node.get("kind") or node["op"])


def _passing(check: Callable[[Any], None]) -> Test:
    def passes(value: Any) -> bool:
        try:
            check(value)
        except ContractError:
            return False
        return True

    return passes
