"""Following edits through one Plan's variables, branches, constants and helpers.

It errs towards influence: two names that may share an object count as one when either is changed
in place, a loop carries a change back to its start, and a closure may run at any time.
"""

from __future__ import annotations

import math
from collections import defaultdict, deque
from collections.abc import Iterator
from dataclasses import dataclass, field

from perdure_core.diff.contracts import classes_in
from perdure_core.diff.lines import NAMING, Line
from perdure_core.diff.roles import Roles, callee_of
from perdure_core.ir.nodes import Node, children
from perdure_core.ir.plan import Plan
from perdure_core.link.names import namespace_of, qualified

_INCOMING = {"flow": "input", "message": "contract", "use": "output"}
_EXITS = ("return", "raise", "assert", "break", "continue")
#: A handler or a manager may swallow an error, and so decides whether what follows runs.
_CATCHERS = ("handler", "with", "while")
_READING_METHODS = frozenset("""
    copy count debug endswith error exception format get index info isoformat items join keys lower
    model_dump quantize replace split startswith strip title upper values warning
""".split())
_READING_NAMES = frozenset("""
    builtins.abs builtins.bool builtins.float builtins.int builtins.isinstance builtins.len
    builtins.print builtins.repr builtins.round builtins.str decimal.Decimal json.dumps
    logging.debug logging.error logging.exception logging.info logging.warning perdure.publish
""".split())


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
        before = name in found.results, name in found.raises
        _Spread(name, lines[name], found, outputs, roles.raising).run()
        if before != (name in found.results, name in found.raises):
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
        raising: set[str],
    ) -> None:
        self._name, self._lines, self._found, self._outputs = name, lines, found, outputs
        self._raising = raising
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

    def _index(self, line: Line) -> None:
        is_closure = line.kind == "def" and line.parent is not None
        self._loop[line] = self._loop[line.parent] or (
            line if line.kind in ("for", "while") else None
        )
        self._closure[line] = line if is_closure else self._closure[line.parent]
        self._under[line.guard].append(line)
        stored = {id(node) for target in _targets(line) for node in _plain_targets(target)}
        for node in line.nodes:
            if node["op"] in ("name", "nonlocal") and id(node) not in stored:
                self._readers[node["name"]].append(line)
        shared = list(_shared(line))
        if closure := self._closure[line]:
            shared += [closure.node["name"], *line.variables]
        for name in shared[1:]:
            self._sharing[name].add(shared[0])
            self._sharing[shared[0]].add(name)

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
        for name in _bound(line):
            self._change(name, self._felt_from(line), cause)
        for name in _mutated(line):
            self._mutate(name, self._felt_from(line), cause)
        if closure := self._closure[line]:
            self._mark(found.values, closure, cause)
        if line.kind not in ("flow", "def", "class") or line in found.guards:
            for inner in self._under[line]:
                self._mark(found.guards, inner, cause)
        may_raise = line.kind == "assert" or not self._raising.isdisjoint(line.named("ref"))
        if may_raise or line.kind == "raise" and is_guarded:
            self._raise(line, cause)
        if line.kind in _CATCHERS or line.kind in _EXITS and is_guarded:
            self._guard_the_rest(line, cause)
        if line.kind == "raise":
            found.results.setdefault(self._name, cause)  # a caller's handler sees what is raised
            if namespace_of(self._name):  # and it must be followed out of a module
                found.raises.setdefault(self._name, cause)
        if not _only_speaks(line):
            self._alert_handlers(line, cause)

    def _felt_from(self, line: Line) -> float:
        return -1 if self._closure[line] else (self._loop[line] or line).index

    def _change(self, name: str, since: float, cause: Line) -> None:
        if since < self._changed.get(name, (math.inf,))[0]:
            self._changed[name] = since, cause
            for reader in self._readers[name]:
                is_late = self._closure[reader] or any(map(_is_lazy, reader.nodes))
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
        """Whatever changes inside a `try` may change which handler runs."""
        header = line.parent
        while header is not None:
            if header.kind == "try" and header.node["handlers"]:
                self._mark(self._found.guards, self._under[header][-1], cause)
            header = header.parent


def _is_lazy(node: Node) -> bool:
    return bool(node["op"] == "lambda" or node.get("kind") == "generator")


def _targets(line: Line) -> list[Node]:
    if line.kind == "assign":
        return list(line.node["targets"])
    return [line.node["target"]] if line.kind in ("for", "with") and line.node["target"] else []


def _plain_targets(target: Node) -> Iterator[Node]:
    if target["op"] == "name":
        yield target
    elif target["op"] in ("tuple", "list", "star"):
        for part in children(target):
            yield from _plain_targets(part)


def _bound(line: Line) -> Iterator[str]:
    targets = [line.node["target"]] if line.kind in ("update", "delete") else _targets(line)
    yield from (node["name"] for target in targets for node in _plain_targets(target))
    for node in line.nodes:
        if node["op"] in NAMING and node["op"] != "name" and node["name"]:
            yield node["name"]


def _only_reads(call: Node) -> bool:
    callee = callee_of(call)
    if callee["op"] == "attr":
        return callee["name"] in _READING_METHODS
    return bool(
        callee["op"] == "step" or callee["op"] == "std" and callee["name"] in _READING_NAMES
    )


def _only_speaks(line: Line) -> bool:
    """A `print`, a log or a `publish`."""
    calls = [node for node in line.nodes if node["op"] == "call"]
    return line.kind == "do" and bool(calls) and not line.sites and all(map(_only_reads, calls))


def _reachable(node: Node) -> Iterator[str]:
    """The variables whose objects a value may hold. Values cross a step as copies."""
    stack = [node]
    while stack:
        node = stack.pop()
        if node["op"] in ("name", "bind"):
            yield node["name"]
        is_fresh = node["op"] in ("template", "compare") or (
            node["op"] == "call" and _only_reads(node) and callee_of(node)["op"] != "attr"
        )
        stack += () if is_fresh else children(node)


def _mutated(line: Line) -> Iterator[str]:
    """The variables whose objects the line may change in place."""
    if line.kind in ("update", "delete"):
        yield from _reachable(line.node["target"])
    for target in _targets(line):
        plain = {node["name"] for node in _plain_targets(target)}
        yield from (name for name in _reachable(target) if name not in plain)
        if target["op"] in ("tuple", "list") and len(plain) < len(target["items"]):
            yield from sorted(plain)  # `a, a.b = ...`
    for node in line.nodes:
        if node["op"] == "call" and not _only_reads(node):
            yield from _reachable(node)


def _shared(line: Line) -> Iterator[str]:
    """The variables that may share an object once the line has run."""
    if line.kind == "case" and line.parent:
        yield from (*_bound(line), *_reachable(line.parent.node["subject"]))
    elif line.kind in ("assign", "update"):
        yield from _reachable(line.node)
    elif line.kind in ("for", "with"):
        source = line.node["source" if line.kind == "for" else "manager"]
        yield from (*_bound(line), *_reachable(source))
    for node in line.nodes:
        if node["op"] == "bind" or node["op"] == "call" and not _only_reads(node):
            yield from _reachable(node)
