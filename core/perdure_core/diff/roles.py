"""Which lines of a Plan can act on the world or wait for it."""

from __future__ import annotations

from collections import defaultdict

from perdure_core.diff.lines import Line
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


def callee_of(call: Node) -> Node:
    """What a call calls, seen through `.options(...)` and `.stage`."""
    callee: Node = call["function"]
    while True:
        inner = callee["function"] if callee["op"] == "call" else callee
        if inner["op"] != "attr" or inner["name"] not in ("options", "stage"):
            return callee
        callee = inner["value"]


class Roles:
    def __init__(self, plan: Plan, lines: dict[str, list[Line]]) -> None:
        self._steps = plan.ir["steps"]
        #: For each definition, those that mention it.
        self.users: defaultdict[str, set[str]] = defaultdict(set)
        acting, raising = set(), set()
        for name, own in lines.items():
            for line in own:
                if line.kind in ("raise", "assert"):
                    raising.add(name)
                for node in line.nodes:
                    if node["op"] == "ref":
                        self.users[node["name"]].add(name)
                    elif node["op"] in ("step", "std") and self._acts(node):
                        acting.add(name)
        #: The definitions that reach an effect or a wait, and those that reach a `raise`.
        self.acting, self.raising = self._with_users(acting), self._with_users(raising)
        every = [line for own in lines.values() for line in own]
        #: For each line that can act, what it does, in words.
        self.acts = {line: found for line in every if (found := self._named_acts(line))}
        if any(map(self._lets_escape, self.acts)):
            for line in every:
                if line not in self.acts and any(map(_is_opaque, line.nodes)):
                    self.acts[line] = ["a call that may reach an effect or a wait"]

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
        header = line.parent
        while header is not None:
            if header.kind == "def" and header.parent is not None:
                return True
            header = header.parent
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


def _is_opaque(node: Node) -> bool:
    """Whether the text does not show what it runs."""
    if node["op"] == "await":
        return bool(node["value"]["op"] != "call" or callee_of(node["value"])["op"] != "step")
    if node["op"] == "call":
        callee = node["function"]
        if callee["op"] in ("attr", "std"):
            return callee["name"].rpartition(".")[2] in _SET_GOING
        return callee["op"] not in ("step", "ref", "call")
    return node["op"] in ("with", "for") and node["site"] is not None
