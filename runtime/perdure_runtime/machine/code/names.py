"""Which names a piece of Python syntax binds, reads, and shares with the functions inside it."""

from __future__ import annotations

import ast

from perdure_runtime.machine.code.syntax import COMPREHENSIONS, FUNCTIONS, outer_parts, own_nodes


def parameter_names(args: ast.arguments) -> list[str]:
    listed = (*args.posonlyargs, *args.args, args.vararg, *args.kwonlyargs, args.kwarg)
    return [each.arg for each in listed if each]


def nonlocal_names(*nodes: ast.AST) -> set[str]:
    declarations = (node for node in own_nodes(*nodes) if isinstance(node, ast.Nonlocal))
    return {name for declaration in declarations for name in declaration.names}


def bound_names(*nodes: ast.AST) -> set[str]:
    found = set()
    stack = list(nodes)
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


def needed_names(*nodes: ast.AST) -> set[str]:
    """The names that must be bound for these to run, also inside the functions that they make."""
    found: set[str] = set()
    stack = list(nodes)
    while stack:
        node = stack.pop()
        if isinstance(node, ast.Name):
            if not isinstance(node.ctx, ast.Store):
                found.add(node.id)
        elif isinstance(node, COMPREHENSIONS):
            found |= _free_names(node)
            stack.append(node.generators[0].iter)
        else:
            if isinstance(node, FUNCTIONS):
                found |= _free_names(node)
            elif isinstance(node, ast.AugAssign) and isinstance(node.target, ast.Name):
                found.add(node.target.id)
            stack += outer_parts(node)
    return found


def captured_names(*nodes: ast.AST) -> set[str]:
    """The names that a function or a lazy generator made by these can see later."""
    found: set[str] = set()
    for node in own_nodes(*nodes):
        if isinstance(node, FUNCTIONS):
            found |= _free_names(node)
        elif getattr(node, "lazy", False):
            found |= _free_names(node) | bound_names(node)
    return {name for name in found if not name.startswith(".")}


def loop_names(comprehension: ast.AST) -> set[str]:
    return bound_names(*(clause.target for clause in getattr(comprehension, "generators", ())))


def is_restartable(node: ast.AST) -> bool:
    """A generator expression whose whole state, between two items, is that of its source."""
    if not isinstance(node, ast.GeneratorExp) or len(node.generators) > 1:
        return False
    return not loop_names(node) & captured_names(node.elt, *node.generators[0].ifs)


def _free_names(scope: ast.AST) -> set[str]:
    if isinstance(scope, FUNCTIONS):
        body: list[ast.AST] = [*scope.body] if isinstance(scope.body, list) else [scope.body]
        own = bound_names(*body).union(parameter_names(scope.args))
        return needed_names(*body) - own | nonlocal_names(*body)
    assert isinstance(scope, COMPREHENSIONS)
    first = scope.generators[0]
    inside = [part for part in ast.iter_child_nodes(scope) if part is not first]
    return needed_names(first.target, *first.ifs, *inside) - loop_names(scope)
