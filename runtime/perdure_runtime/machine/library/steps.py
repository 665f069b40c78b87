"""Steps as a flow sees them: values that can be called, configured and staged."""

from __future__ import annotations

from typing import Any

from perdure_core.contracts.contract import Contract, Parameters
from perdure_core.errors import UsageError
from perdure_core.ir.nodes import Node
from perdure_core.policies import as_retry, span
from perdure_runtime.machine.frames import Awaitable, Halt
from perdure_runtime.machine.library.operations import Operation
from perdure_runtime.machine.loop import current_loop


class StepSpec:
    """A step's declaration in a Plan, ready to check calls."""

    def __init__(self, name: str, declaration: Node) -> None:
        self.name = name
        self.declaration = declaration
        self.parameters = Parameters(name, declaration["params"])
        self.input = Contract(declaration["input"], f"the arguments of {name}")
        self.output = Contract(declaration["output"], f"the result of {name}")
        effect = declaration["effect"]
        self.safety = effect if effect and effect["mutates"] else None


class StepRef:
    def __init__(self, name: str, settings: dict[str, Any]) -> None:
        self.__name__ = self.name = name
        self._settings = settings

    def __repr__(self) -> str:
        return f"<step {self.name}>"

    def __call__(self, /, *args: Any, **kwargs: Any) -> StepCall:
        return StepCall(self, args, kwargs)

    def options(
        self, *, retry: Any = None, site: str | None = None, timeout: Any = None
    ) -> StepRef:
        settings = dict(self._settings)
        if retry is not None:
            settings["retry"] = as_retry(retry)
        if timeout is not None:
            settings["timeout"] = span(timeout, "timeout")
        return StepRef(self.name, settings)

    def stage(self, /, *args: Any, **kwargs: Any) -> None:
        loop = current_loop()
        loop.current.scope.staged.append((self, self.capture(loop.program, args, kwargs)))

    def capture(self, program: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> bytes:
        spec = program.steps[self.name]
        arguments = spec.parameters.bind(args, kwargs)
        spec.input.check(arguments)
        return program.codec.encode(arguments)  # type: ignore[no-any-return]

    def operation(self, program: Any, arguments: bytes, scope: Any, **settings: Any) -> Operation:
        if (safety := program.steps[self.name].safety) is not None:
            settings.update(safety=safety, scope=scope)
        return Operation(self.name, arguments, **self._settings, **settings)


class StepCall(Awaitable):
    """Like a coroutine, it does nothing until it is awaited."""

    _started = False

    def __init__(self, step: StepRef, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        self._step = step
        self._args = args
        self._kwargs = kwargs

    def begin(self) -> Operation:
        if self._started:
            raise RuntimeError("cannot reuse already awaited coroutine")
        self._started = True
        loop, step = current_loop(), self._step
        scope = loop.current.scope
        if scope.speculative and loop.program.steps[step.name].safety:
            problem = (
                f"{step.name} changes the world inside a speculative scope; use"
                f" {step.name}.stage(...)"
            )
            raise Halt(error=UsageError(problem))
        return step.operation(
            loop.program, step.capture(loop.program, self._args, self._kwargs), scope
        )

    def close(self) -> None:
        self._started = True
