"""Turns a checkpoint's table, as `codecs` writes it, into one for another Plan."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any, TypeVar

from perdure_core.ir.nodes import deep_recursion
from perdure_core.values.instances import RAISED_AT
from perdure_runtime.evolution.migration import Blocked
from perdure_runtime.evolution.migration.counterparts import Counterparts
from perdure_runtime.evolution.migration.frames import FrameProof, prove_frame
from perdure_runtime.evolution.migration.ordering import check_order
from perdure_runtime.machine.code.build import Code

T = TypeVar("T")
Table = list[list[Any]]

#: Where the named parts begin, in the node of a function and of a frame.
_CELLS, _VARIABLES = 6, 7
_SITE = 4
_INSTANCES = ("object", "model", "record", "exception")


def _remembering(function: Callable[..., T]) -> Callable[..., T]:
    """Thousands of Runs ask the same few questions, and a refusal is an answer too."""

    @functools.cache
    def attempt(*args: Any) -> T | Blocked:
        try:
            with deep_recursion():
                return function(*args)
        except Blocked as blocked:
            return blocked

    def ask(*args: Any) -> T:
        if isinstance(answer := attempt(*args), Blocked):
            raise Blocked(*answer.args)
        return answer

    return ask


class Proofs:
    """What holds for every Run of one Plan that moves to one other."""

    def __init__(self, pairs: Counterparts) -> None:
        self.old, self.new = pairs.old, pairs.new
        self.code = _remembering(pairs.code)
        self.shared = _remembering(pairs.shared)
        self.check_class = _remembering(pairs.check_class)
        self.place = _remembering(pairs.place)
        self.frame = _remembering(
            lambda name, site: prove_frame(
                pairs, pairs.old.program.code.by_name[name], self.code(name), site
            )
        )
        self.passed = _remembering(
            lambda *frames: check_order(
                filter(None, (self.frame(*each).shift for each in frames)), self.old, self.new
            )
        )


class Rewriter:
    """Visits what the new Plan can reach. The rest may not even exist there, and is blanked."""

    def __init__(self, proofs: Proofs, table: Table, keeps_unused: bool) -> None:
        self._proofs = proofs
        self._table = table
        self._keeps_unused = keeps_unused
        self._bodies: set[int] = set()
        #: The Plan's frames, by their index in the table.
        self.frames: dict[int, FrameProof] = {}
        #: Where they stood, as their code's name and their site.
        self.stood: dict[tuple[str, str | None], None] = {}

    def rewrite(self) -> None:
        table, reached, pending = self._table, {0}, [0]
        for index in pending:
            node = table[index]
            kind = node[0]
            if kind == "shared":
                node[1] = self._proofs.shared(self._text(node[1]))
            elif kind in ("coroutine", "generator"):
                self._frame(index, node)
            elif kind == "function" and index not in self._bodies:
                self._function(node)
            elif kind in _INSTANCES:
                self._instance(node)
            for part in node:
                if type(part) is list and part[0] not in reached:
                    reached.add(part[0])
                    pending.append(part[0])
        for index in set(range(len(table))) - reached:
            table[index] = ["str", ""]

    def _text(self, part: Any) -> Any:
        if type(part) is not list:
            return part
        text = self._table[part[0]][1]
        return text if type(text) is str else text.decode("utf-8", "surrogatepass")

    def _named(self, parts: list[Any]) -> dict[str, Any]:
        return dict(zip(map(self._text, parts[::2]), parts[1::2]))

    def _function(self, node: list[Any]) -> None:
        if (name := self._text(node[1]))[0] == "@":
            self._close_over(node, self._proofs.code(name[1:]), self._named(node[_CELLS:]))

    def _close_over(self, node: list[Any], code: Code, cells: dict[str, Any]) -> None:
        node[1], node[_CELLS:] = f"@{code.name}", []
        for name in code.code.co_freevars:
            if name not in cells:
                raise Blocked(f"it holds a function that now also uses `{name}` from outside it")
            node += name, cells[name]

    def _frame(self, index: int, node: list[Any]) -> None:
        body, is_live = self._table[node[1][0]], node[2]
        name = self._text(body[1])
        if name[0] != "@" or not is_live:
            return
        stood = name[1:], self._text(node[_SITE])
        code, proof = self._proofs.code(stood[0]), self._proofs.frame(*stood)
        self.frames[index], self.stood[stood] = proof, None
        self._bodies.add(node[1][0])
        was, now = self._proofs.old.program.code.by_name[stood[0]].layout, code.layout
        assert was is not None and now is not None

        # A variable lives in a cell just while an inner function uses it, which an edit can change.
        cells, variables = self._named(body[_CELLS:]), self._named(node[_VARIABLES:])
        for name in was.captured - now.captured:
            if name in cells and (content := self._table[cells.pop(name)[0]][1:]):
                variables[name] = content[0]
        for name in now.captured - was.captured:
            cells[name] = [len(self._table)]
            self._table.append(["cell", variables.pop(name)] if name in variables else ["cell"])
        self._close_over(body, code, cells)

        node[_SITE], node[_VARIABLES:] = proof.site, []
        if proof.helpers is not None:
            variables = self._with_helpers(variables, proof)
        for name, part in variables.items():
            if name in now.variables and (
                self._keeps_unused or name in proof.live or name[0] == "."
            ):
                node += name, part

    def _with_helpers(self, variables: dict[str, Any], proof: FrameProof) -> dict[str, Any]:
        kept = {name: part for name, part in variables.items() if name[:2] != ".c"}
        for name in variables.keys() - kept.keys() if proof.helpers else ():
            try:
                code = self._proofs.code(self._text(self._table[variables[name][0]][1])[1:])
            except Blocked:
                continue
            if code.code.co_name in (proof.helpers or ()):
                kept[code.code.co_name] = variables[name]
        if not kept.keys() >= (proof.helpers or set()):
            raise Blocked(f"it stands at {proof.where}, and a comprehension there has changed")
        return kept

    def _instance(self, node: list[Any]) -> None:
        kind, *parts = self._table[node[1][0]]
        name = self._text(parts[-1]) if kind == "shared" or parts[0] == "plan" else ""
        if kind == "class" and name or name.startswith("ref "):
            if kind == "shared":
                self._proofs.shared(name)
            self._proofs.check_class(name.removeprefix("ref "))
        if node[0] == "exception" and RAISED_AT in node:
            at = node.index(RAISED_AT) + 1
            node[at] = self._proofs.place(node[at])
