"""The part of flattening that turns `try` and `with` into `Catch` and `Finally`."""

from __future__ import annotations

import ast
from typing import Any

from perdure_runtime.machine.code.flatten_expressions import ExpressionFlattener, hidden_await
from perdure_runtime.machine.code.syntax import (
    BROKE,
    CONTINUED,
    FUNCTIONS,
    RETURNED,
    Catch,
    Finally,
    as_tuple,
    assign,
    attribute,
    call,
    compare,
    const,
    filled,
    load,
    make,
    negate,
    own_nodes,
    raise_again,
    unmark,
    waits,
    when,
)

_SAFE_TO_READ_EARLY = (
    ast.Name,
    ast.Attribute,
    ast.Tuple,
    ast.Subscript,
    ast.Constant,
    ast.expr_context,
)


class HandlerFlattener(ExpressionFlattener):
    def _with(self, node: ast.With | ast.AsyncWith) -> None:
        is_async = isinstance(node, ast.AsyncWith)
        item, *others = node.items
        body = [make(type(node), items=others, body=node.body)] if others else node.body
        manager = load(self._keep(self._expression(item.context_expr)))
        opening, closing = ("__aenter__", "__aexit__") if is_async else ("__enter__", "__exit__")

        def finished(value: ast.expr, role: str) -> ast.expr:
            return hidden_await(value, node, role) if is_async else value

        entered = self._expression(
            finished(call(".enter", manager, const(opening), const(closing)), "enter")
        )
        self._emit(assign(".value", entered))
        if item.optional_vars is not None:
            body = [assign(item.optional_vars, load(".value")), *body]
        is_open, slot = self._keep(const(True)), self._temporary()
        slots = (self._temporary(), self._temporary())
        details = (call(".type", load(slot)), load(slot), const(None))
        swallowed = finished(call(attribute(manager, closing), *details), "abort")
        leave = ast.Expr(finished(call(attribute(manager, closing), *[const(None)] * 3), "exit"))
        with self._guarded_by(manager):
            handler = [
                assign(is_open, const(False)),
                ast.Expr(call(".unwinding", load(".frame"), load(slot), as_tuple(self._catches))),
                when(negate(swallowed), [ast.Raise(None, None)]),
            ]
            guarded = make(
                Catch, body=self.block(body), handler=self.block(handler), orelse=[], slot=slot
            )
            self._finally([guarded], [when(load(is_open), [leave])], slots, [])

    _asyncwith = _with

    def _try(self, node: ast.Try | ast.TryStar) -> None:
        swallows = [load(".BaseException")] if _jumps(node.finalbody) else []
        # The cleanup's own temporaries come first, since they outlive the body's.
        slots = (self._temporary(), self._temporary()) if waits(*node.finalbody) else ("", "")
        with self._guarded_by(*swallows), self._collecting() as body:
            if node.handlers:
                self._handlers(node)
            else:
                self._emit(*self.block(node.body))
        if node.finalbody:
            self._finally(body, node.finalbody, slots, swallows)
        else:
            self._emit(*body)

    _trystar = _try

    def _handlers(self, node: ast.Try | ast.TryStar) -> None:
        is_star = isinstance(node, ast.TryStar)
        guards = [_guard(handler.type) for handler in node.handlers]
        with self._guarded_by(
            *([ast.List([g], ast.Load()) for g in guards] if is_star else guards)
        ):
            body = filled(self.block(node.body))
        if not waits(*node.handlers):
            self._emit(type(node)(body, node.handlers, self.block(node.orelse), []))
            return
        slot = self._temporary()
        handler = self._star_handlers(node, slot) if is_star else self._plain_handlers(node, slot)
        self._emit(
            make(Catch, body=body, handler=handler, orelse=self.block(node.orelse), slot=slot)
        )

    def _plain_handlers(self, node: ast.Try | ast.TryStar, slot: str) -> list[ast.stmt]:
        rest: list[ast.stmt] = [ast.Raise(None, None)]
        for handler in reversed(node.handlers):
            body = _naming(handler, slot)
            rest = (
                [when(call(".matches", load(slot), handler.type), body, rest)]
                if handler.type
                else body
            )
        return self.block(rest)

    def _star_handlers(self, node: ast.Try | ast.TryStar, slot: str) -> list[ast.stmt]:
        with self._collecting() as out:
            self._emit(ast.Expr(call(".pass_halt")))
            matcher = load(self._keep(call(".GroupMatcher", load(slot))))
            part = self._temporary()
            for handler in node.handlers:
                assert handler.type is not None
                self._statement(assign(part, call(attribute(matcher, "take"), handler.type)))
                handling = make(
                    Catch,
                    body=raise_again(part),
                    handler=[unmark(part), *self.block(_naming(handler, part))],
                    orelse=[],
                    slot=part,
                )
                record = ast.Expr(call(attribute(matcher, "handler_raised"), call(".exception")))
                attempt = ast.Try([handling], [ast.ExceptHandler(None, None, [record])], [], [])
                self._emit(when(compare(load(part), ast.IsNot, const(None)), [attempt]))
            self._emit(ast.Expr(call(attribute(matcher, "finish"))))
        return out

    def _finally(
        self,
        body: list[ast.stmt],
        cleanup: list[ast.stmt],
        slots: tuple[str, str],
        swallows: list[ast.Name],
    ) -> None:
        if not waits(*cleanup):
            self._emit(ast.Try(filled(body), [], [], [when(negate(load(".parking")), cleanup)]))
            return
        how, slot = slots
        recorder = _JumpRecorder(how, slot)
        body = [recorded for statement in body for recorded in recorder.statements(statement)]
        jumps = [
            when(compare(load(how), ast.Eq, const(way)), [jump])
            for way, jump in (
                (RETURNED, ast.Return(load(slot))),
                (BROKE, ast.Break()),
                (CONTINUED, ast.Continue()),
            )
            if way in recorder.ways
        ]
        catches = [*swallows, *self._catches]
        self._emit(
            make(
                Finally,
                body=body,
                jumps=jumps,
                finalbody=self.block(cleanup),
                how=how,
                slot=slot,
                catches=catches,
            )
        )


class _JumpRecorder(ast.NodeTransformer):
    """Notes each way out of a block, so that it can be taken again after a resume."""

    def __init__(self, how: str, slot: str) -> None:
        self.how, self.slot = how, slot
        self.ways: set[int] = set()
        self._loops = 0

    def statements(self, node: ast.stmt) -> list[ast.stmt]:
        found = self.visit(node)
        return found if isinstance(found, list) else [found]

    def visit(self, node: ast.AST) -> Any:
        if isinstance(node, (ast.expr, *FUNCTIONS)):
            return node
        if isinstance(node, ast.While | ast.For):
            self._loops += 1
            node.body = [each for statement in node.body for each in self.statements(statement)]
            self._loops -= 1
            node.orelse = [each for statement in node.orelse for each in self.statements(statement)]
            return node
        if isinstance(node, ast.Return):
            kept = ast.copy_location(assign(self.slot, node.value or const(None)), node)
            return [kept, self._note(RETURNED), ast.Return(load(self.slot))]
        if isinstance(node, ast.Break | ast.Continue) and not self._loops:
            return [self._note(BROKE if isinstance(node, ast.Break) else CONTINUED), node]
        return self.generic_visit(node)

    def _note(self, way: int) -> ast.stmt:
        self.ways.add(way)
        return assign(self.how, const(way))


def _jumps(block: list[ast.stmt]) -> bool:
    """Whether a block can be left early, which in a `finally` drops the exception."""
    for node in block:
        if isinstance(node, ast.While | ast.For):
            if _jumps(node.orelse) or any(isinstance(n, ast.Return) for n in own_nodes(*node.body)):
                return True
        elif isinstance(node, ast.Return | ast.Break | ast.Continue):
            return True
        elif not isinstance(node, FUNCTIONS) and _jumps(list(ast.iter_child_nodes(node))):  # type: ignore[arg-type]
            return True
    return False


def _naming(handler: ast.ExceptHandler, slot: str) -> list[ast.stmt]:
    if handler.name is None:
        return handler.body
    unbind = [assign(handler.name, const(None)), ast.Delete([ast.Name(handler.name, ast.Del())])]
    return [assign(handler.name, load(slot)), ast.Try(handler.body, [], [], unbind)]


def _guard(caught: ast.expr | None) -> ast.expr:
    """A handler's types, if reading them before any error can do no harm."""
    if caught is not None and all(isinstance(n, _SAFE_TO_READ_EARLY) for n in ast.walk(caught)):
        return caught
    return load(".BaseException")
