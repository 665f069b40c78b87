"""Python syntax to code objects, each with a name that a checkpoint can store."""

from __future__ import annotations

import ast
import sys
import warnings
from collections import Counter
from collections.abc import Iterator
from types import CodeType
from typing import Any, NamedTuple

from perdure_runtime.machine import frames
from perdure_runtime.machine.code.functions import BODY, Layout, Lowering
from perdure_runtime.machine.code.names import is_restartable
from perdure_runtime.machine.code.syntax import FUNCTIONS
from perdure_runtime.machine.loop import unwinding

_NATIVE_SCOPES = ("<listcomp>", "<setcomp>", "<dictcomp>")

#: What generated code calls.
SUPPORT: dict[str, Any] = {
    ".PARKED": frames.PARKED,
    **{
        f".{thing.__name__}": thing
        for thing in (
            *(frames.Coroutine, frames.GeneratorFrame, frames.GroupMatcher, frames.begin),
            *(frames.deliberate, frames.enter, frames.links_of, frames.restore_links),
            *(frames.matches, frames.pass_halt, unwinding, sys.exception),
            *(bool, iter, locals, next, type, AssertionError, BaseException, Exception),
            *(RuntimeError, StopAsyncIteration, StopIteration),
        )
    },
}


class Code(NamedTuple):
    name: str
    code: CodeType
    namespace: dict[str, Any]
    layout: Layout | None
    is_restartable: bool = False


class CodeTable:
    def __init__(self) -> None:
        self.by_name: dict[str, Code] = {}
        self.by_identity: dict[int, Code] = {}

    def build(
        self, statement: ast.stmt, owner: str, file: str, namespace: dict[str, Any]
    ) -> CodeType:
        lowering = Lowering()
        module = ast.fix_missing_locations(ast.Module(lowering.visit(statement), []))
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # Python has said all this of the source already
            top: CodeType = compile(module, file, "exec", dont_inherit=True, optimize=0)
        scopes = _scopes(module)
        pending = [(f"{owner}/", top)]
        while pending:
            prefix, outer = pending.pop()
            for code in _nested(outer):
                number, node = scopes[code.co_name, code.co_firstlineno]
                name = prefix + code.co_name + (f"#{number}" if number > 1 else "")
                layout = lowering.layouts[code.co_firstlineno] if code.co_name == BODY else None
                found = Code(name, code, namespace, layout, is_restartable(node))
                self.by_name[name] = self.by_identity[id(code)] = found
                pending.append((f"{name}/", code))
        return top


def _scopes(module: ast.Module) -> dict[tuple[str, int], tuple[int, ast.AST]]:
    """Each piece of code by name and line, with its number among its namesakes in one scope.

    They are counted in the syntax, since each Python drops different unreachable code.
    """
    found: dict[tuple[str, int], tuple[int, ast.AST]] = {}
    pending: list[tuple[Any, Counter[str]]] = [(module, Counter())]
    while pending:
        node, seen = pending.pop()
        parts = [(part, seen) for part in ast.iter_child_nodes(node)]
        if isinstance(node, (*FUNCTIONS, ast.ClassDef, ast.GeneratorExp)):
            anonymous = "<lambda>" if isinstance(node, ast.Lambda) else "<genexpr>"
            name = getattr(node, "name", anonymous)
            if (name, node.lineno) not in found:
                seen[name] += 1
                found[name, node.lineno] = seen[name], node
            inside: Counter[str] = Counter()
            body = node.body if isinstance(node, ast.FunctionDef | ast.ClassDef) else []
            own = set(map(id, body))
            parts = [(part, inside if id(part) in own else seen) for part, _ in parts]
        pending += reversed(parts)
    return found


def _nested(outer: CodeType) -> Iterator[CodeType]:
    """Comprehensions are looked through, since only some Pythons give them code of their own."""
    for constant in outer.co_consts:
        if isinstance(constant, CodeType):
            yield from _nested(constant) if constant.co_name in _NATIVE_SCOPES else [constant]
