"""Which lines of a Plan can act on the world, wait for it, or raise on purpose."""

from __future__ import annotations

from collections import defaultdict

from perdure_core.diff import variables
from perdure_core.diff.lines import Line, callee_of, last_name
from perdure_core.ir.literals import text_of
from perdure_core.ir.nodes import Node
from perdure_core.ir.plan import Plan

_WAITS = ("perdure.wait.signal", "perdure.wait.request", "perdure.wait.until", "asyncio.sleep")
_START = "perdure.start"
#: Calls that start or stop work without being awaited.
_SET_GOING = ("stage", "cancel", "reply", "gather", "shield", "create_task", "ensure_future")
_NOUNS = {"step": "effect {}", "ref": "the use of {}"}
_TITLES = {
    "asyncio.sleep": "a sleep",
    "perdure.wait.until": "a wait for a condition",
    _START: "the start of a child Run",
}


class Roles:
    def __init__(self, plan: Plan, lines: dict[str, list[Line]]) -> None:
        self._steps = plan.ir["steps"]
        #: For each definition, those that mention it.
        self.users: defaultdict[str, set[str]] = defaultdict(set)
        acting, raising, fragile = set(), set(), set()
        for name, own in lines.items():
            for line in own:
                if _raises_itself(line):
                    raising.add(name)
                if variables.keeps_fragile(line) or variables.changes_when_read(line):
                    fragile.add(name)
                for node in line.nodes:
                    if node["op"] == "ref":
                        self.users[node["name"]].add(name)
                    elif node["op"] in ("step", "std") and self._acts(node):
                        acting.add(name)
        #: The definitions that reach an effect or a wait, and those that reach a `raise`.
        self.acting, self.raising = self._with_users(acting), self._with_users(raising)
        #: Those that may hand out an object which reading changes.
        self.fragile = self._with_users(fragile)
        every = [line for own in lines.values() for line in own]
        raisers = [line for line in every if self._raises_in_sight(line)]
        closures = [each for line in raisers for each in _closures_around(line)]
        #: Whether a call of a variable, or of a method of one of these names, may raise.
        self._raising_values = bool(closures) or any(map(self._keeps_raiser, raisers))
        self._raising_methods = {each.node["name"] for each in closures}
        #: For each line that can act, what it does, in words.
        self.acts = {line: found for line in every if (found := self._named_acts(line))}
        if any(map(self._lets_escape, self.acts)):
            for line in every:
                if line not in self.acts and any(map(_is_opaque, line.nodes)):
                    self.acts[line] = ["a call that may reach an effect or a wait"]

    def may_raise(self, line: Line) -> bool:
        """Whether it may raise on purpose, itself or through what it calls."""
        if self._raises_in_sight(line):
            return True
        return self._raising_values and any(
            self._may_be_raiser(node["function"]) for node in line.nodes if node["op"] == "call"
        )

    def _raises_in_sight(self, line: Line) -> bool:
        return _raises_itself(line) or not self.raising.isdisjoint(line.named("ref"))

    def _keeps_raiser(self, line: Line) -> bool:
        called = {id(node["function"]) for node in line.nodes if node["op"] == "call"}
        raisers = [n for n in line.nodes if n["op"] == "ref" and n["name"] in self.raising]
        is_deferred = any(map(variables.is_lazy, line.nodes))
        return any(is_deferred or id(node) not in called for node in raisers)

    def _may_be_raiser(self, callee: Node) -> bool:
        if callee["op"] == "attr":
            return callee["name"] in self._raising_methods
        return callee["op"] not in ("step", "ref", "std")

    def _with_users(self, names: set[str]) -> set[str]:
        pending = list(names)
        while pending:
            reached = self.users[pending.pop()] - names
            names |= reached
            pending += reached
        return names

    def _acts(self, node: Node) -> bool:
        if node["op"] == "step":
            return self._steps[node["name"]]["effect"] is not None
        if node["op"] == "std":
            return node["name"] in _WAITS or node["name"] == _START
        return node["op"] == "ref" and node["name"] in self.acting

    def _named_acts(self, line: Line) -> list[str]:
        found = []
        for node in line.nodes:
            if node["op"] == "call" and node["function"].get("name") in _WAITS[:2]:
                message = text_of(node["args"][0]) if node["args"] else None
                kind = node["function"]["name"].rpartition(".")[2]
                found.append(
                    f"the wait for {kind} {message!r}" if message else f"a wait for a {kind}"
                )
            elif self._acts(node) and node["name"] not in _WAITS[:2]:
                found.append(_TITLES.get(node["name"]) or _NOUNS[node["op"]].format(node["name"]))
        if not found and any(name in _WAITS for name in line.named("std")):
            return ["a wait"]
        return found

    def _lets_escape(self, line: Line) -> bool:
        """Whether it leaves a value behind through which another line could act."""
        if _closures_around(line):
            return True
        called = {
            id(callee_of(node["value"]))
            for node in line.nodes
            if node["op"] in ("await", "do") and node["value"]["op"] == "call"
        }
        return any(
            id(node) not in called or node["name"] in (_START, "perdure.wait.request")
            for node in line.nodes
            if self._acts(node)
        )


def _raises_itself(line: Line) -> bool:
    return line.kind in ("raise", "assert") or "asyncio.wait_for" in line.named("std")


def _closures_around(line: Line) -> list[Line]:
    """Nested functions and methods."""
    return [header for header in line.headers() if header.kind == "def" and header.parent]


def _is_opaque(node: Node) -> bool:
    """Whether the text does not show what it runs."""
    if node["op"] == "await":
        return bool(node["value"]["op"] != "call" or callee_of(node["value"])["op"] != "step")
    if node["op"] == "call":
        callee = node["function"]
        if callee["op"] in ("attr", "std"):
            return last_name(callee) in _SET_GOING
        return callee["op"] not in ("step", "ref", "call")
    return node["op"] in ("with", "for") and node["site"] is not None
