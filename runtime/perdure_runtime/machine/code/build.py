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
from perdure_runtime.machine.loop import unwinding

_NATIVE_SCOPES = ("<listcomp>", "<setcomp>", "<dictcomp>", "<genexpr>")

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
        pending = [(f"{owner}/", top)]
        while pending:
            prefix, outer = pending.pop()
            seen: Counter[str] = Counter()
            for code in sorted(_nested(outer), key=lambda each: each.co_firstlineno):
                seen[code.co_name] += 1
                name = (
                    prefix
                    + code.co_name
                    + (f"#{seen[code.co_name]}" if seen[code.co_name] > 1 else "")
                )
                layout = lowering.layouts[code.co_firstlineno] if code.co_name == BODY else None
                self.by_name[name] = self.by_identity[id(code)] = Code(
                    name, code, namespace, layout
                )
                pending.append((f"{name}/", code))
        return top


def _nested(outer: CodeType) -> Iterator[CodeType]:
    """Comprehensions are looked through, since only some Pythons give them code of their own."""
    for constant in outer.co_consts:
        if isinstance(constant, CodeType):
            yield from _nested(constant) if constant.co_name in _NATIVE_SCOPES else [constant]
