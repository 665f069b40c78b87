"""`@component` and `@effect`: ordinary Python that a Plan calls by name."""

from __future__ import annotations

import functools
import inspect
import os
from collections.abc import Callable, Coroutine
from dataclasses import dataclass, replace
from typing import (
    TYPE_CHECKING,
    Any,
    Generic,
    Literal,
    ParamSpec,
    Protocol,
    Self,
    TypeVar,
    overload,
)

from perdure_core.context import StepContext, current_step
from perdure_core.declared import Declared
from perdure_core.errors import Rejected, UsageError
from perdure_core.policies import INSIST, Duration, NoRetry, Retry, as_retry, span

P = ParamSpec("P")
R = TypeVar("R")
F = TypeVar("F", bound=Callable[..., Any])


@dataclass(frozen=True)
class Safety:
    """An effect's promises about the world. They are sealed into the Plan."""

    mutates: bool
    idempotent: bool
    irreversible: bool
    release: str


class Step(Declared, Generic[P, R]):
    safety: Safety | None = None

    def __init__(
        self,
        function: Callable[..., Any],
        *,
        name: str | None = None,
        retry: Retry | NoRetry | None = None,
        rejects: type[Exception] | tuple[type[Exception], ...] = (),
        timeout: Duration | None = None,
        revision: str | None = None,
    ) -> None:
        super().__init__(function, name)
        if inspect.isgeneratorfunction(function) or inspect.isasyncgenfunction(function):
            raise UsageError(f"step {self.name!r} yields; return a list, or use context().emit")
        self.retry = as_retry(retry)
        listed = tuple(rejects) if isinstance(rejects, tuple | list | set) else (rejects,)
        if not all(isinstance(kind, type) and issubclass(kind, Exception) for kind in listed):
            raise UsageError(f"rejects= of step {self.name!r} takes exception classes")
        self.rejects: tuple[Any, ...] = (Rejected, *listed)
        self.timeout = None if timeout is None else span(timeout, "timeout")
        self.revision = revision

    def __call__(self, *args: P.args, **kwargs: P.kwargs) -> Coroutine[Any, Any, R]:
        """Outside a flow, simply run the function."""
        outer = current_step.get()
        inner = outer or StepContext("", self.name, 1, os.urandom(16).hex())
        if not inner.step:  # a test's `step_context`
            inner = replace(inner, step=self.name)
        elif outer is not None and self.safety and self.safety.mutates:
            raise UsageError(
                f"step {outer.step!r} calls the effect {self.name!r}, which a retry would repeat "
                "unrecorded; await the effect in the flow instead"
            )
        if inspect.iscoroutinefunction(self.function):
            return self._await_directly(inner, args, kwargs)
        token = current_step.set(inner)
        try:
            return self.function(*args, **kwargs)  # type: ignore[no-any-return]
        finally:
            current_step.reset(token)

    async def _await_directly(self, inner: StepContext, args: Any, kwargs: Any) -> Any:
        token = current_step.set(inner)
        try:
            return await self.function(*args, **kwargs)
        finally:
            current_step.reset(token)

    def options(
        self,
        *,
        retry: Retry | NoRetry | None = None,
        site: str | None = None,
        timeout: Duration | None = None,
    ) -> Self:
        """Settings for one site in a flow. They mean nothing to a direct call."""
        return self

    def stage(self, *args: P.args, **kwargs: P.kwargs) -> None:
        """In a flow, hold this call until the scope commits."""
        raise UsageError(f"{self.name}.stage(...) is only available inside a flow")


class Component(Step[P, R]):
    """A step that is safe to repeat."""

    if not TYPE_CHECKING:

        def __getattr__(self, name: str) -> Any:
            hint = "; declare it with @effect(retry=...)" * (name in ("undo", "reconcile"))
            raise AttributeError(f"a @component has no {name!r}{hint}")


class Effect(Step[P, R]):
    """A step that changes or observes the world."""

    safety: Safety

    def __init__(
        self, function: Callable[..., Any], safety: Safety, settle: Duration, **options: Any
    ) -> None:
        super().__init__(function, **options)
        self.safety = safety
        self.settle = span(settle, "settle")
        self.reconciler: Callable[..., Any] | None = None
        self.undoer: Callable[..., Any] | None = None
        self.undo_retry = INSIST

    def reconcile(self, function: F) -> F:
        """Name the function that is asked after a lost reply: the result, or `NotApplied`."""
        self.reconciler = self._companion(function, "reconcile", self.reconciler)
        return function

    @overload
    def undo(self, function: F, /) -> F: ...
    @overload
    def undo(self, /, *, retry: Retry = ...) -> Callable[[F], F]: ...
    def undo(self, function: Any = None, /, *, retry: Retry = INSIST) -> Any:
        """Name the function that takes this effect back. It must be safe to repeat."""
        if function is None:
            return functools.partial(self.undo, retry=retry)
        if not isinstance(retry, Retry) or retry.attempts < 2:
            raise UsageError(f"the undo of {self.name!r} must insist: give it Retry(2) or more")
        if self.safety.irreversible or not self.safety.mutates:
            what = "is irreversible" if self.safety.irreversible else "mutates nothing"
            raise UsageError(f"effect {self.name!r} {what}, so it cannot have an undo")
        self.undoer = self._companion(function, "undo", self.undoer)
        self.undo_retry = retry
        return function

    def _companion(self, function: Any, role: str, earlier: object) -> Callable[..., Any]:
        if earlier is not None:
            raise UsageError(f"effect {self.name!r} already has its {role} function")
        plain: Callable[..., Any] = function.function if isinstance(function, Step) else function
        own = self.signature.parameters.values()
        try:
            inspect.signature(plain).bind(
                *(p for p in own if p.kind <= p.POSITIONAL_OR_KEYWORD),
                **{p.name: p for p in own if p.kind == p.KEYWORD_ONLY},
            )
        except TypeError:
            raise UsageError(
                f"the {role} of {self.name!r} must take the same arguments: "
                f"({', '.join(self.signature.parameters)})"
            ) from None
        return plain


class _MakesComponent(Protocol):
    @overload
    def __call__(self, function: Callable[P, Coroutine[Any, Any, R]], /) -> Component[P, R]: ...
    @overload
    def __call__(self, function: Callable[P, R], /) -> Component[P, R]: ...


class _MakesEffect(Protocol):
    @overload
    def __call__(self, function: Callable[P, Coroutine[Any, Any, R]], /) -> Effect[P, R]: ...
    @overload
    def __call__(self, function: Callable[P, R], /) -> Effect[P, R]: ...


@overload
def component(function: Callable[P, Coroutine[Any, Any, R]], /) -> Component[P, R]: ...
@overload
def component(function: Callable[P, R], /) -> Component[P, R]: ...
@overload
def component(
    *,
    name: str | None = ...,
    retry: Retry | NoRetry | None = ...,
    rejects: type[Exception] | tuple[type[Exception], ...] = ...,
    timeout: Duration | None = ...,
) -> _MakesComponent: ...
def component(function: Any = None, /, **options: Any) -> Any:
    """Declare a step that is safe to repeat. With no `retry`, it has one attempt."""
    if function is None:
        return functools.partial(Component, **options)
    return Component(function, **options)


def effect(
    function: None = None,
    /,
    *,
    retry: Retry | NoRetry | None = None,
    name: str | None = None,
    rejects: type[Exception] | tuple[type[Exception], ...] = (),
    timeout: Duration | None = None,
    mutates: bool = True,
    idempotent: bool = False,
    irreversible: bool = False,
    release: Literal["auto", "explicit"] = "auto",
    settle: Duration = 10.0,
    revision: str | None = None,
) -> _MakesEffect:
    """Declare a step that changes the world. `retry` is required."""
    if function is not None or retry is None:
        raise UsageError(
            'an effect must state its policy: @effect(retry=Retry(3)) or (retry=NoRetry("why"))'
        )
    if release not in ("auto", "explicit"):
        raise UsageError(f'release= takes "auto" or "explicit", not {release!r}')
    make: Any = Effect
    return functools.partial(
        make,
        safety=Safety(bool(mutates), bool(idempotent), bool(irreversible), release),
        settle=settle,
        name=name,
        retry=retry,
        rejects=rejects,
        timeout=timeout,
        revision=revision,
    )
