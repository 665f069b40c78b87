"""Clocks, randomness and logs. They come from the Run's events and seed, or leave as commands."""

from __future__ import annotations

import datetime as dt
import hashlib
import logging
import random
import sys
from types import SimpleNamespace
from typing import Any

from perdure_core.errors import describe
from perdure_core.ir.allowlist import native
from perdure_runtime.machine.commands import Log
from perdure_runtime.machine.frames import PLAN_FILE
from perdure_runtime.machine.loop import SECOND, current_loop

_EPOCH = dt.datetime(1970, 1, 1, tzinfo=dt.UTC)


def clock() -> float:
    return current_loop().now / SECOND


def clock_ns() -> int:
    return current_loop().now * 1000


def moment(microseconds: int) -> dt.datetime:
    return _EPOCH + dt.timedelta(microseconds=min(microseconds, 250_000_000_000 * SECOND))


def now(cls: Any, tz: dt.tzinfo | None = None) -> Any:
    current = moment(current_loop().now)
    return current.replace(tzinfo=None) if tz is None else current.astimezone(tz)


def today(cls: Any) -> Any:
    return now(cls) if issubclass(cls, dt.datetime) else now(cls).date()


def from_timestamp(cls: Any, timestamp: float, tz: dt.tzinfo | None = None) -> Any:
    found = dt.datetime.fromtimestamp(timestamp, tz or dt.UTC)
    if not issubclass(cls, dt.datetime):
        return found.date()
    return found.replace(tzinfo=None) if tz is None else found


def _aware(value: dt.datetime) -> dt.datetime:
    return value.replace(tzinfo=dt.UTC) if value.tzinfo is None else value


def timestamp(value: dt.datetime) -> float:
    return _aware(value).timestamp()


def astimezone(value: dt.datetime, tz: dt.tzinfo | None = None) -> dt.datetime:
    return _aware(value).astimezone(tz or dt.UTC)


class RunRandom(random.Random):
    """Each draw is a hash of the Run's seed and a count, so the state is one integer."""

    def getrandbits(self, k: int, /) -> int:
        if k < 0:
            raise ValueError("number of bits must be non-negative")
        loop = current_loop()
        loop.draws += 1
        size = (k + 7) // 8
        drawn = hashlib.shake_128(loop.seed + loop.draws.to_bytes(8)).digest(size)
        return int.from_bytes(drawn) >> (size * 8 - k)

    def random(self) -> float:
        return self.getrandbits(53) / 2**53

    def gauss(self, mu: float = 0.0, sigma: float = 1.0) -> float:
        return self.normalvariate(mu, sigma)  # the real one keeps a spare draw between calls


RANDOM = RunRandom(0)


def uuid4() -> Any:
    return native("uuid.UUID")(int=RANDOM.getrandbits(128), version=4)


def context() -> SimpleNamespace:
    return SimpleNamespace(run_id=current_loop().run_id)


def _speak(level: int | None, logger: str | None, text: str) -> None:
    frame: Any = sys._getframe(1)
    while frame is not None and frame.f_code.co_filename != PLAN_FILE:
        frame = frame.f_back
    current_loop().commands.append(Log(level, logger, text, frame.f_lineno if frame else 0))


def print_once(
    *values: Any, sep: str | None = " ", end: str | None = "\n", flush: bool = False
) -> None:
    joined = (" " if sep is None else sep).join(map(str, values))
    _speak(None, None, joined + ("\n" if end is None else end))


class Logger:
    """With no name, it logs under the module of the line that calls it."""

    def __init__(self, name: str | None = None) -> None:
        self.name = name

    def getChild(self, suffix: str) -> Logger:
        return Logger(f"{self.name}.{suffix}" if self.name else None)

    def isEnabledFor(self, level: int) -> bool:
        """The answer must not depend on the worker, which filters the records itself."""
        return True

    def log(self, level: int, msg: Any, *args: Any, exc_info: Any = None, **ignored: Any) -> None:
        text = str(msg)
        if args:
            try:
                text %= (
                    args[0] if len(args) == 1 and isinstance(args[0], dict) and args[0] else args
                )
            except (TypeError, ValueError, KeyError):  # logging never raises for a bad format
                text = f"{text} {args!r}"
        error = exc_info if isinstance(exc_info, BaseException) else sys.exception()
        _speak(level, self.name, f"{text}\n{describe(error)}" if exc_info and error else text)

    def debug(self, *args: Any, **kwargs: Any) -> None:
        self.log(logging.DEBUG, *args, **kwargs)

    def info(self, *args: Any, **kwargs: Any) -> None:
        self.log(logging.INFO, *args, **kwargs)

    def warning(self, *args: Any, **kwargs: Any) -> None:
        self.log(logging.WARNING, *args, **kwargs)

    def error(self, *args: Any, **kwargs: Any) -> None:
        self.log(logging.ERROR, *args, **kwargs)

    def critical(self, *args: Any, **kwargs: Any) -> None:
        self.log(logging.CRITICAL, *args, **kwargs)

    def exception(self, *args: Any, **kwargs: Any) -> None:
        self.log(logging.ERROR, *args, **{"exc_info": True, **kwargs})


ROOT_LOGGER = Logger("root")
