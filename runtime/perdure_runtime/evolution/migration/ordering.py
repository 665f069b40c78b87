"""Finds what an edit moved across a site, which a Run that stands there would skip or repeat."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

from perdure_core.diff.lines import callee_of
from perdure_core.ir.nodes import Node, children
from perdure_core.ir.reading import Spelling, spelled
from perdure_runtime.evolution.migration import Blocked
from perdure_runtime.evolution.migration.causes import Causes, deciders
from perdure_runtime.evolution.migration.outline import Outline, message_of, waits
from perdure_runtime.evolution.migration.positions import AFTER, BEFORE, HERE, Position

_STATEMENTS = ("assign", "update", "do", "delete", "raise", "assert")
_STATEMENT = "a statement"


class Zone(NamedTuple):
    side: str
    loops: int = 0
    #: In the past, the scopes that decide what became of an effect's undo.
    scopes: tuple[Any, ...] = ()
    #: It was staged or put aside here, and runs at some other time.
    is_deferred: bool = False


class Act(NamedTuple):
    """Something that must happen neither twice nor never."""

    title: str
    #: Tells apart the acts that share a title, but are never each other's edits.
    identity: Spelling
    zone: Zone
    #: How it is called, and a digest of its causes. Empty for what is safe to repeat.
    spelling: Spelling = ()
    decided_by: int = 0


class Shift(NamedTuple):
    """How the code around one site differs between two Plans."""

    where: str
    old: Counter[Act]
    new: Counter[Act]


class _Context(NamedTuple):
    zone: Zone
    causes: Causes
    decided_by: int = 0
    is_awaited: bool = False
    #: In the frame's own function, and not in one that it calls.
    is_own: bool = True

    @property
    def timing(self) -> Zone:
        return self.zone if self.is_awaited else self.zone._replace(is_deferred=True)

    def depending_on(self, *nodes: Node) -> _Context:
        return self._replace(decided_by=hash((self.decided_by, self.causes.of(*nodes))))


def acts_around(position: Position) -> Counter[Act]:
    outline, parts = position.outline, list(position.parts())
    finder, ahead = _Finder(outline), [part.node for part in parts if part.side == AFTER]
    past = Causes(outline, [part.node for part in parts if part.side != AFTER])
    future = Causes(outline, ahead)
    ways_out = future.of_jumps(*ahead)
    found: Counter[Act] = Counter()
    for part in parts:
        zone = Zone(part.side, part.loops, (part.managers,) if part.side == BEFORE else ())
        context = _Context(zone, future, ways_out) if part.side == AFTER else _Context(zone, past)
        finder.count(part.node, context, found)
    if position.call:
        here = _Context(Zone(HERE), Causes(outline, []), is_awaited=True)
        finder.count(position.call, here, found)
    return found


class _Finder:
    def __init__(self, outline: Outline) -> None:
        self._outline = outline
        self._called: dict[tuple[int, Zone], Counter[Act]] = {}

    def count(self, node: Node, context: _Context, found: Counter[Act]) -> None:
        op, parts = node["op"], children(node)
        if op == "def":
            return  # its acts count where it is named
        if op in _STATEMENTS and context.is_own and not waits(node):
            found[Act(_STATEMENT, spelled(node), Zone(*context.zone[:2]))] += 1
        if tests := deciders(node):
            context = context.depending_on(*tests)
        if op in ("for", "while") and context.zone.side == BEFORE:
            jumps = context.causes.of_jumps(*node["body"])
            context = context._replace(decided_by=hash((context.decided_by, jumps)))
        elif op == "await":
            context = context._replace(is_awaited=True)
            if node["value"]["op"] != "call" or callee_of(node["value"])["op"] == "name":
                found[Act("an `await`", spelled(node), context.zone)] += 1
        elif op == "with" and node["manager"].get("keywords") and context.zone.side == BEFORE:
            scopes = (*context.zone.scopes[:1], spelled(node["manager"]))
            context = context._replace(zone=context.zone._replace(scopes=scopes))
        elif op == "call" and callee_of(node)["op"] in ("step", "std"):
            found.update(self._named(node, context))
            parts = parts[1:]
            if not callee_of(node)["name"].startswith("asyncio."):  # `map(charge, orders)`
                context = context.depending_on(*parts)
        elif op == "call":
            self.count(parts[0], context.depending_on(*children(parts[0]), *parts[1:]), found)
            parts = parts[1:]
        elif op == "step":
            found[self._step(node, node, context._replace(is_awaited=False))] += 1
        for function in self._functions(node):
            for act, times in self._in_function(function, context.timing).items():
                decided_by = hash((context.decided_by, act.decided_by)) if act.spelling else 0
                found[act._replace(decided_by=decided_by)] += times
        for part in parts:
            self.count(part, context, found)

    def _in_function(self, function: Node, zone: Zone) -> Counter[Act]:
        """Each is read once, however many ways lead to it. A recursive call adds nothing."""
        key = id(function), zone
        if key not in self._called:
            self._called[key] = Counter()
            body = function.get("body") or children(function)
            causes = Causes(self._outline, body)
            context = _Context(zone, causes, causes.of_jumps(*body), is_own=False)
            found: Counter[Act] = Counter()
            for part in body:
                self.count(part, context, found)
            self._called[key] = _merged(found)
        return self._called[key]

    def _named(self, call: Node, context: _Context) -> Iterator[Act]:
        """The step, wait or child that a call names outright."""
        callee = callee_of(call)
        if callee["op"] == "step":
            yield self._step(callee, call, context)
        elif message := message_of(call):
            yield Act(f"the wait for {message}", (), Zone(*context.zone[:2]), ())
        elif callee.get("name") == "perdure.start":
            decided_by = context.depending_on(*children(call)[1:]).decided_by
            yield Act("the start of a child Run", (), context.zone, spelled(call), decided_by)

    def _step(self, step: Node, call: Node, context: _Context) -> Act:
        effect = self._outline.steps[step["name"]]["effect"]
        if not effect or not effect["mutates"]:
            return Act(step["name"], (), Zone(*context.zone[:2]), ())
        decided_by = context.depending_on(call).decided_by
        return Act(step["name"], (), context.timing, spelled(call), decided_by)

    def _functions(self, node: Node) -> list[Node]:
        """Those that a name may stand for."""
        if node["op"] == "ref":
            definition = self._outline.definitions[node["name"]]
            if definition["op"] != "class":
                return [definition]
            return [m for m in definition["body"] if m["op"] == "def" and m["name"][:2] == "__"]
        return self._outline.inner.get(node["name"], []) if node["op"] in ("name", "attr") else []


def _merged(acts: Counter[Act]) -> Counter[Act]:
    """Calls that are written alike become one act, or each helper could double them."""
    ways: defaultdict[Act, dict[int, int]] = defaultdict(dict)
    for act, times in acts.items():
        ways[act._replace(decided_by=0)][act.decided_by] = times
    return Counter(
        {
            act._replace(decided_by=hash(frozenset(own.items()))): sum(own.values())
            for act, own in ways.items()
        }
    )


def check_order(shifts: Iterable[Shift], old: Outline, new: Outline) -> list[str]:
    """For all of a Run's frames together. Gives the new steps that lie behind it."""
    totals: defaultdict[tuple[str, Spelling], Counter[str]] = defaultdict(Counter)
    where = ""
    for shift in shifts:
        where = where or shift.where
        _check_frame(shift)
        _check_undos(shift, old, new)
        for sign, acts in ((-1, shift.old), (1, shift.new)):
            for act, count in acts.items():
                totals[act.title, act.identity][act.zone.side] += sign * count
    for (title, _), net in totals.items():
        if net[BEFORE] * net[AFTER] < 0:  # from one function to another
            raise _moved(title, where, repeats=net[AFTER] > 0)
    return sorted(
        title for (title, identity), net in totals.items() if net[BEFORE] > 0 and not identity
    )


def _check_frame(shift: Shift) -> None:
    lost, gained = _by_title(shift.old - shift.new), _by_title(shift.new - shift.old)
    for key, acts in lost.items():
        for act in acts:
            # Of two alike, on either side, one is gone: nothing says that it was this one.
            is_gone = act.spelling and not gained[key]
            twins = [e for e in shift.new if e.spelling == act.spelling] if is_gone else []
            for other in (*gained[key], *twins):
                if other.zone.side != act.zone.side:
                    repeats = act.zone.side == BEFORE or other.zone.side == AFTER
                    raise _moved(act.title, shift.where, repeats)
                if other.zone != act.zone and act.spelling and not is_gone:
                    raise Blocked(
                        f"{act.title} has moved into or out of a loop, a scope or a stage, so a Run"
                        f" at {shift.where} could repeat it, skip it or lose its undo"
                    )


def _by_title(acts: Counter[Act]) -> defaultdict[tuple[str, Spelling], list[Act]]:
    found = defaultdict(list)
    for act in acts:
        found[act.title, act.identity].append(act)
    return found


def _moved(title: str, where: str, repeats: bool) -> Blocked:
    return Blocked(
        f"it stands at {where}, and {title} has moved across that, so it could be"
        f" {'repeated' if repeats else 'skipped'}"
    )


def _check_undos(shift: Shift, old: Outline, new: Outline) -> None:
    """An effect with neither an undo nor a barrier leaves no trace in its scope."""
    for name in {act.title for act in shift.old if act.zone.side != AFTER or act.zone.loops}:
        was, now = (side.steps.get(name, {}).get("effect") or {} for side in (old, new))
        for trait, words in (("undo", "has an undo"), ("irreversible", "is irreversible")):
            if name in old.steps and now.get(trait) and not was.get(trait):
                raise Blocked(f"it may have applied {name}, which now {words}, and kept no record")
