"""Threads for sync steps, and the gates that keep an attempt waiting until there is room for it."""

from __future__ import annotations

import queue
import threading
from collections import deque
from collections.abc import Callable


class Threads:
    """Unlike the standard pool's, these do not keep a process alive after it has drained."""

    def __init__(self) -> None:
        self._jobs: queue.SimpleQueue[Callable[[], None] | None] = queue.SimpleQueue()
        self._started = 0
        self._busy = 0

    def submit(self, job: Callable[[], None]) -> None:
        """The caller says `finished` when it hears that the job has."""
        self._busy += 1
        if self._busy > self._started:
            self._started += 1
            threading.Thread(target=self._serve, name="perdure-step", daemon=True).start()
        self._jobs.put(job)

    def finished(self) -> None:
        self._busy -= 1

    def _serve(self) -> None:
        while job := self._jobs.get():
            job()
            del job

    def close(self) -> None:
        for _ in range(self._started):
            self._jobs.put(None)


class Gate:
    """An effect passes its gates before its intent is written, so waiting leaves no doubt."""

    def __init__(self, room: int) -> None:
        self._room = room
        self._waiting: deque[Callable[[], bool]] = deque()

    def enter(self, admitted: Callable[[], bool]) -> bool:
        """If there is no room, `admitted` is called once there is, and says whether it took it."""
        if self._room:
            self._room -= 1
            return True
        self._waiting.append(admitted)
        return False

    def leave(self) -> None:
        while self._waiting:
            if self._waiting.popleft()():
                return
        self._room += 1
