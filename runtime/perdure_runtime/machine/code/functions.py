"""Rewrites each `async def` and generator as a function that returns a storable frame."""

from __future__ import annotations

import ast
from typing import Any, NamedTuple

from perdure_runtime.machine.code.flatten import Flattener
from perdure_runtime.machine.code.liveness import mark_live
from perdure_runtime.machine.code.names import (
    bound_names,
    captured_names,
    is_restartable,
    nonlocal_names,
    parameter_names,
)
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
    #: What `Frame.saved` may hold. Temporaries, whose names start with a dot, are always live.
    variables: frozenset[str]
    #: The variables that inner functions share. They live in cells, and are always stored.
    captured: frozenset[str]
    bits: dict[str, int]

    def is_live(self, name: str, at: int) -> bool:
        """Whether the body may still read a variable, when a frame stands at site number `at`."""
        return not at or name not in self.bits or bool(self.sites[at - 1].live & self.bits[name])

    def live_at(self, at: int) -> frozenset[str]:
        """The user's variables that may be read after site number `at`, before they are set."""
        return frozenset(name for name in self.bits if self.is_live(name, at))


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
        """One that awaits, or that is lazy and has state of its own, becomes a function."""
        first, *others = node.generators
        source = first.iter = self.visit(first.iter)
        results = [node.key, node.value] if isinstance(node, ast.DictComp) else [node.elt]
        inner = [first.target, *first.ifs, *others, *results]
        is_lazy = getattr(node, "lazy", False)
        awaits = [part for part in own_nodes(*inner) if isinstance(part, ast.Await)]
        if self._function is None or not (awaits or is_lazy and not is_restartable(node)):
            return node  # type: ignore[no-any-return]

        first.iter = load(".0")
        body = _as_loops(node, results, is_lazy)
        bound = {part.target.id for part in own_nodes(*inner) if isinstance(part, ast.NamedExpr)}
        inherited = nonlocal_names(*self._function.body)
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
        inherited = nonlocal_names(*node.body)
        given = parameter_names(node.args)
        flat = Flattener(node.lineno).block(node.body)
        own = (bound_names(*flat) | set(given)) - inherited
        # What a nested function can see lives in a cell, which outlasts each call of the body.
        captured = own & captured_names(*flat)
        saved = {
            name: self._mangled(name)
            for name in sorted(own - captured)
            if not name.startswith(_SCRATCH)
        }

        users = sorted(name for name in own if not name.startswith("."))
        bits = {name: 1 << index for index, name in enumerate(users)}
        mark_live(flat, bits)
        tracks = any(isinstance(part, Suspend) and part.catches for part in own_nodes(*flat))
        reentry = Reentry(tracks)
        guarded = reentry.block([_Undeclared().visit(statement) for statement in flat])
        self.layouts[node.lineno] = Layout(
            reentry.sites,
            frozenset(saved.values()),
            frozenset(map(self._mangled, captured)),
            {self._mangled(name): bit for name, bit in bits.items()},
        )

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
