"""Checks on resolved IR, the same for every front end.

Errors are code that cannot mean what it seems to. Warnings are code that runs, but is likely to
hurt; `# perdure: ignore[code]` on the line silences one.
"""

from __future__ import annotations

import functools
import re
from collections.abc import Callable, Iterable, Iterator

from perdure_compiler.diagnostics import Diagnostic
from perdure_core.contracts.contract import Parameters
from perdure_core.ir.literals import value_of
from perdure_core.ir.nodes import Node, children, walk

#: A definition's name, a node in it, then the code, message, help and severity.
Finding = tuple[str, Node, str, str, str, str]

_IGNORE = re.compile(r"#\s*perdure:\s*ignore\[([\w\s,-]+)\]")
_MUST_BE_AWAITED = ("asyncio.sleep", "asyncio.wait", "asyncio.wait_for", "perdure.start")
_USES_A_RESULT = (
    "do",
    "attr",
    "index",
    "binary",
    "unary",
    "compare",
    "link",
    "branch",
    "while",
    "format",
)


def unsilenced(diagnostics: Iterable[Diagnostic]) -> Iterator[Diagnostic]:
    for diagnostic in diagnostics:
        ignored = [
            code.strip()
            for found in _IGNORE.findall(diagnostic.source)
            for code in found.split(",")
        ]
        if diagnostic.severity == "error" or diagnostic.code not in ignored:
            yield diagnostic


def check(definitions: dict[str, Node], steps: dict[str, Node]) -> Iterator[Finding]:
    checker = _Checker(definitions, steps)
    for name, definition in definitions.items():
        for node in walk(definition):
            for found in checker.of_node(node):
                yield name, *found
        for found in checker.of_effects(definition):
            yield name, *found


def _callee(node: Node) -> Node:
    """What a call calls, looking through `.options(...)`."""
    function: Node = node["function"] if node["op"] == "call" else {"op": ""}
    while function["op"] == "call" and function["function"].get("name") == "options":
        function = function["function"].get("value", {"op": ""})
    return function


def _is_final_scope(node: Node) -> bool:
    keywords = node["manager"]["keywords"]
    return any(
        k["name"] == "final" and (k["value"]["op"] != "const" or value_of(k["value"]))
        for k in keywords
    )


def _is_scope(node: Node) -> bool:
    return node["op"] == "with" and _callee(node["manager"]).get("name") == "perdure.scope"


class _Checker:
    def __init__(self, definitions: dict[str, Node], steps: dict[str, Node]) -> None:
        self._definitions = definitions
        self._steps = steps

    def of_node(self, node: Node) -> Iterator[tuple[Node, str, str, str, str]]:
        if node["op"] in _USES_A_RESULT:
            for child in children(node):
                name = self._awaitable_name(child)
                if name and child is not node.get("index"):
                    yield (
                        child,
                        "missing-await",
                        f"{name}(...) does nothing until it is awaited",
                        "add `await`",
                        "error",
                    )
        if node["op"] != "call":
            return
        callee = _callee(node)
        if callee["op"] == "step" and (problem := self._wrong_arguments(callee["name"], node)):
            yield node, "arguments", problem, "match the step's signature", "error"
        if callee["op"] == "std" and callee["name"].startswith("perdure.wait."):
            if not any(keyword["name"] in ("within", None) for keyword in node["keywords"]):
                help = "add within=timedelta(...), or within=None if it may wait forever"
                yield node, "no-deadline", "this wait has no stated deadline", help, "warning"

    def _awaitable_name(self, node: Node) -> str | None:
        callee = _callee(node)
        name = str(callee.get("name"))
        if callee["op"] == "ref":
            definition = self._definitions.get(name, {"op": ""})
            is_async = (
                definition["op"] == "flow"
                or definition.get("async")
                and not definition["decorators"]
            )
            return name if is_async else None
        is_wait = callee["op"] == "std" and (
            name in _MUST_BE_AWAITED or name.startswith("perdure.wait.")
        )
        return name.removeprefix("perdure.") if is_wait or callee["op"] == "step" else None

    def _wrong_arguments(self, name: str, call: Node) -> str | None:
        step = self._steps.get(name)
        keywords = [keyword["name"] for keyword in call["keywords"]]
        if step is None or None in keywords or any(arg["op"] == "star" for arg in call["args"]):
            return None
        try:
            bound = Parameters(name, step["params"]).bind(
                tuple(call["args"]), dict.fromkeys(keywords)
            )
        except TypeError as error:
            return str(error)
        missing = [param for param in step["input"]["required"] if param not in bound]
        return f"{name}() is missing the argument {missing[0]!r}" if missing else None

    # Effects, within one definition and what it calls by name

    def _safety(self, callee: Node) -> Node:
        return callee["op"] == "step" and self._steps.get(callee["name"], {}).get("effect") or {}

    @functools.cached_property
    def _leave_undos(self) -> dict[str, str]:
        """The helpers and flows that leave an undo with their caller's scope, and whose undo."""
        found: dict[str, str] = {}
        while True:
            before = len(found)
            for name, definition in self._definitions.items():
                for _, effect in self._undos_in(children(definition), found):
                    found.setdefault(name, effect)
            if len(found) == before:
                return found

    def _undos_in(self, nodes: list[Node], helpers: dict[str, str]) -> Iterator[tuple[Node, str]]:
        for node in _outside(
            nodes, lambda n: n["op"] in ("def", "lambda") or _is_scope(n) and _is_final_scope(n)
        ):
            callee = _callee(node)
            if self._safety(callee).get("undo"):
                yield node, callee["name"]
            elif callee["op"] == "ref" and callee["name"] in helpers:
                yield node, helpers[callee["name"]]

    def of_effects(self, definition: Node) -> Iterator[tuple[Node, str, str, str, str]]:
        for node in walk(definition):
            if node["op"] in ("flow", "def"):
                yield from self._without_undo(node["body"], followed=False)
            elif node["op"] == "while":
                yield from self._piling_up(node)
            elif node["op"] == "handler" and node["body"] and node["body"][-1]["op"] == "raise":
                for call, effect in self._undos_in(node["body"], self._leave_undos):
                    message = f"this handler raises, so its scope will undo {effect} straight away"
                    yield (
                        call,
                        "undone-handler",
                        message,
                        "wrap the call in `async with scope(final=True):`",
                        "warning",
                    )

    def _piling_up(self, loop: Node) -> Iterator[tuple[Node, str, str, str, str]]:
        help = "wrap each turn in `async with scope(final=True):`"
        for call, effect in self._undos_in(loop["body"], self._leave_undos):
            yield (
                call,
                "piles-up",
                f"each turn of this loop keeps another undo of {effect}",
                help,
                "warning",
            )
        for node in _outside(loop["body"], _is_scope):
            if (
                (callee := _callee(node))["op"] == "attr"
                and callee["name"] == "stage"
                and callee["value"]["op"] == "step"
            ):
                yield (
                    node,
                    "piles-up",
                    "nothing staged here is sent until the loop ends",
                    help,
                    "warning",
                )

    def _without_undo(
        self, body: list[Node], followed: bool
    ) -> Iterator[tuple[Node, str, str, str, str]]:
        """`followed` says whether a step comes after this block."""
        for statement in reversed(body):
            followed = followed and statement["op"] != "return"
            inner = [part for part in children(statement) if "body" in part and part["op"] != "def"]
            blocks = [statement.get(key, []) for key in ("body", "otherwise", "finally")] + [
                p["body"] for p in inner
            ]
            if statement["op"] == "def":
                continue
            for block in blocks:
                yield from self._without_undo(block, followed)
            for node in (
                ()
                if any(blocks) or not followed
                else _outside([statement], lambda n: n["op"] == "lambda")
            ):
                safety = self._safety(_callee(node))
                if safety.get("mutates") and not safety["undo"] and not safety["irreversible"]:
                    name = _callee(node)["name"]
                    message = f"{name} has no undo, and a later step can fail"
                    help = (
                        f"add @{name}.undo, stage it with {name}.stage(...), or declare it"
                        " irreversible=True"
                    )
                    yield node, "no-undo", message, help, "warning"
            followed = followed or any(_callee(node)["op"] == "step" for node in walk(statement))


def _outside(nodes: list[Node], is_barrier: Callable[[Node], bool]) -> Iterator[Node]:
    stack = nodes[::-1]
    while stack:
        node = stack.pop()
        if not is_barrier(node):
            yield node
            stack += reversed(children(node))
