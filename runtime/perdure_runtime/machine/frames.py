"""Coroutines and generators whose state is plain data, and what their generated code calls."""

from __future__ import annotations

import sys
from asyncio import CancelledError
from collections.abc import Callable, Generator, Iterator
from types import TracebackType
from typing import Any

from perdure_core.values.instances import RAISED_AT

#: The file name of a Plan's code. Its line numbers are places in the Plan.
PLAN_FILE = "<plan>"
#: What `run` returns when the task must wait.
PARKED: Any = object()


class Halt(BaseException):
    """The flow cannot go on, and may not catch this. The Run is suspended at its last commit."""

    def __init__(self, reason: str = "", error: BaseException | None = None) -> None:
        self.reason = reason
        self.error = error


class Frame:
    """`run(frame)` goes on from site number `at`, with the variables in `saved`."""

    __slots__ = ("at", "awaiting", "catches", "run", "saved", "started")

    def __init__(self, run: Callable[[Any], Any], saved: dict[str, Any] | None) -> None:
        self.run = run
        #: None while the frame runs, and after it has finished.
        self.saved = saved
        self.at = 0
        self.awaiting: Any = None
        #: The handlers and context managers around the site, innermost first.
        self.catches: tuple[Any, ...] = ()
        self.started = False

    def __repr__(self) -> str:
        return f"<{type(self).__name__.lower()} object>"

    def close(self) -> None:
        self.saved, self.started = None, True


class Coroutine(Frame):
    __slots__ = ()

    def __await__(self) -> Any:
        return self


class GeneratorFrame(Frame):
    __slots__ = ()

    def __iter__(self) -> GeneratorFrame:
        return self

    def __next__(self) -> Any:
        if self.saved is not None:
            value = self.run(self)
            if self.saved is not None:
                return value
        raise StopIteration


class Awaitable:
    """`begin` is called once by each `await`, and gives something with a `run`."""

    def begin(self) -> Any:
        return self

    def __await__(self) -> Generator[Any, None, Any]:
        return self  # type: ignore[return-value]

    def __repr__(self) -> str:
        return f"<{type(self).__name__} object>"


def begin(awaitable: Any) -> Any:
    if type(awaitable) is Coroutine:
        if not awaitable.started:
            awaitable.started = True
            return awaitable
        if awaitable.saved is not None:
            raise RuntimeError("coroutine is being awaited already")
        raise RuntimeError("cannot reuse already awaited coroutine")
    if isinstance(awaitable, Awaitable):
        return awaitable.begin()
    if hasattr(type(awaitable), "__await__"):
        return begin(awaitable.__await__())
    raise TypeError(f"object {type(awaitable).__name__} can't be used in 'await' expression")


def frames_of(frame: Any) -> Iterator[Frame]:
    """The frames of a task, outermost first."""
    while isinstance(frame, Frame):
        yield frame
        frame = frame.awaiting


def deliberate(error: Any, place: int = 0) -> Any:
    """Mark an exception as meant, so that it fails the Run instead of suspending it."""
    if isinstance(error, type) and issubclass(error, BaseException):
        error = error()
    if isinstance(error, BaseException) and not isinstance(error, Halt):
        vars(error)[RAISED_AT] = place_of(error) or place
        # `except*` passes on a copy of the group, which only its members tie to this one.
        for member in error.exceptions if isinstance(error, BaseExceptionGroup) else ():
            deliberate(member, place)
    return error


def is_accident(error: BaseException) -> bool:
    if RAISED_AT in vars(error) or isinstance(error, CancelledError):
        return False
    return not isinstance(error, BaseExceptionGroup) or any(map(is_accident, error.exceptions))


def place_of(error: BaseException) -> int:
    """Where in the Plan an exception began, or 0."""
    if place := vars(error).get(RAISED_AT):
        return int(place)
    if isinstance(error, BaseExceptionGroup) and (place := place_of(error.exceptions[0])):
        return place
    traceback = error.__traceback__
    while traceback is not None:
        if traceback.tb_frame.f_code.co_filename == PLAN_FILE:
            place = traceback.tb_lineno
        traceback = traceback.tb_next
    return place or 0


def pass_halt() -> None:
    """The first thing in any block that could catch a `Halt`, or raise in its place."""
    if (error := sys.exception()) is not None:
        if type(error) is BaseExceptionGroup:  # as `except*` wraps it
            error = error.exceptions[0]
        if isinstance(error, Halt):
            raise error


def links_of(error: BaseException) -> tuple[BaseException | None, TracebackType | None]:
    return error.__context__, error.__traceback__


def restore_links(error: BaseException, links: tuple[Any, Any]) -> None:
    """Raising an exception again, to get back into its handler, must leave no mark on it."""
    vars(BaseException)["__context__"].__set__(error, links[0])
    BaseException.with_traceback(error, links[1])


def matches(error: BaseException, kinds: Any) -> bool:
    listed = kinds if isinstance(kinds, tuple) else (kinds,)
    if not all(isinstance(kind, type) and issubclass(kind, BaseException) for kind in listed):
        raise TypeError("catching classes that do not inherit from BaseException is not allowed")
    return isinstance(error, listed)


def enter(manager: Any, method: str, partner: str) -> Any:
    if not hasattr(type(manager), method) or not hasattr(type(manager), partner):
        protocol = "asynchronous context manager" if method == "__aenter__" else "context manager"
        raise TypeError(
            f"{type(manager).__name__!r} object does not support the {protocol} protocol"
        )
    return getattr(manager, method)()


class GroupMatcher:
    """The state of one `except*` statement whose handlers await."""

    def __init__(self, error: BaseException) -> None:
        self.original = error
        self.rest: BaseException | None = error
        self.raised: list[BaseException] = []
        self.kept: list[BaseException] = []
        self.current: BaseException | None = None

    def take(self, kinds: Any) -> BaseException | None:
        self.current = None
        if isinstance(self.rest, BaseExceptionGroup):
            if matches(self.rest, kinds):
                self.current, self.rest = self.rest, None
            else:
                self.current, self.rest = self.rest.split(kinds)
        elif self.rest is not None and matches(self.rest, kinds):
            self.current, self.rest = BaseExceptionGroup("", (self.rest,)), None
        return self.current

    def handler_raised(self, error: BaseException) -> None:
        pass_halt()
        again = error is self.current and isinstance(self.original, BaseExceptionGroup)
        (self.kept if again else self.raised).append(error)

    def finish(self) -> None:
        left = self.rest
        if self.kept and isinstance(self.original, BaseExceptionGroup):
            leaves = {id(leaf) for part in [*self.kept, self.rest] for leaf in _leaves(part)}
            left = self.original.subgroup(lambda error: id(error) in leaves)
            deliberate(left)
        errors = self.raised + ([left] if left is not None else [])
        if errors:
            error = errors[0] if len(errors) == 1 else BaseExceptionGroup("", errors)
            links = links_of(error)
            try:
                raise error
            finally:
                restore_links(error, links)


def _leaves(error: BaseException | None) -> Iterator[BaseException]:
    if isinstance(error, BaseExceptionGroup):
        for inner in error.exceptions:
            yield from _leaves(inner)
    elif error is not None:
        yield error
