"""Guards a flattened body so that a call can go straight back to where the last one left.

Sites are numbered in source order. `.at` is the site to get back to, and 0 once there. So
`.at <= n` is true both for a normal run and for a resume at or before site n.
"""

from __future__ import annotations

import ast
from typing import NamedTuple

from perdure_runtime.machine.code.syntax import (
    FELL_THROUGH,
    RAISED,
    Catch,
    Finally,
    Suspend,
    as_tuple,
    assign,
    at,
    attribute,
    call,
    compare,
    const,
    filled,
    load,
    negate,
    raise_again,
    unmark,
    waits,
    when,
)

#: Long blocks are guarded in nested groups of this size, so that a resume is logarithmic.
_GROUP = 12


class Site(NamedTuple):
    id: str
    place: int
    #: Read this through `Layout.live_at`.
    live: int


class _Part(NamedTuple):
    statements: list[ast.stmt]
    #: The number of its last site, or 0 if it has none.
    last: int


def _resuming() -> ast.expr:
    return load(".at")


def _up_to(site: int) -> ast.expr:
    return compare(_resuming(), ast.LtE, const(site)) if site else negate(_resuming())


def _frame(name: str, context: type[ast.expr_context] = ast.Load) -> ast.expr:
    return attribute(load(".frame"), name, context)


class Reentry:
    def __init__(self, tracks_catches: bool) -> None:
        self.sites: list[Site] = []
        self._tracks_catches = tracks_catches
        self._cleanups = 0

    def block(self, statements: list[ast.stmt]) -> list[ast.stmt]:
        parts: list[_Part] = []
        for statement in statements:
            if waits(statement):
                lowered = self._statement(statement)
                if hasattr(statement, "lineno"):
                    lowered = [at(statement.lineno, each) for each in lowered]
                parts.append(_Part(lowered, len(self.sites)))
            elif parts and not parts[-1].last:
                parts[-1].statements.append(statement)
            else:
                parts.append(_Part([statement], 0))
        while len(parts) > _GROUP:
            groups = [parts[start : start + _GROUP] for start in range(0, len(parts), _GROUP)]
            parts = [_Part(_guarded(group), max(part.last for part in group)) for group in groups]
        return _guarded(parts)

    def _statement(self, node: ast.stmt) -> list[ast.stmt]:
        if isinstance(node, Suspend):
            return self._suspend(node)
        if isinstance(node, Catch):
            return self._catch(node)
        if isinstance(node, Finally):
            return self._finally(node)
        assert isinstance(node, ast.If | ast.While | ast.Try | ast.TryStar), node
        body = self.block(node.body)
        in_body = _up_to(len(self.sites))
        if isinstance(node, ast.If | ast.While):
            test = ast.IfExp(_resuming(), in_body, node.test)
            return [type(node)(test, filled(body), self.block(node.orelse))]
        return [
            type(node)(
                [when(in_body, body)], node.handlers, self.block(node.orelse), node.finalbody
            )
        ]

    def _suspend(self, node: Suspend) -> list[ast.stmt]:
        number = len(self.sites) + 1
        self.sites.append(Site(node.site or str(number), node.lineno, node.live))
        mark = assign(_frame("at", ast.Store), const(number))
        leave: list[ast.stmt] = [
            assign(_frame("saved", ast.Store), call(".locals")),
            assign(".parking", const(True)),
            ast.Return(load(".value")),
        ]
        arrived = assign(".at", const(0))
        if node.is_yield:
            return [when(_resuming(), [arrived], [assign(".value", node.value), mark, *leave])]
        begin = [assign(_frame("awaiting", ast.Store), call(".begin", node.value)), mark]
        poll = call(attribute(_frame("awaiting"), "run"), _frame("awaiting"))
        return [
            when(_resuming(), [arrived], [*begin, *self._note_catches(node.catches)]),
            assign(".value", poll),
            when(compare(load(".value"), ast.Is, load(".PARKED")), leave),
        ]

    def _note_catches(self, catches: list[ast.expr]) -> list[ast.stmt]:
        return self._reading(_frame("catches", ast.Store), catches) if self._tracks_catches else []

    def _reading(self, target: str | ast.expr, catches: list[ast.expr]) -> list[ast.stmt]:
        read = assign(target, as_tuple(catches))
        parts = [
            part for guard in catches for part in ast.walk(guard) if isinstance(part, ast.expr)
        ]
        if all(
            isinstance(p, ast.Tuple | ast.List)
            or getattr(p, "id", "").startswith((".", "__perdure"))
            for p in parts
        ):
            return [read]
        # A handler may name a variable that is not bound yet.
        everything = assign(target, as_tuple([load(".BaseException")]))
        return [
            ast.Try([read], [ast.ExceptHandler(load(".Exception"), None, [everything])], [], [])
        ]

    def _catch(self, node: Catch) -> list[ast.stmt]:
        body = self.block(node.body)
        in_body = _up_to(len(self.sites))
        handler = self.block(node.handler)
        in_handler = _up_to(len(self.sites))
        entry = when(_resuming(), [unmark(node.slot)], [assign(node.slot, call(".exception"))])
        attempt = when(in_body, body, [when(in_handler, raise_again(node.slot))])
        catch_all = ast.ExceptHandler(None, None, [entry, *handler])
        return [ast.Try([attempt], [catch_all], self.block(node.orelse), [])]

    def _finally(self, node: Finally) -> list[ast.stmt]:
        self._cleanups += 1
        handled_outside = f".outer{self._cleanups}"
        raised = compare(load(node.how), ast.Eq, const(RAISED))
        start = when(negate(_resuming()), [assign(node.how, const(RAISED))])
        body = [start, *self.block(node.body), assign(node.how, const(FELL_THROUGH))]
        attempt = when(
            _up_to(len(self.sites)), body, [when(raised, raise_again(node.slot), node.jumps)]
        )
        # A jump can be noted and then overtaken by an exception on its way out.
        overtaken = compare(call(".exception"), ast.IsNot, load(handled_outside))
        note_error: list[ast.stmt] = [
            assign(node.how, const(RAISED)),
            assign(node.slot, call(".exception")),
            *self._reading(".value", node.catches),
            ast.Expr(call(".unwinding", load(".frame"), load(node.slot), load(".value"))),
        ]
        entry = when(
            _resuming(),
            [when(raised, [unmark(node.slot)])],
            [when(ast.BoolOp(ast.Or(), [raised, overtaken]), note_error)],
        )
        cleanup = when(negate(load(".parking")), [entry, *self.block(node.finalbody)])
        return [assign(handled_outside, call(".exception")), ast.Try([attempt], [], [], [cleanup])]


def _guarded(parts: list[_Part]) -> list[ast.stmt]:
    """Nothing from the last site on needs a guard: a resume that enters the block gets that far."""
    final = max((index for index, part in enumerate(parts) if part.last), default=0)
    guarded: list[ast.stmt] = [when(_up_to(part.last), part.statements) for part in parts[:final]]
    return guarded + [statement for part in parts[final:] for statement in part.statements]
