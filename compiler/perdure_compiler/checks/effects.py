"""Warnings about waits and effects. They follow helpers and flows that are called by name."""

from __future__ import annotations

from collections.abc import Callable, Iterator

from perdure_compiler.checks.reading import Problem, callee_of, outside, staged_by, std_called
from perdure_core.ir.literals import value_of
from perdure_core.ir.nodes import Node, children, walk

#: Gives the name of the step that a node calls, if it is of the sort being looked for.
Picker = Callable[[Node], str | None]

_FINAL = "`async with scope(final=True):`"
_ENDLESS = ("itertools.count", "itertools.cycle")
_DEADLINES = ("asyncio.timeout", "asyncio.timeout_at", "asyncio.wait_for")
_MANY_TURNS = 1000


def _runs_elsewhere(node: Node) -> bool:
    """Later, or in a child Run, whose effects are its own."""
    return node["op"] in ("def", "lambda") or std_called(node) == "perdure.start"


def _is_scope(node: Node) -> bool:
    return node["op"] == "with" and std_called(node["manager"]) == "perdure.scope"


def _is_final_scope(node: Node) -> bool:
    return _is_scope(node) and any(
        each["name"] == "final" and (each["value"]["op"] != "const" or value_of(each["value"]))
        for each in node["manager"]["keywords"]
    )


class _Reach:
    """Calls of one sort of step: direct ones, and those of the definitions that make them."""

    def __init__(
        self, definitions: dict[str, Node], pick: Picker, is_barrier: Callable[[Node], bool]
    ) -> None:
        self._pick = pick
        self._is_barrier = lambda node: _runs_elsewhere(node) or is_barrier(node)
        self._through: dict[str, str] = {}
        callers: dict[str, list[str]] = {}
        for name, definition in definitions.items():
            body = definition["body"] if definition["op"] in ("def", "flow") else []
            for node in outside(body, self._is_barrier):
                if node["op"] != "call":
                    continue
                if step := pick(node):
                    self._through.setdefault(name, step)
                elif (callee := callee_of(node))["op"] == "ref":
                    callers.setdefault(callee["name"], []).append(name)
        pending = list(self._through)
        for name in pending:
            for caller in callers.get(name, ()):
                if caller not in self._through:
                    self._through[caller] = self._through[name]
                    pending.append(caller)

    def calls_in(self, nodes: list[Node]) -> Iterator[tuple[Node, str]]:
        for node in outside(nodes, self._is_barrier) if self._through else ():
            if node["op"] == "call":
                callee = callee_of(node)
                called = self._through.get(callee["name"]) if callee["op"] == "ref" else None
                if step := self._pick(node) or called:
                    yield node, step


class Effects:
    def __init__(self, definitions: dict[str, Node], steps: dict[str, Node]) -> None:
        def those(wanted: Callable[[Node], bool]) -> Picker:
            names = {name for name, step in steps.items() if wanted(step["effect"] or {})}
            return lambda call: (
                name if (name := callee_of(call).get("name")) in names and _is_step(call) else None
            )

        def is_bare(safety: Node) -> bool:
            return (
                bool(safety and safety["mutates"] and not safety["undo"])
                and not safety["irreversible"]
            )

        def is_flow_or_scope(node: Node) -> bool:
            callee = callee_of(node)
            called = definitions.get(callee["name"], {}) if callee["op"] == "ref" else {}
            return _is_scope(node) or called.get("op") == "flow"

        self._steps = _Reach(definitions, those(lambda safety: True), lambda node: False)
        self._undone = _Reach(definitions, those(lambda s: s.get("undo", False)), _is_final_scope)
        self._bare = _Reach(definitions, those(is_bare), _is_settled)
        self._staged = _Reach(definitions, lambda call: staged_by(call)["name"], is_flow_or_scope)

    def problems(self, definition: Node) -> Iterator[Problem]:
        yield from _waits_without_deadline(definition)
        for node in walk(definition):
            if node["op"] in ("flow", "def"):
                yield from self._without_undo(node["body"], followed=False)
                yield from self._in_failing_handlers(node["body"])
            elif node["op"] in ("while", "for") and _may_turn_often(node):
                yield from self._piling_up(node["body"])

    def _in_failing_handlers(self, body: list[Node]) -> Iterator[Problem]:
        for node in outside(body, lambda node: node["op"] == "def"):
            if node["op"] != "try":
                continue
            raising = [h["body"] for h in node["handlers"] if _ends_with(h["body"], "raise")]
            failing = [statement for block in [*raising, node["finally"]] for statement in block]
            why = "an exception that passes here aborts the scope, which will"
            help = f"wrap the call in {_FINAL}"
            for call, step in self._undone.calls_in(failing):
                yield Problem(call, "undone-handler", f"{why} undo {step} straight away", help)
            for call, step in self._staged.calls_in(failing):
                yield Problem(call, "undone-handler", f"{why} drop {step} unsent", help)

    def _piling_up(self, body: list[Node]) -> Iterator[Problem]:
        repeated, help = list(_repeated(body)), f"wrap each turn in {_FINAL}"
        for call, step in self._undone.calls_in(repeated):
            message = f"each turn of this loop keeps another undo of {step}"
            yield Problem(call, "piles-up", message, help)
        for call, step in self._staged.calls_in(repeated):
            message = f"each turn stages another {step}, and none is sent until the loop has ended"
            yield Problem(call, "piles-up", message, help)

    def _without_undo(self, body: list[Node], followed: bool) -> Iterator[Problem]:
        """`followed` says whether a step comes after this block."""
        for statement in reversed(body):
            followed = followed and statement["op"] not in ("return", "raise")
            if statement["op"] == "def":
                continue
            blocks = _blocks(statement)
            for block in () if _is_undone_by_hand(statement) else blocks:
                yield from self._without_undo(block, followed and not _is_final_scope(statement))
            inner = {id(each) for block in blocks for each in block}
            own = [c for c in children(statement) if id(c) not in inner and "body" not in c]
            own += [branch["test"] for branch in statement.get("branches", ())]
            for call, step in self._bare.calls_in(own) if followed else ():
                message = f"{step} has no undo, and a later step can fail"
                help = f"add @{step}.undo, use {step}.stage(...), or declare it irreversible=True"
                yield Problem(call, "no-undo", message, help)
            followed = followed or any(self._steps.calls_in([statement]))


def _is_step(call: Node) -> bool:
    return bool(callee_of(call)["op"] == "step")


def _blocks(statement: Node) -> list[list[Node]]:
    """Handlers and `finally` are left out: an effect there is itself a cleanup."""
    parts = [*statement.get("branches", ()), *statement.get("cases", ()), statement]
    return [part[key] for part in parts for key in ("body", "otherwise") if key in part]


def _is_undone_by_hand(node: Node) -> bool:
    cleanup = [*node["handlers"], *node["finally"]] if node["op"] == "try" else []
    return any(part["op"] == "await" for part in walk(*cleanup))


def _is_settled(node: Node) -> bool:
    return _is_final_scope(node) or _is_undone_by_hand(node)


def _ends_with(block: list[Node], *ops: str) -> bool:
    return bool(block) and block[-1]["op"] in ops


def _repeated(block: list[Node]) -> Iterator[Node]:
    """The parts of a loop's body after which the loop may well go on."""
    if _ends_with(block, "break", "return", "raise"):
        return
    for statement in block:
        if statement["op"] == "try":
            yield from _repeated(statement["body"] + statement["otherwise"])
            yield from statement["finally"]
            blocks = [handler["body"] for handler in statement["handlers"]]
        elif statement["op"] in ("if", "match"):
            blocks = _blocks(statement)
        else:
            blocks = []
            yield statement
        for inner in blocks:
            yield from _repeated(inner)


def _may_turn_often(loop: Node) -> bool:
    """A loop over a collection, or up to a small number, is an ordinary saga."""
    if loop["op"] == "while":
        test = loop["test"]
        counts = test["op"] == "compare" and test["links"][0]["operator"] in ("<", "<=")
        return not counts or _is_large(test["links"][0]["value"])
    source = loop["source"]
    is_long_range = std_called(source) == "builtins.range" and any(map(_is_large, source["args"]))
    return is_long_range or std_called(source) in _ENDLESS or loop["site"] is not None


def _is_large(node: Node) -> bool:
    return node.get("type") == "int" and int(value_of(node)) >= _MANY_TURNS


def _waits_without_deadline(definition: Node) -> Iterator[Problem]:
    def has_deadline(node: Node) -> bool:
        return std_called(node["manager"] if node["op"] == "with" else node) in _DEADLINES

    for node in outside([definition], has_deadline):
        if std_called(node).startswith("perdure.wait."):
            if not any(keyword["name"] in ("within", None) for keyword in node["keywords"]):
                help = "add within=timedelta(...), or within=None if it may wait forever"
                yield Problem(node, "no-deadline", "this wait has no stated deadline", help)
