"""Digests of the code behind steps, which is no part of any Plan.

A step's digest covers its body and whatever that names in the project's own modules, so a changed
prompt or helper counts. Comments, formatting and the values of the environment do not.
"""

from __future__ import annotations

import ast
import functools
import hashlib
import importlib.util
import inspect
import linecache
import sys
import sysconfig
import weakref
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any

from perdure_core.ir.bindings import MUTATORS
from perdure_core.policies import Retry, seconds
from perdure_core.steps import Effect, Step

#: A digest for each of a step's functions, and its settings in words.
StepCode = dict[str, str]
Namespace = dict[str, Any]

FUNCTIONS = ("body", "reconcile", "undo")
_FUNCTION = ast.FunctionDef | ast.AsyncFunctionDef
_known: weakref.WeakKeyDictionary[Step[..., Any], StepCode] = weakref.WeakKeyDictionary()


def code_of(steps: Iterable[Step[..., Any]]) -> dict[str, StepCode]:
    reader, found = _Reader(), {}
    for step in steps:
        if step not in _known:
            _known[step] = _describe(step, reader)
        found[step.name] = _known[step]
    return dict(sorted(found.items()))


def build_of(code: Mapping[str, StepCode]) -> str:
    return _digest([(name, sorted(each.items())) for name, each in sorted(code.items())])


def _digest(value: object) -> str:
    return hashlib.sha256(ascii(value).encode()).hexdigest()[:12]


def _describe(step: Step[..., Any], reader: _Reader) -> StepCode:
    code = {
        "body": reader.digest(step.function),
        "retry": _in_words(step.retry),
        "timeout": step.timeout and f"{step.timeout:g} s",
        "rejects": ", ".join(each.__name__ for each in step.rejects[1:]),
        "revision": step.revision,
    }
    if isinstance(step, Effect):
        code["settle"] = f"{step.settle:g} s"
        code["reconcile"] = step.reconciler and reader.digest(step.reconciler)
        if step.undoer:
            code |= {"undo": reader.digest(step.undoer), "undo retry": _in_words(step.undo_retry)}
    return {key: str(value) for key, value in code.items() if value}


def _in_words(retry: Retry) -> str:
    parts = [str(retry.attempts)]
    for name in ("backoff", "max_delay"):
        if (value := seconds(getattr(retry, name), name)) != getattr(Retry, name):
            parts.append(f"{name}={value:g}")
    return f"Retry({', '.join(parts + ['or_compensate=True'] * retry.or_compensate)})"


class _File:
    def __init__(self, path: str) -> None:
        linecache.checkcache(path)
        try:
            tree = ast.parse("".join(linecache.getlines(path)))
        except (SyntaxError, ValueError, RecursionError):  # it was edited since it was imported
            tree = ast.Module([], [])
        #: By first line, as a code object gives it.
        self.functions: dict[int, _FUNCTION] = {}
        #: The top-level statements that give each name its value.
        self.sources: defaultdict[str, list[ast.stmt]] = defaultdict(list)
        for node in _statements(tree, deep=True):
            if isinstance(node, _FUNCTION):
                self.functions[min(each.lineno for each in [node, *node.decorator_list])] = node
        for top in tree.body:
            # An `if` or a loop decides what the statements inside it give.
            is_block = isinstance(top, ast.If | ast.For | ast.While | ast.With | ast.Match)
            for node in _statements(ast.Module([top], []), deep=False):
                for name in _given_by(node):
                    is_whole = is_block and not isinstance(node, ast.ImportFrom)
                    self.sources[name].append(top if is_whole else node)


def _statements(node: ast.AST, deep: bool) -> Iterator[ast.stmt]:
    for child in ast.iter_child_nodes(node):
        if isinstance(child, ast.stmt):
            yield child
        is_scope = isinstance(child, _FUNCTION | ast.ClassDef)
        if not isinstance(child, ast.expr) and (deep or not is_scope):
            yield from _statements(child, deep)


def _given_by(statement: ast.stmt) -> list[str]:
    if isinstance(statement, _FUNCTION | ast.ClassDef):
        return [statement.name]
    if isinstance(statement, ast.ImportFrom):
        return [alias.asname or alias.name for alias in statement.names]
    if isinstance(statement, ast.Assign | ast.AnnAssign | ast.AugAssign):
        targets = statement.targets if isinstance(statement, ast.Assign) else [statement.target]
        return [n.id for target in targets for n in ast.walk(target) if isinstance(n, ast.Name)]
    if isinstance(statement, ast.Expr) and isinstance(statement.value, ast.Call):
        method = statement.value.func
        if isinstance(method, ast.Attribute) and method.attr in MUTATORS:
            return [n.id for n in ast.walk(method) if isinstance(n, ast.Name)]
    return []


@functools.cache
def _installed() -> tuple[str, ...]:
    return tuple(sysconfig.get_paths()[name] for name in ("stdlib", "purelib", "platlib"))


def _own_namespace(module: object) -> Namespace | None:
    """None for a library, or for what is no module."""
    names = vars(module) if inspect.ismodule(module) else {}
    file = names.get("__file__") or ""
    is_library = file.startswith(_installed()) or "site-packages" in file
    is_perdure = names.get("__name__", "").partition(".")[0] in ("perdure", "perdure_core")
    return names if file.endswith(".py") and not is_library and not is_perdure else None


class _Reader:
    def __init__(self) -> None:
        self._file = functools.cache(_File)
        self._read: dict[ast.AST, tuple[str, list[tuple[Namespace, str]]]] = {}

    def digest(self, function: Callable[..., Any]) -> str:
        function = inspect.unwrap(function)
        code = getattr(function, "__code__", None)
        node = code and self._file(code.co_filename).functions.get(code.co_firstlineno)
        if not code or not node:
            return "unreadable"
        # Its decorator is its policy, and its annotations are its contract.
        parts = [*node.body, *node.args.defaults, *filter(None, node.args.kw_defaults)]
        own, pending = _scan(parts, function.__globals__, {*code.co_varnames, *code.co_cellvars})
        reached: dict[ast.AST, str] = {}
        seen = set()
        while pending:
            names, name = pending.pop()
            path = names.get("__file__") or code.co_filename
            if (path, name) in seen:
                continue
            seen.add((path, name))
            sources = self._file(path).sources
            for statement in sources[name] or sources["*"]:
                if isinstance(statement, ast.ImportFrom):
                    pending += _imported(statement, names, name)
                else:
                    if statement not in self._read:
                        self._read[statement] = _scan([statement], names, set())
                    reached[statement], more = self._read[statement]
                    pending += more
        return _digest([own, sorted(reached.values())])


def _imported(
    statement: ast.ImportFrom, names: Namespace, name: str
) -> list[tuple[Namespace, str]]:
    relative = "." * statement.level + (statement.module or "")
    try:
        home = sys.modules.get(importlib.util.resolve_name(relative, names.get("__package__")))
    except ImportError:
        return []
    found = _own_namespace(home)
    originals = [each.name for each in statement.names if (each.asname or each.name) == name]
    originals = originals or [name]  # it came by `import *`
    return [(found, original) for original in originals] if found else []


def _scan(
    roots: Iterable[ast.AST], names: Namespace, local: set[str]
) -> tuple[str, list[tuple[Namespace, str]]]:
    """A digest that is the same on every Python, and the top-level names that are used."""
    shape, used = [], []
    nodes = [node for root in roots for node in ast.walk(root)]
    local = local | {node.arg for node in nodes if isinstance(node, ast.arg)}
    for node in nodes:
        fields = {key: v for key, v in ast.iter_fields(node) if v is not None and v != []}
        own = (value for value in fields.values() if not isinstance(value, ast.AST))
        scalars = [len(value) if type(value) is list else value for value in own]
        shape.append((type(node).__name__, sorted(fields), scalars))
        if isinstance(node, ast.Name) and node.id not in local:
            used.append((names, node.id))
        elif isinstance(node, ast.Attribute) and (
            home := _own_namespace(_named(node.value, names))
        ):
            used.append((home, node.attr))
    return _digest(shape), used


def _named(node: ast.expr, names: Namespace) -> object:
    """What a dotted path through the project's modules names."""
    if isinstance(node, ast.Attribute):
        return (_own_namespace(_named(node.value, names)) or {}).get(node.attr)
    return names.get(node.id) if isinstance(node, ast.Name) else None
