"""Rewrites each `async def` and generator as a function that returns a storable frame."""

from __future__ import annotations

import ast
from typing import Any, NamedTuple

from perdure_runtime.machine.code.flatten import Flattener
from perdure_runtime.machine.code.reentry import Reentry, Site
from perdure_runtime.machine.code.syntax import (
    COMPREHENSIONS,
    FUNCTIONS,
    Suspend,
    assign,
    at,
    attribute,
    call,
    compare,
    const,
    declare,
    function,
    load,
    make,
    outer_parts,
    own_nodes,
    parameters,
    when,
)

BODY = ".body"
#: Locals of a body that never outlive one call of it.
_SCRATCH = (".value", ".at", ".parking", ".links", ".outer")
_Definition = ast.FunctionDef | ast.AsyncFunctionDef


class Layout(NamedTuple):
    """What a stored frame of one body consists of."""

    sites: list[Site]
    variables: frozenset[str]


class Lowering(ast.NodeTransformer):
    """`layouts` gets an entry for each body, by its line number."""

    def __init__(self) -> None:
        self.layouts: dict[int, Layout] = {}
        self._function: _Definition | None = None
        self._class = ""
        self._hoisted: list[ast.stmt] = []
        self._count = 0

    def visit(self, node: ast.AST) -> Any:
        if isinstance(node, ast.stmt):
            outer, self._hoisted = self._hoisted, []
            lowered = self._statement(node)
            hoisted, self._hoisted = self._hoisted, outer
            return [*hoisted, lowered]
        if isinstance(node, COMPREHENSIONS):
            return self._comprehension(node)
        if isinstance(node, ast.Lambda):
            node.args = self.visit(node.args)
            return node
        return self.generic_visit(node)

    def _statement(self, node: ast.stmt) -> Any:
        if isinstance(node, ast.ClassDef):
            outer_class, self._class = self._class, node.name
            self.generic_visit(node)
            self._class = outer_class
            return node
        if not isinstance(node, _Definition):
            return self.generic_visit(node)
        node.decorator_list = list(map(self.visit, node.decorator_list))
        node.args = self.visit(node.args)
        outer = self._function, self._count
        self._function, self._count = node, 0
        node.body = [each for statement in node.body for each in self.visit(statement)]
        self._function, self._count = outer
        if isinstance(node, ast.AsyncFunctionDef):
            return self._resumable(node, ".Coroutine")
        is_generator = any(isinstance(part, ast.Yield) for part in own_nodes(*node.body))
        return self._resumable(node, ".GeneratorFrame") if is_generator else node

    def _comprehension(self, node: Any) -> ast.expr:
        """One that awaits, or that may be left half consumed, becomes a function."""
        first, *others = node.generators
        source = first.iter = self.visit(first.iter)
        results = [node.key, node.value] if isinstance(node, ast.DictComp) else [node.elt]
        inner = [first.target, *first.ifs, *others, *results]
        is_lazy = getattr(node, "lazy", False)
        awaits = [part for part in own_nodes(*inner) if isinstance(part, ast.Await)]
        if self._function is None or not (is_lazy or awaits):
            return node  # type: ignore[no-any-return]

        first.iter = load(".0")
        body = _as_loops(node, results, is_lazy)
        bound = {part.target.id for part in own_nodes(*inner) if isinstance(part, ast.NamedExpr)}
        inherited = _nonlocals(self._function.body)
        self._hoisted += [declare(name) for name in sorted(bound - inherited)]
        body[:0] = [ast.Nonlocal([name]) for name in sorted(bound)]

        self._count += 1
        name, cls = f".c{self._count}", ast.FunctionDef if is_lazy else ast.AsyncFunctionDef
        self._hoisted += self.visit(at(node.lineno, function(name, parameters(".0"), body, cls)))
        made = at(node.lineno, call(name, call(".iter", source)))
        if is_lazy:
            return made  # type: ignore[no-any-return]
        site = getattr(awaits[0], "site", None)
        return at(node.lineno, make(ast.Await, value=made, site=site and f"{site}:each"))  # type: ignore[no-any-return]

    def _resumable(self, node: _Definition, frame_class: str) -> ast.stmt:
        inherited = _nonlocals(node.body)
        args = node.args
        given = [
            a.arg
            for a in (*args.posonlyargs, *args.args, args.vararg, *args.kwonlyargs, args.kwarg)
            if a
        ]
        flat = Flattener(node.lineno).block(node.body)
        own = (_bound_names(flat) | set(given)) - inherited
        # What a nested function can see lives in a cell, which outlasts each call of the body.
        captured = own & _captured_names(flat)
        saved = {
            name: self._mangled(name)
            for name in sorted(own - captured)
            if not name.startswith(_SCRATCH)
        }

        tracks = any(isinstance(part, Suspend) and part.catches for part in own_nodes(*flat))
        reentry = Reentry(tracks)
        guarded = reentry.block([_Undeclared().visit(statement) for statement in flat])
        self.layouts[node.lineno] = Layout(reentry.sites, frozenset(saved.values()))

        body: list[ast.stmt] = [ast.Nonlocal([name]) for name in sorted(captured | inherited)]
        body += _restoring(saved)
        body.append(
            _stopping_iteration(guarded, "coroutine" if "Coroutine" in frame_class else "generator")
        )
        passed = [name for name in given if name in saved]
        initial = ast.Dict([const(saved[name]) for name in passed], [load(name) for name in passed])
        wrapper = function(
            node.name,
            node.args,
            [
                *(declare(name) for name in sorted(captured.difference(given))),
                at(node.lineno, function(BODY, parameters(".frame"), body)),
                ast.Return(call(frame_class, load(BODY), initial)),
            ],
        )
        wrapper.decorator_list = node.decorator_list
        return at(node.lineno, wrapper)  # type: ignore[no-any-return]

    def _mangled(self, name: str) -> str:
        private = self._class.strip("_") and name.startswith("__") and not name.endswith("__")
        return f"_{self._class.lstrip('_')}{name}" if private else name


class _Undeclared(ast.NodeTransformer):
    """Drops declarations, which the rewritten function makes at its top."""

    def visit(self, node: ast.AST) -> Any:
        if isinstance(node, ast.Nonlocal) or isinstance(node, ast.AnnAssign) and node.value is None:
            return ast.Pass()
        return node if isinstance(node, (ast.expr, *FUNCTIONS)) else self.generic_visit(node)


def _as_loops(node: Any, results: list[ast.expr], is_lazy: bool) -> list[ast.stmt]:
    is_dict = isinstance(node, ast.DictComp)
    if is_lazy:
        body: list[ast.stmt] = [ast.Expr(ast.Yield(results[0]))]
    elif is_dict:
        item = ast.Subscript(load(".1"), load(".2"), ast.Store())
        body = [assign(".2", results[0]), assign(item, results[1])]
    else:
        body = [
            assign(".2", results[0]),
            ast.Expr(call(attribute(load(".1"), "append"), load(".2"))),
        ]
    for clause in reversed(node.generators):
        for test in reversed(clause.ifs):
            body = [when(test, body)]
        body = [make(ast.For, target=clause.target, iter=clause.iter, body=body, orelse=[])]
    if is_lazy:
        return body
    empty = ast.Dict([], []) if is_dict else ast.List([], ast.Load())
    return [assign(".1", empty), *body, ast.Return(load(".1"))]


def _restoring(saved: dict[str, str]) -> list[ast.stmt]:
    statements: list[ast.stmt] = [
        assign(".value", attribute(load(".frame"), "saved")),
        assign(attribute(load(".frame"), "saved", ast.Store), const(None)),
        assign(".at", attribute(load(".frame"), "at")),
        assign(".parking", const(False)),
    ]
    for name, key in saved.items():
        stored = ast.Subscript(load(".value"), const(key), ast.Load())
        statements.append(when(compare(const(key), ast.In, load(".value")), [assign(name, stored)]))
    return [*statements, assign(".value", const(None))]


def _stopping_iteration(body: list[ast.stmt], what: str) -> ast.stmt:
    error = call(".RuntimeError", const(f"{what} raised StopIteration"))
    handler = ast.ExceptHandler(
        load(".StopIteration"), None, [ast.Raise(error, call(".exception"))]
    )
    return ast.Try(body, [handler], [], [])


def _nonlocals(body: list[ast.stmt]) -> set[str]:
    return {
        name for node in own_nodes(*body) if isinstance(node, ast.Nonlocal) for name in node.names
    }


def _bound_names(body: list[ast.stmt]) -> set[str]:
    found = set()
    stack: list[ast.AST] = list(body)
    while stack:
        node = stack.pop()
        if isinstance(node, ast.Name):
            if not isinstance(node.ctx, ast.Load):
                found.add(node.id)
        elif isinstance(node, ast.comprehension):
            stack += [node.iter, *node.ifs]
        else:
            if isinstance(node, ast.FunctionDef | ast.ExceptHandler | ast.pattern):
                found.add(getattr(node, "name", None) or getattr(node, "rest", None) or "")
            stack += outer_parts(node)
    return found - {""}


def _captured_names(body: list[ast.stmt]) -> set[str]:
    scopes = [n for n in own_nodes(*body) if isinstance(n, FUNCTIONS) or getattr(n, "lazy", False)]
    found = set()
    for node in (inner for scope in scopes for inner in ast.walk(scope)):
        if isinstance(node, ast.Name):
            found.add(node.id)
        elif isinstance(node, ast.Nonlocal):
            found.update(node.names)
    return {name for name in found if not name.startswith(".")}
