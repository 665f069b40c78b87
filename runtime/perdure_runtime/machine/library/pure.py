"""Pure functions whose own versions differ between Pythons, or keep state outside the Run."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Iterable
from types import MethodType
from typing import Any

from perdure_core.ir.allowlist import native
from perdure_runtime.machine.code.resumable import resumable
from perdure_runtime.machine.frames import pass_halt
from perdure_runtime.machine.loop import running_loop


def exact_sum(values: Iterable[Any], /, start: Any = 0) -> Any:
    """`sum`, with floats correctly rounded. Python changed how it adds them in 3.12."""
    listed = values if type(values) in (list, tuple, range) else list(values)
    total = sum(listed, start)
    if type(total) is float and math.isfinite(total):
        try:
            return math.fsum([start, *listed] if start else listed) or 0.0
        except (TypeError, OverflowError):  # they are not all numbers, or not all floats' size
            pass
    return total


def weekday(year: int, month: int, day: int) -> int:
    """A plain number, where Python 3.12 gives an enum."""
    return int(native("calendar.weekday")(year, month, day))


def monthrange(year: int, month: int) -> tuple[int, int]:
    first, length = native("calendar.monthrange")(year, month)
    return int(first), length


class Suppress:
    def __init__(self, *kinds: type[BaseException]) -> None:
        self._kinds = kinds
        self.__perdure_swallows__ = [kinds]  # as for `except*`

    def __enter__(self) -> None:
        pass

    def __exit__(self, kind: Any, error: Any, traceback: Any) -> bool:
        pass_halt()
        if kind is None or issubclass(kind, self._kinds):
            return kind is not None
        if not isinstance(error, BaseExceptionGroup):
            return False
        if (rest := error.split(self._kinds)[1]) is not None:
            raise rest
        return True


class NullContext:
    def __init__(self, enter_result: Any = None) -> None:
        self.enter_result = enter_result

    def __enter__(self) -> Any:
        return self.enter_result

    def __exit__(self, *details: Any) -> None:
        pass

    @resumable
    async def __aenter__(self) -> Any:
        return self.enter_result

    @resumable
    async def __aexit__(self, *details: Any) -> None:
        pass


class Memoized:
    """Its cache belongs to the Run, so that no Run sees what another did to a cached object."""

    def __init__(self, maxsize: int | None, typed: bool, function: Callable[..., Any]) -> None:
        self.__name__ = getattr(function, "__name__", "")
        self.__wrapped__ = function
        self._maxsize = maxsize
        self._typed = typed

    def __get__(self, instance: Any, owner: Any = None) -> Any:
        return self if instance is None else MethodType(self, instance)

    def _cache(self) -> dict[Any, Any]:
        loop = running_loop.get(None)
        return {} if loop is None else loop.memos.setdefault(self, {})

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        cache = self._cache()
        types = tuple(map(type, (*args, *kwargs.values()))) if self._typed else ()
        key = args, tuple(kwargs.items()), types
        cache[key] = result = cache.pop(key) if key in cache else self.__wrapped__(*args, **kwargs)
        if self._maxsize is not None and len(cache) > self._maxsize:
            del cache[next(iter(cache))]
        return result

    def cache_clear(self) -> None:
        self._cache().clear()


def lru_cache(maxsize: Any = 128, typed: bool = False) -> Any:
    if callable(maxsize):
        return Memoized(128, typed, maxsize)
    return functools.partial(Memoized, maxsize, typed)


def cache(function: Callable[..., Any]) -> Memoized:
    return Memoized(None, False, function)
