"""Shorthand for building Python syntax, and the three statements that Python lacks.

Generated names start with a dot, so that none can meet a user's.
"""

from __future__ import annotations

import ast
from collections.abc import Iterator
from typing import Any

FUNCTIONS = (ast.FunctionDef, ast.AsyncFunctionDef, ast.Lambda)
COMPREHENSIONS = (ast.ListComp, ast.SetComp, ast.DictComp, ast.GeneratorExp)


class Suspend(ast.stmt):
    """One `await` or `yield`. Its result is then in `.value`."""

    _fields = ("value",)
    value: ast.expr
    is_yield: bool
    site: str | None
    catches: list[ast.expr]
    #: The variables that may be read after it, one bit each.
    live: int


class Catch(ast.stmt):
    """`try` with one handler for everything, which finds the exception in `slot`."""

    _fields = ("body", "handler", "orelse")
    body: list[ast.stmt]
    handler: list[ast.stmt]
    orelse: list[ast.stmt]
    slot: str


class Finally(ast.stmt):
    """`try`/`finally` whose cleanup waits. `how` and `slot` say how the body was left."""

    _fields = ("body", "jumps", "finalbody")
    body: list[ast.stmt]
    #: Leaves the body again by the same `return`, `break` or `continue`.
    jumps: list[ast.stmt]
    finalbody: list[ast.stmt]
    how: str
    slot: str
    catches: list[ast.expr]


RAISED, FELL_THROUGH, RETURNED, BROKE, CONTINUED = range(5)


def make(cls: Any, **fields: Any) -> Any:
    node = cls.__new__(cls)
    vars(node).update(fields)
    return node


def at(place: int, node: Any) -> Any:
    node.lineno = node.end_lineno = place
    node.col_offset = node.end_col_offset = 0
    return node


def load(name: str) -> ast.Name:
    return ast.Name(name, ast.Load())


def const(value: Any) -> ast.Constant:
    return ast.Constant(value)


def attribute(value: ast.expr, name: str, context: Any = ast.Load) -> ast.Attribute:
    return ast.Attribute(value, name, context())


def call(function: str | ast.expr, *args: ast.expr) -> ast.Call:
    return ast.Call(load(function) if isinstance(function, str) else function, list(args), [])


def assign(target: str | ast.expr, value: ast.expr) -> ast.Assign:
    stored = ast.Name(target, ast.Store()) if isinstance(target, str) else target
    return make(ast.Assign, targets=[stored], value=value, type_comment=None)  # type: ignore[no-any-return]


def declare(name: str) -> ast.AnnAssign:
    """Makes a name local to a function without binding it."""
    return ast.AnnAssign(ast.Name(name, ast.Store()), const(0), None, 1)


def compare(left: ast.expr, operator: type[ast.cmpop], right: ast.expr) -> ast.Compare:
    return ast.Compare(left, [operator()], [right])


def negate(value: ast.expr) -> ast.UnaryOp:
    return ast.UnaryOp(ast.Not(), value)


def when(test: ast.expr, body: list[ast.stmt], otherwise: list[ast.stmt] | None = None) -> ast.If:
    return ast.If(test, filled(body), otherwise or [])


def filled(body: list[ast.stmt]) -> list[ast.stmt]:
    return body or [ast.Pass()]


def as_tuple(items: list[ast.expr]) -> ast.Tuple:
    return ast.Tuple(list(items), ast.Load())


def parameters(*names: str) -> ast.arguments:
    return ast.arguments([], [ast.arg(name) for name in names], None, [], [], None, [])


def function(
    name: str, args: ast.arguments, body: list[ast.stmt], cls: Any = ast.FunctionDef
) -> Any:
    return make(
        cls,
        name=name,
        args=args,
        body=filled(body),
        decorator_list=[],
        returns=None,
        type_params=[],
    )


def raise_again(slot: str) -> list[ast.stmt]:
    """Raises the exception in `slot`, only to get into a handler, which begins with `unmark`."""
    return [assign(".links", call(".links_of", load(slot))), ast.Raise(load(slot), None)]


def unmark(slot: str) -> ast.stmt:
    return ast.Expr(call(".restore_links", load(slot), load(".links")))


def outer_parts(node: ast.AST) -> Iterator[ast.AST]:
    """A node's children that run in the node's own scope."""
    if isinstance(node, FUNCTIONS):
        yield from getattr(node, "decorator_list", ())
        yield from node.args.defaults
        yield from filter(None, node.args.kw_defaults)
    else:
        yield from ast.iter_child_nodes(node)


def own_nodes(*roots: ast.AST) -> Iterator[ast.AST]:
    stack = list(roots)
    while stack:
        node = stack.pop()
        yield node
        stack += outer_parts(node)


_WAITING = (ast.Await, ast.Yield, ast.AsyncFor, ast.AsyncWith, Suspend, Catch, Finally)


def waits(*nodes: ast.AST | None) -> bool:
    """Whether any of these can suspend. The answer is kept on the node."""
    for node in filter(None, nodes):
        known = vars(node).get("waits")
        if known is None:
            known = vars(node)["waits"] = isinstance(node, _WAITING) or waits(*outer_parts(node))
        if known:
            return True
    return False
