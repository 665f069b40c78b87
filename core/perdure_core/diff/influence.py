"""Following edits through one Plan's variables, branches, constants and helpers.

It errs towards influence: two names that may share an object count as one when either is changed
in place, a loop carries a change back to its start, and a closure may run at any time. To
read an iterator, or whatever may hold one, is to change it.
"""

from __future__ import annotations

import math
from collections import defaultdict, deque
from collections.abc import Iterator
from dataclasses import dataclass, field

from perdure_core.diff import variables
from perdure_core.diff.contracts import classes_in
from perdure_core.diff.lines import Line
from perdure_core.diff.roles import Roles
from perdure_core.ir.plan import Plan
from perdure_core.link.names import namespace_of, qualified

_INCOMING = {"flow": "input", "message": "contract", "use": "output"}
_EXITS = ("return", "raise", "assert", "break", "continue")
#: A handler or a manager may swallow an error, and so decides whether what follows runs.
_CATCHERS = ("handler", "with", "while")


@dataclass
class Edits:
    """The lines of one Plan that the other does not have in the same form and place."""

    #: Changed where they stand.
    rewritten: set[Line] = field(default_factory=set)
    #: Added, removed, moved, or put under another header.
    displaced: set[Line] = field(default_factory=set)
    #: Rewritten into another kind of statement.
    recast: set[Line] = field(default_factory=set)


@dataclass
class Influence:
    """Each cause is the edited line that the influence began at."""

    edits: Edits
    #: Lines that may run at other times than before.
    guards: dict[Line, Line] = field(default_factory=dict)
    #: Lines that may work on other values than before.
    values: dict[Line, Line] = field(default_factory=dict)
    #: Definitions that may give another value, and those that may raise at other times.
    results: dict[str, Line] = field(default_factory=dict)
    raises: dict[str, Line] = field(default_factory=dict)
    #: Those that may meet other accidents, such as a `KeyError`. That matters only to a handler.
    accidents: dict[str, Line] = field(default_factory=dict)

    def of_definition(self, name: str) -> tuple[bool, ...]:
        return name in self.results, name in self.raises, name in self.accidents


def follow(plan: Plan, lines: dict[str, list[Line]], roles: Roles, edits: Edits) -> Influence:
    found = Influence(edits, {line: line for line in edits.displaced})
    users = {name: set(each) for name, each in roles.users.items()}
    outputs = {name: classes_in(step["output"]) for name, step in plan.ir["steps"].items()}
    for name, own in lines.items():
        for line in own:
            for cls in _arriving(name, line, outputs):
                users.setdefault(cls, set()).add(name)
    edited = edits.rewritten | edits.displaced
    pending = deque(name for name, own in lines.items() if not edited.isdisjoint(own))
    while pending:
        name = pending.popleft()
        before = found.of_definition(name)
        _Spread(name, lines[name], found, outputs, roles).run()
        if before != found.of_definition(name):
            pending += sorted(users.get(name, set()).difference(pending))
    return found


def _arriving(owner: str, line: Line, outputs: dict[str, set[str]]) -> Iterator[str]:
    """The classes whose instances come in from outside at this line."""
    for node in line.nodes:
        if node["op"] == "step":
            classes = outputs[node["name"]]
        elif node["op"] in _INCOMING:
            classes = classes_in(node[_INCOMING[node["op"]]])
        else:
            continue
        yield from (qualified(namespace_of(owner), name) for name in classes)


class _Spread:
    """One definition. A change to a variable is felt from a line's index on."""

    def __init__(
        self,
        name: str,
        lines: list[Line],
        found: Influence,
        outputs: dict[str, set[str]],
        roles: Roles,
    ) -> None:
        self._name, self._lines, self._found, self._outputs = name, lines, found, outputs
        self._roles = roles
        self._changed: dict[str, tuple[float, Line]] = {}
        self._readers: defaultdict[str, list[Line]] = defaultdict(list)
        self._sharing: defaultdict[str, set[str]] = defaultdict(set)
        self._mutated_from: dict[str, float] = {}
        self._under: defaultdict[Line | None, list[Line]] = defaultdict(list)
        self._guarded_from: float = len(lines)
        self._pending: deque[Line] = deque()
        #: For each line, the outermost loop and the innermost closure around it, itself included.
        self._loop: dict[Line | None, Line | None] = {None: None}
        self._closure: dict[Line | None, Line | None] = {None: None}
        for line in lines:
            self._index(line)
        self._fragile = self._fragile_variables() if roles.fragile else set()

    def _index(self, line: Line) -> None:
        is_closure = line.kind == "def" and line.parent is not None
        self._loop[line] = self._loop[line.parent] or (
            line if line.kind in ("for", "while") else None
        )
        self._closure[line] = line if is_closure else self._closure[line.parent]
        self._under[line.guard].append(line)
        for name in variables.read(line):
            self._readers[name].append(line)
        shared = list(variables.shared(line))
        if closure := self._closure[line]:
            shared += [closure.node["name"], *line.variables]
        for name in shared[1:]:
            self._sharing[name].add(shared[0])
            self._sharing[shared[0]].add(name)

    def _fragile_variables(self) -> set[str]:
        """Those that may hold an object which reading changes."""
        # A flow's arguments are plain values, but a helper's may be anything.
        pending = self._lines[0].named("param") if self._lines[0].kind != "flow" else []
        for line in self._lines:
            sources = {*line.named("ref"), *_arriving(self._name, line, self._outputs)}
            if variables.keeps_fragile(line) or not sources.isdisjoint(self._roles.fragile):
                pending += [*variables.bound(line), *variables.shared(line)]
            elif line.kind == "def" and line.parent:
                pending += line.named("param")
        found: set[str] = set()
        while pending:
            if (name := pending.pop()) not in found:
                found.add(name)
                pending += self._sharing[name]
        return found

    def run(self) -> None:
        found = self._found
        for line in self._lines:
            for name in (*line.named("ref"), *sorted(_arriving(self._name, line, self._outputs))):
                # A module's result, like a step's, is any value that fits its contract.
                is_opaque = line.kind == "use" and namespace_of(name) != namespace_of(self._name)
                if name in found.results and (not is_opaque or name in found.raises):
                    found.values.setdefault(line, found.results[name])
                if name in found.raises:
                    self._raise(line, found.raises[name])
                if name in found.accidents and not is_opaque:
                    self._alert_handlers(line, found.accidents[name])
            if line in found.guards or line in found.values or line in found.edits.rewritten:
                self._pending.append(line)
        while self._pending:
            self._pass_on(self._pending.popleft())

    def _mark(self, marks: dict[Line, Line], line: Line, cause: Line) -> None:
        if line not in marks:
            marks[line] = cause
            self._pending.append(line)

    def _pass_on(self, line: Line) -> None:
        found = self._found
        cause = found.values.get(line) or found.guards.get(line) or line
        is_guarded = line in found.guards or line in found.edits.recast
        is_function = self._lines[0].kind in ("def", "flow")
        if not is_function or line.kind == "return" or line.kind == "def" and not line.parent:
            found.results.setdefault(self._name, cause)
        for name in variables.bound(line):
            self._change(name, self._felt_from(line), cause)
        used_up = [name for name in variables.read(line) if name in self._fragile]
        for name in (*variables.mutated(line), *used_up):
            self._mutate(name, self._felt_from(line), cause)
        if closure := self._closure[line]:
            self._mark(found.values, closure, cause)
        if line.kind not in ("flow", "def", "class") or line in found.guards:
            for inner in self._under[line]:
                self._mark(found.guards, inner, cause)
        # A `raise` that was only reworded still happens when it did.
        if self._roles.may_raise(line) and (line.kind != "raise" or is_guarded):
            self._raise(line, cause)
        if line.kind in _CATCHERS or line.kind in _EXITS and is_guarded:
            self._guard_the_rest(line, cause)
        if line.kind == "raise":
            found.results.setdefault(self._name, cause)  # a caller's handler sees what is raised
            if namespace_of(self._name):  # and it must be followed out of a module
                found.raises.setdefault(self._name, cause)
        if not variables.only_speaks(line):
            self._alert_handlers(line, cause)

    def _felt_from(self, line: Line) -> float:
        return -1 if self._closure[line] else (self._loop[line] or line).index

    def _change(self, name: str, since: float, cause: Line) -> None:
        if since < self._changed.get(name, (math.inf,))[0]:
            self._changed[name] = since, cause
            for reader in self._readers[name]:
                is_late = self._closure[reader] or any(map(variables.is_lazy, reader.nodes))
                if is_late or reader.index > since or reader.index == since and self._loop[reader]:
                    self._mark(self._found.values, reader, cause)

    def _mutate(self, name: str, since: float, cause: Line) -> None:
        parameters, pending = self._lines[0].named("param"), [name]
        while pending:
            name = pending.pop()
            if since < self._mutated_from.get(name, math.inf):
                self._mutated_from[name] = since
                self._change(name, since, cause)
                pending += sorted(self._sharing[name])
                if name in parameters:
                    self._found.results.setdefault(self._name, cause)

    def _raise(self, line: Line, cause: Line) -> None:
        self._found.raises.setdefault(self._name, cause)
        self._guard_the_rest(line, cause)
        self._alert_handlers(line, cause)

    def _guard_the_rest(self, line: Line, cause: Line) -> None:
        since = (self._loop[line] or line).index + 1
        for later in self._lines[since : int(self._guarded_from)]:
            self._mark(self._found.guards, later, cause)
        self._guarded_from = min(self._guarded_from, since)

    def _alert_handlers(self, line: Line, cause: Line) -> None:
        """Whatever changes under a handler may change whether it runs, and so what follows."""
        self._found.accidents.setdefault(self._name, cause)
        if any(map(_catches, line.headers())):
            self._guard_the_rest(line, cause)


def _catches(header: Line) -> bool:
    if header.kind == "with":
        return "contextlib.suppress" in header.named("std") or bool(header.named("ref"))
    return header.kind == "try" and bool(header.node["handlers"])
