"""Stops flow code that computes too long without an `await`, at no cost to code that does not."""

from __future__ import annotations

import os
import threading
import time
import weakref
from collections.abc import Callable
from typing import Any, TypeVar

from perdure_runtime.machine.frames import Halt

T = TypeVar("T")

_TICK = 0.1


class Overdue(Halt):
    def __init__(self) -> None:
        super().__init__(
            "the flow ran too long without an await; move heavy work into a @component"
        )


class Watchdog:
    """For one thread. Time is counted in ticks, so a frozen process is not blamed for it."""

    #: The simulator has its own.
    stopwatch = staticmethod(time.perf_counter)

    def __init__(self, seconds: float) -> None:
        self._limit = max(round(seconds / _TICK), 1)
        self._thread = threading.get_ident()
        self._lock = threading.Lock()
        self._ticks_left: int | None = None
        _watch(self)

    def call(self, function: Callable[..., T], *args: Any, allowance: int = 1) -> T:
        self._ticks_left = self._limit * allowance
        try:
            return function(*args)
        finally:
            with self._lock:
                fired, self._ticks_left = self._ticks_left < 0, None
                if fired:
                    _withdraw(self._thread)

    def tick(self) -> None:
        with self._lock:
            if self._ticks_left is not None:
                self._ticks_left -= 1
                if self._ticks_left < 0:
                    _raise_in(self._thread, Overdue)


def _withdraw(own_thread: int) -> None:
    """Replace an `Overdue` that has not landed yet with one that lands here.

    CPython 3.11 can also just clear it, but then checks for it forever, which hangs a debugger.
    """
    try:
        _raise_in(own_thread, Overdue)
        while True:
            pass
    except Overdue:
        pass


def _raise_in(thread: int, error: type[BaseException]) -> None:
    import ctypes

    ctypes.pythonapi.PyThreadState_SetAsyncExc(ctypes.c_ulong(thread), ctypes.py_object(error))


_watched: list[weakref.ref[Watchdog]] = []
_ticking_in: set[int] = set()


def _watch(watchdog: Watchdog) -> None:
    _watched.append(weakref.ref(watchdog, _watched.remove))
    if os.getpid() not in _ticking_in:
        _ticking_in.add(os.getpid())
        threading.Thread(target=_tick_forever, name="perdure-watchdog", daemon=True).start()


def _tick_forever() -> None:
    while True:
        time.sleep(_TICK)
        for reference in list(_watched):
            if watchdog := reference():
                watchdog.tick()
