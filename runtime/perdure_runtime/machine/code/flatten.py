"""Gives each `await` a statement of its own, keeping Python's order of evaluation.

Whatever Python would hold on its stack across the `await` goes into a named temporary. What is
left that can suspend is `Suspend`, inside `if`, `while`, `try`, `Catch` and `Finally`.
"""

from __future__ import annotations

import ast
from typing import Any

from perdure_runtime.machine.code.flatten_expressions import hidden_await
from perdure_runtime.machine.code.flatten_handlers import HandlerFlattener
from perdure_runtime.machine.code.syntax import (
    assign,
    attribute,
    call,
    compare,
    const,
    filled,
    load,
    make,
    negate,
    waits,
    when,
)


class Flattener(HandlerFlattener):
    def _statement(self, node: ast.stmt) -> None:
        outer_place, depth = self._place, self._depth
        self._place = getattr(node, "lineno", outer_place)
        if isinstance(node, ast.AnnAssign) and node.value is not None:
            node = assign(node.target, node.value)
        if not waits(node):
            self._emit(node)
        else:
            getattr(self, f"_{type(node).__name__.lower()}", self._simple)(node)
        self._emit(*(assign(f".t{n}", const(None)) for n in range(depth + 1, self._depth + 1)))
        self._place, self._depth = outer_place, depth

    def _simple(self, node: ast.stmt) -> None:
        self._emit(self._in_order(node))

    def _assign(self, node: ast.Assign) -> None:
        value = self._expression(node.value)
        if waits(*node.targets) or len(node.targets) > 1:
            value = self._held(value)
        for target in node.targets:
            self._store(target, value)

    def _augassign(self, node: ast.AugAssign) -> None:
        target: Any = node.target
        fields = (
            {"id": target.id}
            if isinstance(target, ast.Name)
            else {"value": self._held(self._expression(target.value))}
        )
        if isinstance(target, ast.Attribute):
            fields["attr"] = target.attr
        elif isinstance(target, ast.Subscript):
            fields["slice"] = self._held(self._expression(target.slice))
        current = self._keep(type(target)(**fields, ctx=ast.Load()))
        operand = self._expression(node.value)
        self._emit(ast.AugAssign(ast.Name(current, ast.Store()), node.op, operand))
        self._emit(assign(type(target)(**fields, ctx=ast.Store()), load(current)))

    def _assert(self, node: ast.Assert) -> None:
        failure = call(".AssertionError", *filter(None, [node.msg]))
        self._statement(when(negate(node.test), [ast.Raise(failure, None)]))

    def _if(self, node: ast.If) -> None:
        test = self._expression(node.test)
        self._emit(when(test, self.block(node.body), self.block(node.orelse)))

    def _while(self, node: ast.While) -> None:
        if not waits(node.test):
            self._emit(ast.While(node.test, filled(self.block(node.body)), self.block(node.orelse)))
            return
        self._loop_with_step(
            [when(negate(node.test), self._finish(ended := self._keep(const(False))))], ended, node
        )

    def _finish(self, ended: str) -> list[ast.stmt]:
        return [assign(ended, const(True)), ast.Break()]

    def _loop_with_step(
        self, step: list[ast.stmt], ended: str, node: ast.While | ast.AsyncFor
    ) -> None:
        self._emit(ast.While(const(True), self.block(step + node.body), []))
        if node.orelse:
            self._emit(when(load(ended), self.block(node.orelse)))

    def _for(self, node: ast.For) -> None:
        source = self._expression(node.iter)
        if not waits(node.target, *node.body, *node.orelse):
            self._emit(
                make(ast.For, target=node.target, iter=source, body=node.body, orelse=node.orelse)
            )
            return
        iterator = self._keep(call(".iter", source))
        item = ast.NamedExpr(
            ast.Name(".value", ast.Store()), call(".next", load(iterator), load(".PARKED"))
        )
        body = self.block([assign(node.target, load(".value")), *node.body])
        self._emit(
            ast.While(compare(item, ast.IsNot, load(".PARKED")), body, self.block(node.orelse))
        )

    def _asyncfor(self, node: ast.AsyncFor) -> None:
        iterator = self._keep(call(attribute(self._expression(node.iter), "__aiter__")))
        ended, item = self._keep(const(False)), self._temporary()
        fetch = assign(
            item, hidden_await(call(attribute(load(iterator), "__anext__")), node, "next")
        )
        handler = ast.ExceptHandler(load(".StopAsyncIteration"), None, self._finish(ended))
        self._loop_with_step(
            [ast.Try([fetch], [handler], [], []), assign(node.target, load(item))], ended, node
        )

    def _match(self, node: ast.Match) -> None:
        subject, matched = self._held(self._expression(node.subject)), self._keep(const(False))
        for case in node.cases:
            attempt = ast.Match(
                subject, [ast.match_case(case.pattern, None, [assign(matched, const(True))])]
            )
            guard = (
                [when(load(matched), [assign(matched, call(".bool", case.guard))])]
                if case.guard
                else []
            )
            self._statement(
                when(negate(load(matched)), [attempt, *guard, when(load(matched), case.body)])
            )
