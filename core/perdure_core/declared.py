"""What flows and steps have in common: a function, a name and annotations."""

from __future__ import annotations

import functools
import inspect
import re
import sys
import typing
from collections.abc import Callable
from typing import Any

from perdure_core.errors import UsageError

NAME = re.compile(r"(?!.*::)\w[\w.:-]{0,199}")


class Declared:
    def __init__(self, function: Callable[..., Any], name: str | None) -> None:
        if isinstance(function, Declared) or not callable(function):
            raise UsageError(
                f"expected one plain function under the decorator, not {function!r}; "
                "settings go by keyword, as in name=... or retry=..."
            )
        functools.update_wrapper(typing.cast(Any, self), function, updated=())
        self.function = function
        self.name: str = getattr(function, "__name__", "") if name is None else name
        if not isinstance(self.name, str) or not NAME.fullmatch(self.name):
            raise UsageError(
                f"{self.name!r} cannot name a flow or step; pass name= with up to 200 letters, "
                "digits and _ . : - (but not ::)"
            )
        self.signature = inspect.signature(function)
        if inspect.isfunction(function) and list(self.signature.parameters)[:1] == ["self"]:
            raise UsageError(
                f"{function.__qualname__} is a method, and a flow or step has no instance; make it"
                " a plain function. A flow keeps its state in variables, and a step gets clients"
                " from context().resources, as given to Engine(resources=...)"
            )
        self.surroundings = _surroundings(function)

    def __repr__(self) -> str:
        return f"<{type(self).__name__.lower()} {self.name}>"


def _surroundings(function: Callable[..., Any]) -> dict[str, Any]:
    """The locals of the functions around this one, which string annotations may name."""
    owners = getattr(function, "__qualname__", "").split(".<locals>.")[:-1]
    found: dict[str, Any] = {}
    frame = sys._getframe(1) if owners else None
    while frame is not None and owners:
        if frame.f_code.co_name == owners[-1].rpartition(".")[2]:
            found = {**frame.f_locals, **found}
            owners.pop()
        frame = frame.f_back
    return found
