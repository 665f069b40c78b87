"""`@use`: a typed stub that stands for a published module."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Coroutine
from typing import Any, Generic, ParamSpec, Protocol, TypeVar, cast

from perdure_core.declared import Declared
from perdure_core.errors import UsageError
from perdure_core.flows import Flow, Invocation, read_source
from perdure_core.link.names import check_module_name, check_revision

P = ParamSpec("P")
R = TypeVar("R")

LATEST = "latest_compatible"


class Use(Declared, Generic[P, R]):
    def __init__(self, function: Callable[..., Any], module: str, pin: str | None) -> None:
        super().__init__(function, None)
        if not inspect.iscoroutinefunction(function):
            raise UsageError(f"the stub of module {module!r} must be an `async def`")
        self.module = module
        self.pin = pin
        self.source = read_source(inspect.unwrap(function).__code__.co_filename)

    def __call__(self, *args: P.args, **kwargs: P.kwargs) -> Invocation[R]:
        return Invocation(cast(Flow[..., R], self), args, kwargs)


class _MakesUse(Protocol):
    def __call__(self, function: Callable[P, Coroutine[Any, Any, R]], /) -> Use[P, R]: ...


def use(module: str, /, *, revision: str = LATEST) -> _MakesUse:
    """Declare a module by the signature that callers rely on. The stub's body is never run.

    A flow gets the newest revision that fits that signature, unless `revision=` pins one.
    """
    if callable(module):
        raise UsageError('@use takes the name of a module, as in @use("payments.collect")')
    check_module_name(module)
    if revision != LATEST:
        check_revision(revision)
    return lambda function: Use(function, module, None if revision == LATEST else revision)
