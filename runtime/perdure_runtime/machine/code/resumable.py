"""`@resumable`: lets the machine's own library be written with `async def` and `yield`."""

from __future__ import annotations

import ast
import functools
import inspect
import sys
import threading
from collections.abc import Callable
from typing import Any, TypeVar

from perdure_runtime.machine.code.build import SUPPORT, Code, CodeTable

F = TypeVar("F", bound=Callable[..., Any])

LIBRARY_CODE = CodeTable()
_lowered: dict[str, Callable[[], Callable[..., Any]]] = {}
_lowering = threading.RLock()


def resumable(function: F) -> F:
    """The function is rewritten like a flow's, on first use. It cannot use `super()`."""

    _source(function.__module__)  # now, since an upgrade may replace the file under a worker
    made: list[Callable[..., Any]] = []

    def lowered() -> Callable[..., Any]:
        with _lowering:
            if not made:
                made.append(_lower(function))
        return made[0]

    @functools.wraps(function)
    def call(*args: Any, **kwargs: Any) -> Any:
        return (made[0] if made else lowered())(*args, **kwargs)

    assert function.__qualname__ not in _lowered, "the name is what a checkpoint stores"
    _lowered[function.__qualname__] = lowered
    return call  # type: ignore[return-value]


def library_code(name: str) -> Code:
    _lowered[name.partition("/")[0]]()
    return LIBRARY_CODE.by_name[name]


@functools.cache
def _source(module: str) -> str:
    return inspect.getsource(sys.modules[module])


@functools.cache
def _definitions(module: str) -> dict[int, Any]:
    top = ast.parse(_source(module)).body
    members = [member for node in top if isinstance(node, ast.ClassDef) for member in node.body]
    decorated: list[Any] = [node for node in top + members if getattr(node, "decorator_list", None)]
    return {node.decorator_list[0].lineno: node for node in decorated}


def _lower(function: Any) -> Callable[..., Any]:
    node = _definitions(function.__module__)[function.__code__.co_firstlineno]
    node.decorator_list, node.returns = [], None
    for part in ast.walk(node):
        if isinstance(part, ast.arg):
            part.annotation = None
        elif hasattr(part, "lineno"):
            part.end_lineno, part.col_offset, part.end_col_offset = part.lineno, 0, 0  # type: ignore[attr-defined]
    namespace = function.__globals__
    namespace.update(SUPPORT)
    made: dict[str, Any] = {}
    exec(
        LIBRARY_CODE.build(node, function.__qualname__, function.__code__.co_filename, namespace),
        namespace,
        made,
    )
    return made[node.name]  # type: ignore[no-any-return]
