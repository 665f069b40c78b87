"""Flows as a flow sees them: invoked inside this Run, or started as a child Run."""

from __future__ import annotations

from asyncio import InvalidStateError
from collections.abc import Callable
from typing import Any

from perdure_core.contracts.contract import Contract, Parameters
from perdure_core.errors import RunCancelled, RunFailed, UsageError
from perdure_core.ir.nodes import Node
from perdure_core.link.names import namespace_of
from perdure_runtime.machine.code.resumable import resumable
from perdure_runtime.machine.frames import Awaitable, Halt, begin, deliberate
from perdure_runtime.machine.library.operations import APPLIED, Operation
from perdure_runtime.machine.library.scopes import Scope
from perdure_runtime.machine.library.tasks import shield
from perdure_runtime.machine.loop import Future, current_loop

#: The steps that the worker itself provides.
START, SIGNAL, CANCEL = "perdure.start", "perdure.signal", "perdure.cancel"


class FlowRef:
    def __init__(self, name: str, definition: Node, function: Callable[..., Any]) -> None:
        self.__name__ = self.name = name
        self.function = function
        self.parameters = Parameters(name, definition["params"])
        self.input = Contract(definition["input"], f"the input of {name}", namespace_of(name))
        self.output = Contract(definition["output"], f"the result of {name}", namespace_of(name))
        self.outcome_step: str | None = definition["compensated"]

    def __repr__(self) -> str:
        return f"<flow {self.name}>"

    def __call__(self, /, *args: Any, **kwargs: Any) -> FlowCall:
        return FlowCall(self, self.parameters.bind(args, kwargs))


class FlowCall(Awaitable):
    _started = False
    #: For a call of a module, the stub that it came through.
    caller: FlowRef | None = None

    def __init__(self, flow: FlowRef, arguments: dict[str, Any]) -> None:
        self._flow = flow
        self._arguments = arguments

    def checked_arguments(self) -> dict[str, Any]:
        if self._started:
            raise RuntimeError("cannot reuse already awaited coroutine")
        self._started = True
        self._flow.input.check(self._arguments)
        return self._arguments

    def begin(self) -> Any:
        return begin(run_flow(self._flow, self.checked_arguments()))

    def close(self) -> None:
        self._started = True


def open_flow(flow: FlowRef, arguments: dict[str, Any]) -> tuple[Any, Scope]:
    args, kwargs = flow.parameters.unbind(arguments)
    body, scope = flow.function(*args, **kwargs), Scope()
    scope.is_flow = True
    if flow.outcome_step is not None:
        program = current_loop().program
        wanted = program.steps[flow.outcome_step].input.schema["properties"]
        given = {name: value for name, value in program.variables(body).items() if name in wanted}
        scope.outcome = flow.outcome_step, program.codec.encode(given)
    return body, scope


@resumable
async def run_flow(flow: FlowRef, arguments: Any, is_root: bool = False) -> Any:
    body, scope = open_flow(flow, arguments)
    del arguments
    async with scope:
        result = await body
        # Checked before the scope commits, since a commit is final.
        flow.output.check(result)
        if is_root:
            current_loop().result = current_loop().program.codec.encode(result)
    return result


def system_step(step: str, **arguments: Any) -> Operation:
    """It starts at once, and its scope waits for it."""
    loop = current_loop()
    operation = Operation(step, loop.program.codec.encode(arguments), role="system")
    operation._interruptible = False
    loop.current.scope.adopt(operation)
    operation.add_done_callback(loop.current.scope.release)
    return operation


class Child(Future):
    _cancelling: Operation | None = None

    def __init__(self, run_id: str | None, call: FlowCall, attached: bool) -> None:
        super().__init__()
        loop = self._loop
        self.id = f"{loop.run_id}/{self._serial}-{loop.token[:6]}" if run_id is None else run_id
        self.attached = attached
        self._scope = loop.current.scope
        self._called = call.caller or call._flow
        arguments = loop.program.codec.encode(call.checked_arguments())
        self._starting = system_step(
            START, flow=call._flow.name, id=self.id, args=arguments, handle=self._serial
        )
        loop.children[self._serial] = self

    def _address(self) -> list[Any]:
        """With its generation, since someone may start its id anew."""
        return [self.id, self._starting._result or 0]

    def started(self) -> bool:
        return self._starting.phase == APPLIED

    def begin(self) -> Any:
        # Whoever awaits a detached child may be cancelled without taking the child along.
        return self if self.attached else shield(self)

    def result(self) -> Any:
        if not self.done():
            raise InvalidStateError(f"the child {self.id!r} has not finished; use `await child`")
        return super().result()

    def signal(self, name: str, value: Any = None) -> Operation:
        return system_step(SIGNAL, child=self._address(), name=name, value=value)

    def cancel(self, msg: Any = None) -> Any:
        """Truthy like a task's, and awaitable like a Run's."""
        if self._cancelling is None and not self.done():
            self._cancelling = system_step(CANCEL, child=self._address())
        return Cancelling(not self.done())

    def ended(self, state: str, reason: str, value: bytes) -> None:
        self._outlived_cancel = self._cancelling is not None
        decode = self._loop.program.receiver(self._called.output).decode
        if state == "completed":
            self.set_result(decode(value))
        elif state == "cancelled" and self._cancelling is not None:
            self._outlived_cancel = False
            Future.cancel(self)
        elif state == "cancelled":
            self._fail(deliberate(RunCancelled(self.id, reason)))
        else:
            self._fail(deliberate(decode(value) if value else RunFailed(self.id, reason)))
        self._scope.release(self)


class Cancelling(Awaitable):
    def __init__(self, asked: bool) -> None:
        self._asked = asked

    def __bool__(self) -> bool:
        return self._asked

    @staticmethod
    def run(cancelling: Cancelling) -> bool:
        return cancelling._asked


@resumable
async def start(invocation: FlowCall, *, id: str | None = None, detached: bool = False) -> Child:
    if not isinstance(invocation, FlowCall):
        raise TypeError("start takes a flow with its arguments, as in start(other_flow(x))")
    loop = current_loop()
    if loop.current.scope.speculative:
        raise Halt(error=UsageError("a child Run cannot be started inside a speculative scope"))
    child = Child(id, invocation, not detached)
    try:
        await child._starting
    except Exception:
        loop.children.pop(child._serial, None)
        raise
    if child.attached and not child.done():
        child._scope.adopt(child)
    return child
