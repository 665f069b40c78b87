"""Modules as a flow sees them. Arguments, results and exceptions cross by value."""

from __future__ import annotations

from typing import Any

from perdure_core.contracts.contract import Contract
from perdure_core.errors import LinkError, UnstorableValue
from perdure_core.ir.nodes import Node
from perdure_core.values.instances import RAISED_AT
from perdure_runtime.machine.code.resumable import resumable
from perdure_runtime.machine.frames import Halt, begin, restore_links
from perdure_runtime.machine.library.flows import FlowCall, FlowRef, open_flow
from perdure_runtime.machine.loop import current_loop


class ModuleRef(FlowRef):
    """It has the stub's signature and contracts, and leads to the module's own flow."""

    def __init__(
        self, name: str, stub: Node, flow: FlowRef | None, defaults: dict[str, Any]
    ) -> None:
        super().__init__(name, stub | {"compensated": None}, self)
        self.module: str = stub["module"]
        self.flow = flow
        self._defaults = defaults

    def __repr__(self) -> str:
        return f"<module {self.module}>"

    def __call__(self, /, *args: Any, **kwargs: Any) -> FlowCall:
        if self.flow is None:
            problem = f"the Plan was never linked to the module {self.module}"
            raise Halt(error=LinkError(f"{problem}; compile it with --db"))
        return ModuleCall(self, self.flow, self._defaults | self.parameters.bind(args, kwargs))


class ModuleCall(FlowCall):
    caller: ModuleRef

    def __init__(self, stub: ModuleRef, flow: FlowRef, arguments: dict[str, Any]) -> None:
        super().__init__(flow, arguments)
        self.caller = stub

    def checked_arguments(self) -> dict[str, Any]:
        if not self._started:
            self.caller.input.check(self._arguments)
            self._arguments = _crossed(self._arguments, self._flow.input)
        return super().checked_arguments()

    def begin(self) -> Any:
        return begin(run_module(self.caller, self._flow, self.checked_arguments()))


@resumable
async def run_module(stub: FlowRef, flow: FlowRef, arguments: Any) -> Any:
    body, scope = open_flow(flow, arguments)
    del arguments
    with Border(stub):
        async with scope:
            result = await body
            # All before the scope commits, since a commit is final.
            flow.output.check(result)
            result = _crossed(result, stub.output)
    return result


class Border:
    """Gives an exception that leaves a module the caller's class."""

    def __init__(self, stub: FlowRef) -> None:
        self._stub = stub

    def __enter__(self) -> None:
        pass

    def __exit__(self, kind: Any, error: BaseException | None, traceback: Any) -> None:
        if error is not None and (copy := self.wrap_error(error)) is not error:
            links = copy.__context__, error.__traceback__
            try:
                raise copy
            finally:
                restore_links(copy, links)

    def wrap_error(self, error: BaseException) -> BaseException:
        """Also asked by a task that wants to know whether any handler would take the error."""
        if not isinstance(error, Exception) or type(error).__module__ == "builtins":
            if not isinstance(error, ExceptionGroup):
                return error
        try:
            copy: BaseException = _crossed(error, self._stub.output)
        except UnstorableValue:
            return error
        _keep_intent(error, copy)
        return copy


def _keep_intent(error: BaseException, copy: BaseException) -> None:
    """An exception that was raised on purpose fails the Run, and an accident suspends it."""
    if RAISED_AT in vars(error):
        vars(copy)[RAISED_AT] = vars(error)[RAISED_AT]
    if isinstance(error, BaseExceptionGroup) and isinstance(copy, BaseExceptionGroup):
        for pair in zip(error.exceptions, copy.exceptions):
            _keep_intent(*pair)


def _crossed(value: Any, contract: Contract) -> Any:
    receiver = current_loop().program.receiver(contract)
    return receiver.decode(receiver.encode(value))
