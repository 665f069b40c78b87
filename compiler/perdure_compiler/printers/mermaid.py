"""A Plan as a Mermaid flowchart: its steps and waits, and the choices and loops around them."""

from __future__ import annotations

import itertools
from dataclasses import dataclass, field

from perdure_compiler.printers.flow import FlowPrinter
from perdure_core.ir.nodes import Node, children, deep_recursion, walk

#: Where control is coming from: a box, and the label of the arrow that will leave it.
Arrows = list[tuple[str, str]]

_SHAPES = {
    "plain": "[{}]",
    "end": "([{}])",
    "choice": "{{{}}}",
    "effect": "[[{}]]",
    "wait": "[/{}/]",
}
_JUMPS = ("return", "raise", "break", "continue")
_LONGEST_LABEL = 90


def as_mermaid(ir: Node) -> str:
    chart = _Chart(ir)
    with deep_recursion():
        for name in sorted(ir["definitions"], key=lambda name: name != ir["entry"]):
            chart.add(name, ir["definitions"][name])
    return "\n    ".join(["flowchart TD", *chart.boxes, *chart.arrows]) + "\n"


def _quoted(text: str) -> str:
    """Anything that Mermaid, Markdown or HTML could act on becomes an entity."""
    if len(text) > _LONGEST_LABEL:
        text = text[: _LONGEST_LABEL - 1] + "…"
    return '"' + "".join(c if c.isalnum() or c in " (),.=_" else f"#{ord(c)};" for c in text) + '"'


def _acts(node: Node) -> bool:
    return any(part["op"] == "step" or part.get("site") is not None for part in walk(node))


@dataclass
class _Loop:
    head: str
    breaks: Arrows = field(default_factory=list)


class _Chart:
    def __init__(self, ir: Node) -> None:
        self.boxes: list[str] = []
        self.arrows: list[str] = []
        self._steps = ir["steps"]
        self._printer = FlowPrinter(ir)
        self._ids = (f"n{number}" for number in itertools.count(1))
        self._loops: list[_Loop] = []

    def add(self, name: str, definition: Node) -> None:
        if definition["op"] == "class":
            for member in definition["body"]:
                self.add(f"{name}.{member.get('name')}", member)
        elif definition["op"] == "flow" or definition["op"] == "def" and _acts(definition):
            self._function(name, definition)

    def _function(self, name: str, definition: Node) -> None:
        left = self._block(definition["body"], [(self._box(name, "end", []), "")])
        if left:
            self._box("done", "end", left)

    def _box(self, label: str, shape: str, incoming: Arrows) -> str:
        box = next(self._ids)
        self.boxes.append(box + _SHAPES[shape].format(_quoted(label)))
        self._join(incoming, box)
        return box

    def _join(self, incoming: Arrows, box: str) -> None:
        for origin, label in incoming:
            self.arrows.append(f"{origin} -->{f'|{_quoted(label)}|' * bool(label)} {box}")

    def _block(self, statements: list[Node], incoming: Arrows) -> Arrows:
        for statement in statements:
            if statement["op"] == "def":
                self.add(statement["name"], statement)
            elif _acts(statement) or any(part["op"] in _JUMPS for part in walk(statement)):
                incoming = getattr(self, f"_{statement['op']}", self._simple)(statement, incoming)
        return incoming

    def _shape_of(self, statement: Node) -> str:
        parts = list(walk(statement))
        if any(part["op"] == "step" and self._steps[part["name"]]["effect"] for part in parts):
            return "effect"
        waits = ("perdure.wait.", "asyncio.sleep")
        if any(part["op"] == "std" and part["name"].startswith(waits) for part in parts):
            return "wait"
        return "end" if statement["op"] in _JUMPS else "plain"

    def _simple(self, statement: Node, incoming: Arrows) -> Arrows:
        box = self._box(self._printer.headline(statement), self._shape_of(statement), incoming)
        return [] if statement["op"] in _JUMPS else [(box, "")]

    def _break(self, statement: Node, incoming: Arrows) -> Arrows:
        for loop in self._loops[-1:]:
            loop.breaks += incoming
        return []

    def _continue(self, statement: Node, incoming: Arrows) -> Arrows:
        for loop in self._loops[-1:]:
            self._join(incoming, loop.head)
        return []

    def _if(self, statement: Node, incoming: Arrows) -> Arrows:
        left: Arrows = []
        for branch in statement["branches"]:
            box = self._box(self._printer.node(branch["test"]), "choice", incoming)
            left += self._block(branch["body"], [(box, "yes")])
            incoming = [(box, "no")]
        return left + self._block(statement["otherwise"], incoming)

    def _while(self, statement: Node, incoming: Arrows) -> Arrows:
        loop = _Loop(self._box(self._printer.headline(statement), "choice", incoming))
        self._loops.append(loop)
        self._join(self._block(statement["body"], [(loop.head, "each turn")]), loop.head)
        self._loops.pop()
        is_endless = statement.get("test", {}).get("value") == "true"
        done = [] if is_endless else self._block(statement["otherwise"], [(loop.head, "done")])
        return done + loop.breaks

    _for = _while

    def _with(self, statement: Node, incoming: Arrows) -> Arrows:
        self.boxes.append(
            f"subgraph {next(self._ids)}[{_quoted(self._printer.headline(statement))}]"
        )
        left = self._block(statement["body"], incoming)
        self.boxes.append("end")
        return left

    def _try(self, statement: Node, incoming: Arrows) -> Arrows:
        box = self._box("try", "plain", incoming)
        left = self._block(statement["otherwise"], self._block(statement["body"], [(box, "")]))
        for handler in statement["handlers"]:
            left = left + self._block(handler["body"], [(box, self._printer.headline(handler))])
        if statement["finally"] and not left:
            self._block(statement["finally"], [(box, "finally")])
            return []
        return self._block(statement["finally"], left)

    def _match(self, statement: Node, incoming: Arrows) -> Arrows:
        box = self._box(self._printer.headline(statement), "choice", incoming)
        left, is_exhaustive = [], False
        for case in statement["cases"]:
            left += self._block(case["body"], [(box, self._printer.headline(case))])
            is_exhaustive = case["pattern"]["op"] == "capture" and not children(case["pattern"])
            is_exhaustive = is_exhaustive and not case["guard"]
        return left + [(box, "no match")] * (not is_exhaustive)
