"""Annotations that were written as text, and the names that they can use."""

from __future__ import annotations

import ast
import builtins
import functools
import sys
from collections.abc import Iterator
from typing import Any, ForwardRef

from perdure_core.flows import read_source


class _OnlyForCheckers(Exception):
    """An import that works for a type checker but not here, such as one from `_typeshed`."""


class Vocabulary:
    """A module's names, with `nearer` ones first and its `if TYPE_CHECKING` imports last."""

    def __init__(self, module: dict[str, Any], nearer: dict[str, Any] | None = None) -> None:
        self._module = module
        self._nearer = nearer or {}

    @staticmethod
    def of_module(name: str, nearer: dict[str, Any] | None = None) -> Vocabulary:
        return Vocabulary(getattr(sys.modules.get(name), "__dict__", {}), nearer)

    def evaluate(self, hint: Any) -> Any:
        """What text stands for, however often it was quoted. Text inside it stays text."""
        if isinstance(hint, ForwardRef):
            home = hint.__forward_module__
            vocabulary = self.of_module(home, self._nearer) if home else self
            return vocabulary.evaluate(hint.__forward_arg__)
        spellings = set()
        while isinstance(hint, str) and hint not in spellings:
            spellings.add(hint)
            try:
                hint = eval(hint.strip().removeprefix("*"), {}, self)  # type: ignore[arg-type]
            except _OnlyForCheckers:
                return Any
        return Any if isinstance(hint, str) else hint

    def __getitem__(self, name: str) -> Any:
        for names in (self._nearer, self._module, vars(builtins)):
            if name in names:
                return names[name]
        statement = _imports_for_checkers(self._module.get("__file__") or "")[name]
        bound = {key: self._module.get(key) for key in ("__name__", "__package__")}
        try:
            exec(statement, bound)
        except ImportError:
            raise _OnlyForCheckers from None
        return bound[name]


@functools.lru_cache(maxsize=64)
def _imports_for_checkers(file: str) -> dict[str, str]:
    """For each name that is imported under `if TYPE_CHECKING`, a statement that imports it."""
    return dict(
        each
        for block in ast.walk(ast.parse(read_source(file) or b""))
        if isinstance(block, ast.If) and ast.unparse(block.test).endswith("TYPE_CHECKING")
        for statement in block.body
        for each in _one_by_one(statement)
    )


def _one_by_one(statement: ast.stmt) -> Iterator[tuple[str, str]]:
    if isinstance(statement, ast.Import | ast.ImportFrom):
        for alias in list(statement.names):
            statement.names = [alias]
            yield alias.asname or alias.name.partition(".")[0], ast.unparse(statement)


def type_parameters(owner: Any) -> dict[str, Any]:
    return {each.__name__: each for each in getattr(owner, "__type_params__", ())}
