"""What a test does to its steps: replace them, fail them, hold them, and note each call."""

from __future__ import annotations

import asyncio
import inspect
from collections import defaultdict, deque
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any, Literal

from perdure_core.context import context
from perdure_core.errors import UsageError
from perdure_core.steps import Step
from perdure_runtime.worker.bindings import Binding, Callee

Role = Literal["call", "reconcile", "undo"]
Function = Callable[..., Any]
#: A step, the function that is its reconcile or its undo, or a name: `charge`, `charge.undo`.
Which = str | Function


def functions_of(step: Step[..., Any]) -> dict[Role, Function]:
    found: dict[Role, Any] = {
        "call": step.function,
        "reconcile": getattr(step, "reconciler", None),
        "undo": getattr(step, "undoer", None),
    }
    return {role: function for role, function in found.items() if function is not None}


def _refuse_if_patched(function: Function) -> None:
    """A Plan calls a step by its name, so the real one would act behind the mock's back."""
    name = getattr(function, "__name__", "")
    now = getattr(inspect.unwrap(function), "__globals__", {}).get(name)
    if type(now).__module__ == "unittest.mock":
        raise UsageError(f"a flow does not see a patch of {name}; use engine.replace({name}, mock)")


def identify(steps: Mapping[str, Step[..., Any]], which: Which) -> tuple[str, Role]:
    plain = which.function if isinstance(which, Step) else which
    roles: tuple[Role, ...] = ("undo", "reconcile", "call")  # an undo may be a step as well
    for role in roles:
        for name, step in steps.items():
            label = name if role == "call" else f"{name}.{role}"
            if (function := functions_of(step).get(role)) and plain in (function, label):
                return name, role
    raise UsageError(
        f"{getattr(which, '__name__', which)!r} is not one of the steps at hand, nor the reconcile"
        f" or undo of one: {', '.join(steps) or 'there are none; name the flow in flows=[...]'}"
    )


class ReplyLost(ConnectionError):
    """The step acted, and its answer never came back."""


@dataclass(frozen=True)
class Call:
    """One attempt at a step, or at its reconcile or its undo."""

    step: str
    role: Role
    run_id: str
    key: str
    attempt: int
    at: datetime
    #: Keyed by the step's parameter names.
    arguments: dict[str, Any]


class Hold:
    """Keeps calls waiting, dispatched but not yet run, until `release`."""

    def __init__(self) -> None:
        self.waiting = 0
        self._released = asyncio.Event()

    def release(self) -> None:
        self._released.set()

    @property
    def is_released(self) -> bool:
        return self._released.is_set()

    async def wait(self) -> None:
        self.waiting += 1
        try:
            await self._released.wait()
        finally:
            self.waiting -= 1


@dataclass
class Mishap:
    error: BaseException
    #: The function runs first.
    acts: bool
    #: None is for ever.
    times: int | None


@dataclass
class Part:
    """The script of one function."""

    replacement: Function | None = None
    hold: Hold | None = None
    mishaps: deque[Mishap] = field(default_factory=deque)

    async def play(self, function: Function, args: Any, kwargs: Any) -> Any:
        if self.hold is not None:
            await self.hold.wait()
        mishap = self._next_mishap()
        if mishap is None or mishap.acts:
            function = self.replacement or function
            if inspect.iscoroutinefunction(function):
                value = function(*args, **kwargs)
            else:
                value = await asyncio.to_thread(function, *args, **kwargs)
            value = await value if inspect.isawaitable(value) else value
        if mishap is not None:
            raise mishap.error
        return value

    def _next_mishap(self) -> Mishap | None:
        if not self.mishaps:
            return None
        mishap = self.mishaps[0]
        if mishap.times is not None:
            mishap.times -= 1
            if not mishap.times:
                self.mishaps.popleft()
        return mishap


class Script:
    def __init__(self, now: Callable[[], datetime]) -> None:
        self.calls: list[Call] = []
        self.parts: defaultdict[tuple[str, Role], Part] = defaultdict(Part)
        #: One entry for each sync call under way. It may outlive an attempt that timed out.
        self.on_threads: list[None] = []
        self._now = now

    @property
    def held(self) -> int:
        holds = [part.hold for part in self.parts.values() if part.hold]
        return sum(hold.waiting for hold in holds if not hold.is_released)

    def applied_to(self, binding: Binding, step: str, is_undo: bool) -> Binding:
        call = self._wrap(binding, binding.call, step, "undo" if is_undo else "call")
        ask = binding.reconcile and self._wrap(binding, binding.reconcile, step, "reconcile")
        return binding._replace(call=call, reconcile=ask)

    def _wrap(self, binding: Binding, callee: Callee, step: str, role: Role) -> Callee:
        part = self.parts.get((step, role))

        def note(args: Any, kwargs: Any) -> None:
            if part is None:
                _refuse_if_patched(callee.function)
            assert binding.parameters is not None
            now, arguments = context(), binding.parameters.bind(args, kwargs)
            self.calls.append(
                Call(step, role, now.run_id, now.key, now.attempt, self._now(), arguments)
            )

        async def on_loop(*args: Any, **kwargs: Any) -> Any:
            note(args, kwargs)
            return await (part or Part()).play(callee.function, args, kwargs)

        def on_thread(*args: Any, **kwargs: Any) -> Any:
            note(args, kwargs)
            self.on_threads.append(None)
            try:
                return callee.function(*args, **kwargs)
            finally:
                self.on_threads.pop()

        return Callee(on_loop, True) if part or callee.is_async else Callee(on_thread, False)
