"""The part of flattening that lifts each `await` out of its expression."""

from __future__ import annotations

import ast
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from perdure_runtime.machine.code.syntax import (
    COMPREHENSIONS,
    FUNCTIONS,
    Suspend,
    assign,
    at,
    const,
    load,
    make,
    negate,
    waits,
    when,
)

_Slot = tuple[Any, Any]


class ExpressionFlattener:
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

    def _statement(self, node: ast.stmt) -> None:
        raise NotImplementedError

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


def hidden_await(value: ast.expr, statement: ast.stmt, role: str) -> ast.expr:
    """One that `async for` or `async with` makes."""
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
