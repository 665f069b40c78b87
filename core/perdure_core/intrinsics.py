"""The names that mean something only inside a flow.

These are their types and docs. The machine's library gives them their behaviour.
"""

from __future__ import annotations

from collections.abc import Awaitable, Callable, Generator
from contextlib import AbstractAsyncContextManager
from typing import Any, NoReturn, Protocol, TypeVar, overload

from perdure_core.errors import UsageError
from perdure_core.flows import Invocation
from perdure_core.policies import Duration

T = TypeVar("T")
T_co = TypeVar("T_co", covariant=True)


def _outside(name: str) -> NoReturn:
    raise UsageError(f"{name} is only available inside a flow, not in a step or in ordinary code")


class Request(Protocol[T_co]):
    """A message whose sender waits for `reply`."""

    @property
    def value(self) -> T_co: ...
    def reply(self, value: Any = None) -> Awaitable[None]: ...


class Child(Protocol[T_co]):
    """A Run started by this one. Await it for its result."""

    @property
    def id(self) -> str: ...
    def __await__(self) -> Generator[Any, None, T_co]: ...
    def signal(self, name: str, value: Any = None) -> Awaitable[None]: ...
    def cancel(self) -> Any: ...
    def done(self) -> bool: ...
    def result(self) -> T_co: ...


class wait:
    """Durable waits. Each raises `TimeoutError` at its deadline; `within=None` has none."""

    @overload
    @staticmethod
    async def signal(name: str, type: type[T], *, within: Duration | None = ...) -> T: ...
    @overload
    @staticmethod
    async def signal(name: str, type: Any = ..., *, within: Duration | None = ...) -> Any: ...
    @staticmethod
    async def signal(name: str, type: Any = Any, *, within: Duration | None = None) -> Any:
        """The next message of this name."""
        _outside("wait.signal")

    @overload
    @staticmethod
    async def request(name: str, type: type[T], *, within: Duration | None = ...) -> Request[T]: ...
    @overload
    @staticmethod
    async def request(
        name: str, type: Any = ..., *, within: Duration | None = ...
    ) -> Request[Any]: ...
    @staticmethod
    async def request(name: str, type: Any = Any, *, within: Duration | None = None) -> Any:
        """The next request of this name."""
        _outside("wait.request")

    @staticmethod
    async def until(condition: Callable[[], object], *, within: Duration | None = None) -> None:
        """Until a condition on the flow's own variables holds."""
        _outside("wait.until")


def publish(name: str, value: Any) -> None:
    """Give an output before the end, for `run.value(name)` and `run.stream()`."""
    _outside("publish")


async def start(
    invocation: Invocation[T], *, id: str | None = None, detached: bool = False
) -> Child[T]:
    """Start a child Run. Unless it is detached, it belongs to the current scope."""
    _outside("start")


def scope(*, final: bool = False, speculative: bool = False) -> AbstractAsyncContextManager[None]:
    """A block whose effects are undone if an exception leaves it."""
    _outside("scope")
