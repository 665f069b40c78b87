"""`@flow`: an `async def` that is compiled, and never executed as Python."""

from __future__ import annotations

import functools
import inspect
import linecache
from collections.abc import Callable, Coroutine, Generator
from pathlib import Path
from typing import Any, Generic, NoReturn, ParamSpec, Protocol, TypeVar, overload

from perdure_core.declared import Declared
from perdure_core.errors import UsageError
from perdure_core.policies import INSIST, Retry
from perdure_core.steps import Component, Step

P = ParamSpec("P")
R = TypeVar("R")
F = TypeVar("F", bound=Callable[..., Any])


@functools.lru_cache(maxsize=8)
def _one_copy(content: bytes) -> bytes:
    """Each flow keeps its file's text, and a file may have hundreds of flows."""
    return content


def read_source(filename: str) -> bytes | None:
    """A module's text: from its file or, in a notebook, from the cell cache."""
    try:
        return _one_copy(Path(filename).read_bytes())
    except OSError:
        return "".join(linecache.getlines(filename)).encode() or None


class Flow(Declared, Generic[P, R]):
    def __init__(self, function: Callable[..., Any], *, name: str | None = None) -> None:
        super().__init__(function, name)
        if not inspect.iscoroutinefunction(function) and not inspect.isasyncgenfunction(function):
            raise UsageError(f"flow {self.name!r} must be an `async def`")
        # Read now, so that the Plan is the code in hand even if the file is edited later.
        self.source = read_source(inspect.unwrap(function).__code__.co_filename)
        self.outcome_step: Step[..., Any] | None = None
        self.outcome_retry = INSIST

    def __call__(self, *args: P.args, **kwargs: P.kwargs) -> Invocation[R]:
        return Invocation(self, args, kwargs)

    @overload
    def compensated(self, step: F, /) -> F: ...
    @overload
    def compensated(self, /, *, retry: Retry = ...) -> Callable[[F], F]: ...
    def compensated(self, step: Any = None, /, *, retry: Retry = INSIST) -> Any:
        """Name a step that runs after the last undo, with the flow arguments that it names."""
        if step is None:
            return functools.partial(self.compensated, retry=retry)
        if not isinstance(retry, Retry) or retry.attempts < 2:
            raise UsageError(f"the outcome of {self.name!r} must insist: give it Retry(2) or more")
        declared: Step[..., Any] = step if isinstance(step, Step) else Component(step, retry=retry)
        for parameter in declared.signature.parameters.values():
            known = parameter.name in (*self.signature.parameters, "reason")
            if not known and parameter.default is parameter.empty:
                raise UsageError(
                    f"{declared.name!r} takes {parameter.name!r}, which flow {self.name!r} does "
                    "not; an outcome step takes any of the flow's arguments, and `reason`"
                )
        self.outcome_step, self.outcome_retry = declared, retry
        return step


class Invocation(Coroutine[Any, Any, R]):
    """A flow with its arguments, as a coroutine is an `async def` with its arguments."""

    def __init__(self, flow: Flow[..., R], args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        self.flow = flow
        self.args = args
        self.kwargs = kwargs

    def __repr__(self) -> str:
        return f"<invocation of {self.flow.name}>"

    def send(self, *_: Any) -> NoReturn:
        name = self.flow.name
        raise UsageError(
            f"flow {name!r} can be awaited only inside another flow; "
            f"use `await engine.run({name}(...))`"
        )

    throw = send

    def close(self) -> None:
        pass

    def __await__(self) -> Generator[Any, None, R]:
        self.send()


class _MakesFlow(Protocol):
    def __call__(self, function: Callable[P, Coroutine[Any, Any, R]], /) -> Flow[P, R]: ...


@overload
def flow(function: Callable[P, Coroutine[Any, Any, R]], /) -> Flow[P, R]: ...
@overload
def flow(*, name: str | None = ...) -> _MakesFlow: ...
def flow(function: Any = None, /, *, name: str | None = None) -> Any:
    """Declare a flow. It is named after its function unless `name=` is given."""
    return functools.partial(Flow, name=name) if function is None else Flow(function, name=name)
