"""What a Run has to say: outputs that wait for its next commit, and logs that wait for the last."""

from __future__ import annotations

import contextlib
import logging
import sys
from typing import TYPE_CHECKING, Any

from perdure_core.context import StepContext
from perdure_runtime.machine.commands import Log, Output

if TYPE_CHECKING:
    from perdure_runtime.worker.active_run import ActiveRun

#: Heartbeats may come at any rate. The latest is stored this often.
_PROGRESS_EVERY = 0.5


class Outbox:
    def __init__(self, run: ActiveRun) -> None:
        self._run = run
        self.outputs: list[Output] = []
        self.logs: list[Log] = []
        self._progress: dict[str, bytes] = {}

    def add(self, output: Output) -> None:
        self.outputs.append(output)
        if output.kind == "incident":
            text = self._run.plan.codec.decode(output.value)
            self.logs.append(Log(logging.ERROR, "perdure", f"Run {self._run.id!r}: {text}", 0))

    def report(self, step: StepContext, kind: str, value: Any) -> None:
        """Called by a step, on any thread."""
        worker, encoded = self._run.worker, self._run.plan.codec.encode(value)
        with contextlib.suppress(RuntimeError):  # the loop has closed
            if worker.is_own_thread():
                self._reported(step, kind, encoded)
            else:
                worker.loop.call_soon_threadsafe(self._reported, step, kind, encoded)

    def _reported(self, step: StepContext, kind: str, value: bytes) -> None:
        if self._run.dropped:
            return
        if kind == "chunk":
            self.outputs.append(Output("chunk", step.step, value))
            self._run.touch()
            return
        if not self._progress:
            self._run.worker.loop.call_later(_PROGRESS_EVERY, self._save_progress)
        self._progress[step.key] = value

    def _save_progress(self) -> None:
        under_way = self._run.dispatcher.keys()
        self.outputs += [
            Output("progress", key, value)
            for key, value in self._progress.items()
            if key in under_way
        ]
        self._progress = {}
        self._run.touch()

    def speak(self, log: Log) -> None:
        if log.level is None:
            with contextlib.suppress(OSError, ValueError):  # nobody is reading
                sys.stdout.write(log.text)
            return
        source = self._run.plan.plan.source
        origin, (file, line) = source.origin_at(log.place), source.position(log.place)
        logger = logging.getLogger(log.logger or (origin.module if origin else "perdure"))
        if logger.isEnabledFor(log.level):
            extra = {"run_id": self._run.id}
            logger.handle(
                logger.makeRecord(
                    logger.name, log.level, file or "", line or 0, log.text, (), None, extra=extra
                )
            )
