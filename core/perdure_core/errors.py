"""Every error that Perdure raises or gives a meaning to. The type says whose move it is."""

from __future__ import annotations


class Rejected(Exception):
    """A business answer: nothing happened. It is never retried, and is raised in the flow."""


class NotApplied(Exception):
    """From an effect or its reconcile: the world is certain not to have changed."""


class PerdureError(Exception):
    """The base of Perdure's own errors."""


class UsageError(PerdureError):
    """Perdure was called in a way that cannot work. Nothing was changed."""


class PlanError(PerdureError):
    """A Plan is malformed, altered, or cannot be loaded. `place` is where in it, or 0."""

    def __init__(self, problem: str, place: int = 0) -> None:
        super().__init__(problem)
        self.problem = problem
        self.place = place


class LinkError(PerdureError):
    """A flow's modules are not published, do not fit their stubs, or conflict."""


class StoreError(PerdureError):
    """The store cannot be opened, read or written."""


class UnstorableValue(PerdureError):
    """A value cannot be stored, or a stored one no longer fits its class."""


class ContractError(PerdureError):
    """A value does not fit a contract. The message never repeats the value."""

    def __init__(self, boundary: str, pointer: str, problem: str) -> None:
        super().__init__(boundary, pointer, problem)
        self.boundary = boundary
        self.pointer = pointer
        self.problem = problem

    def __str__(self) -> str:
        place = f" at {self.pointer}" if self.pointer else ""
        return f"{self.boundary}{place}: {self.problem}"


class Conflict(PerdureError):
    """An id or key was reused for other content, or the Run is not in the state required."""


class StalePrecondition(Conflict):
    """The Run changed after the caller read it. `token` is the current one."""

    def __init__(self, message: str, token: str) -> None:
        super().__init__(message)
        self.token = token


class RunNotFound(PerdureError):
    """The store has no Run with this id."""


class RunFinished(PerdureError):
    """The Run has ended, so it takes no more messages or commands."""


class RunError(PerdureError):
    """A Run gave no result. `file` and `line` are in the flow's own source."""

    outcome = "stopped"

    def __init__(
        self,
        run_id: str,
        reason: str,
        cause: BaseException | None = None,
        file: str | None = None,
        line: int | None = None,
    ) -> None:
        super().__init__(run_id, reason)
        self.run_id = run_id
        self.reason = reason
        self.cause = self.__cause__ = cause
        self.file = file
        self.line = line

    def __str__(self) -> str:
        place = f" at {self.file}:{self.line}" if self.file else ""
        return f"Run {self.run_id!r} {self.outcome}{place}: {self.reason}"


class RunFailed(RunError):
    """The flow raised, and the Run was compensated."""

    outcome = "failed"


class RunCancelled(RunError):
    """The Run was cancelled."""

    outcome = "was cancelled"


class RunSuspended(RunError):
    """The Run needs an operator. `reason` names the command that mends it."""

    outcome = "is suspended"


def describe(error: BaseException) -> str:
    """`Type: message`, even for an exception whose `__str__` is broken."""
    try:
        text = str(error)
    except Exception:
        text = ""
    text = text[:2000].encode(errors="backslashreplace").decode()
    return f"{type(error).__name__}: {text}" if text else type(error).__name__
