"""Gives each `await` a statement of its own, keeping Python's order of evaluation.

Whatever Python would hold on its stack across the `await` goes into a named temporary. What is
left that can suspend is `Suspend`, inside `if`, `while`, `try`, `Catch` and `Finally`.
"""

from __future__ import annotations

import ast
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from perdure_runtime.machine.code.syntax import (
    BROKE,
    COMPREHENSIONS,
    CONTINUED,
    FUNCTIONS,
    RETURNED,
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
    make,
    negate,
    own_nodes,
    raise_again,
    unmark,
    waits,
    when,
)

_Slot = tuple[Any, Any]
_SAFE_TO_READ_EARLY = (
    ast.Name,
    ast.Attribute,
    ast.Tuple,
    ast.Subscript,
    ast.Constant,
    ast.expr_context,
)


class Flattener:
    def __init__(self, place: int) -> None:
        self._out: list[ast.stmt] = []
        self._place = place
        #: Temporaries are numbered like a stack, so their names depend on nesting alone.
        self._depth = 0
        self._catches: list[ast.expr] = []

    def block(self, statements: list[ast.stmt]) -> list[ast.stmt]:
        with self._collecting() as out:
            for statement in statements:
                self._statement(statement)
        return out

    @contextmanager
    def _collecting(self) -> Iterator[list[ast.stmt]]:
        outer, self._out = self._out, []
        yield self._out
        self._out = outer

    @contextmanager
    def _guarded_by(self, *guards: ast.expr) -> Iterator[None]:
        outer, self._catches = self._catches, [*guards, *self._catches]
        yield
        self._catches = outer

    def _emit(self, *statements: ast.stmt) -> None:
        self._out += [s if hasattr(s, "lineno") else at(self._place, s) for s in statements]

    def _temporary(self) -> str:
        self._depth += 1
        return f".t{self._depth}"

    def _keep(self, value: ast.expr) -> str:
        name = self._temporary()
        self._emit(assign(name, value))
        return name

    def _held(self, value: Any) -> Any:
        """The same value after a later `await`."""
        if isinstance(value, ast.Constant) or isinstance(value, ast.Name) and _is_global(value.id):
            return value
        if isinstance(value, ast.Starred):
            return ast.Starred(self._held(ast.List([value], ast.Load())), ast.Load())
        if isinstance(value, ast.FormattedValue):
            return ast.FormattedValue(self._held(ast.JoinedStr([value])), -1, None)
        return load(self._keep(value))

    # Expressions

    def _expression(self, node: ast.expr) -> ast.expr:
        if not waits(node):
            return node
        match node:
            case ast.Await() | ast.Yield():
                suspend = make(
                    Suspend,
                    value=self._expression(node.value or const(None)),
                    is_yield=isinstance(node, ast.Yield),
                    site=getattr(node, "site", None),
                    catches=self._catches,
                )
                self._emit(at(getattr(node, "lineno", self._place), suspend))
                return load(".value")
            case ast.BoolOp():
                result = self._keep(self._expression(node.values[0]))
                for value in node.values[1:]:
                    go_on = load(result) if isinstance(node.op, ast.And) else negate(load(result))
                    self._emit(when(go_on, self.block([assign(result, value)])))
                return load(result)
            case ast.IfExp():
                test, result = self._expression(node.test), self._temporary()
                arms = [self.block([assign(result, arm)]) for arm in (node.body, node.orelse)]
                self._emit(when(test, *arms))
                return load(result)
            case ast.Compare() if len(node.ops) > 1:
                left: ast.expr = node.left
                links: list[ast.expr] = []
                for operator, right in zip(node.ops, node.comparators):
                    name = self._temporary()
                    links.append(
                        ast.Compare(
                            left, [operator], [ast.NamedExpr(ast.Name(name, ast.Store()), right)]
                        )
                    )
                    left = load(name)
                return self._expression(ast.BoolOp(ast.And(), links))
        return self._in_order(node)  # type: ignore[no-any-return]

    def _in_order(self, node: Any) -> Any:
        """Flatten a node that evaluates each of its parts once, from left to right."""
        slots = [(holder, key) for holder, key in _slots(node) if holder[key] is not None]
        last = max((i for i, (holder, key) in enumerate(slots) if waits(holder[key])), default=-1)
        for index, (holder, key) in enumerate(slots[: last + 1]):
            value = self._expression(holder[key])
            if index < last and _is_double_star(node, holder, key):
                value = ast.Dict([None], [value])
            holder[key] = self._held(value) if index < last else value
        vars(node)["waits"] = False
        return node

    def _store(self, target: ast.expr, value: ast.expr) -> None:
        """Assign a value that is already safe across an `await`."""
        if isinstance(target, ast.Tuple | ast.List) and waits(target):
            names = [self._temporary() for _ in target.elts]
            parts: list[ast.expr] = [ast.Name(name, ast.Store()) for name in names]
            parts = [
                ast.Starred(p, ast.Store()) if isinstance(t, ast.Starred) else p
                for p, t in zip(parts, target.elts)
            ]
            self._emit(assign(ast.Tuple(parts, ast.Store()), value))
            for inner, name in zip(target.elts, names):
                self._store(inner.value if isinstance(inner, ast.Starred) else inner, load(name))
        else:
            self._emit(assign(self._expression(target), value))

    # Statements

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
        fetch = assign(item, _await(call(attribute(load(iterator), "__anext__")), node, "next"))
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

    def _with(self, node: ast.With | ast.AsyncWith) -> None:
        is_async = isinstance(node, ast.AsyncWith)
        item, *others = node.items
        body = [make(type(node), items=others, body=node.body)] if others else node.body
        manager = load(self._keep(self._expression(item.context_expr)))
        opening, closing = ("__aenter__", "__aexit__") if is_async else ("__enter__", "__exit__")

        def finished(value: ast.expr, role: str) -> ast.expr:
            return _await(value, node, role) if is_async else value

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


def _await(value: ast.expr, statement: ast.stmt, role: str) -> ast.expr:
    site = getattr(statement, "site", None)
    return make(ast.Await, value=value, site=site and f"{site}:{role}")  # type: ignore[no-any-return]


def _is_global(name: str) -> bool:
    return (
        name.startswith("__perdure")
        or name.startswith(".")
        and name[1:].isalpha()
        and name != ".value"
    )


def _is_double_star(node: ast.AST, holder: Any, key: Any) -> bool:
    if isinstance(node, ast.Dict):
        return holder is node.values and node.keys[key] is None
    return isinstance(holder, dict) and holder.get("arg", "") is None


def _slots(node: Any) -> Iterator[_Slot]:
    """Where each part of a node is kept, in order of evaluation."""
    if isinstance(node, ast.Dict):
        for index in range(len(node.keys)):
            yield from ((node.keys, index), (node.values, index))
        return
    if isinstance(node, FUNCTIONS):
        lists = [getattr(node, "decorator_list", []), node.args.defaults, node.args.kw_defaults]
        yield from ((items, index) for items in lists for index in range(len(items)))
        return
    if isinstance(node, COMPREHENSIONS):  # one that awaits elsewhere has become a function
        yield vars(node.generators[0]), "iter"
        return
    for name in ("value",) if isinstance(node, ast.NamedExpr) else node._fields:
        part = getattr(node, name, None)
        if isinstance(part, ast.expr):
            yield vars(node), name
        for index, item in enumerate(part) if isinstance(part, list) else ():
            if isinstance(item, ast.expr):
                yield part, index
            elif isinstance(item, ast.keyword):
                yield vars(item), "value"
