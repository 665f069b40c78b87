"""Checks a Run that has been rebuilt on a new Plan against what that Plan expects."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Iterator
from typing import Any

from perdure_core.contracts.contract import Contract
from perdure_core.contracts.fit import misfit
from perdure_core.errors import ContractError, UnstorableValue
from perdure_runtime.evolution.migration import Blocked
from perdure_runtime.evolution.migration.frames import FrameProof
from perdure_runtime.evolution.migration.outline import Outline
from perdure_runtime.machine import events
from perdure_runtime.machine.frames import Frame
from perdure_runtime.machine.library import waits
from perdure_runtime.machine.library.operations import Operation, Undo
from perdure_runtime.machine.library.steps import StepSpec
from perdure_runtime.machine.loop import Loop

_SUPPLY = "supply it with a function of the old variables"


def check_settled(loop: Loop) -> None:
    for operation in loop.operations.values():
        if operation.is_unsettled or operation.after is not None:
            mend = (
                "try again once it has settled" if operation.doubt is None else "resolve it first"
            )
            raise Blocked(f"its effect {operation.step} is unsettled; {mend}")
        if operation.role == "system":
            raise Blocked("it is starting or signalling a child Run; try again in a moment")
    if loop.compensating:
        raise Blocked("it is undoing its effects")


def check_frame(loop: Loop, frame: Frame, proof: FrameProof, supplied: Collection[str]) -> None:
    variables = loop.program.variables(frame)
    for name in sorted(proof.live - proof.optional - variables.keys()):
        raise Blocked(
            f"the new Plan needs `{name}` after {proof.where}, and it has none; {_SUPPLY}"
        )
    for name, tests in proof.recomputed.items():
        if tests and name in variables and not any(test(variables[name]) for test in tests):
            mend = "" if name in supplied else f"; {_SUPPLY}"
            raise Blocked(f"its `{name}` does not fit what the new Plan puts there{mend}")
    awaited = frame.awaiting
    if proof.has_other_arguments and isinstance(awaited, Operation):
        if awaited.id in loop.operations:
            raise Blocked(
                f"it has called {awaited.step}, to which the new Plan gives other arguments"
            )


class Fitting:
    """For what a Run holds as bytes, which no rewriting reaches."""

    def __init__(self, old: Outline, new: Outline) -> None:
        self._old, self._new = old, new
        self._program = new.program

    def check(self, loop: Loop, unread: Iterable[events.Event]) -> None:
        for operation in loop.operations.values():
            step = self._call(operation.step, operation.args, "pending")
            if step.safety != self._old.program.steps[operation.step].safety:
                raise Blocked(f"its pending {step.name} has other safety settings in the new Plan")
            self._decoded(operation.error, f"the error of {step.name}")
        for scope in loop.scopes:
            for undo in scope.undos:
                self._undo(undo)
            for staged, arguments in scope.staged:
                self._call(staged.name, arguments, "staged")
            if scope.outcome is not None:
                self._decoded(scope.outcome[1], f"the input of {scope.outcome[0]}")
        for child in loop.children.values():
            self._child(self._program.codec.decode(child._starting.args)["flow"])
        for kind, name, value in _messages(loop, unread):
            self._message(kind, name, value)
        for function, *given in loop.inputs:
            done = getattr(function, "__self__", None)
            if isinstance(done, Operation) and given and done.role != "system":
                what = f"the result of {done.step}"
                self._fits(self._step(done.step, "finished").output, given[0], what)
        if loop.root._frame is None and (start := loop.root._coro.saved):
            self._check(start["flow"].input, start["arguments"], "its input")

    def _step(self, name: str, role: str) -> StepSpec:
        if name not in self._program.steps:
            raise Blocked(f"it has a {role} {name}, and the new Plan has no such step")
        return self._program.steps[name]

    def _call(self, name: str, arguments: bytes, role: str) -> StepSpec:
        step = self._step(name, role)
        self._fits(step.input, arguments, f"the input of its {role} {name}")
        return step

    def _undo(self, undo: Undo) -> None:
        if undo.irreversible:
            return
        step = self._call(undo.step, undo.args, "still undoable")
        if step.safety is None or not step.safety["undo"]:
            raise Blocked(f"it may have to undo {undo.step}, which has no undo in the new Plan")
        if undo.result:
            self._fits(step.output, undo.result, f"the result that the undo of {undo.step} gets")

    def _child(self, flow: str) -> None:
        """A child stays on its own Plan, and its result is read by the new one."""
        was, now = (side.definitions.get(flow, {}).get("output") for side in (self._old, self._new))
        if was is None or now is None or misfit(was, now):
            raise Blocked(f"the result of its child Run of {flow} may not fit the new Plan")

    def _message(self, kind: str, name: str, encoded: bytes) -> None:
        waiting = [each for each in self._program.messages if each[0] == kind]
        contracts = [each[2] for each in waiting if each[1] == name]
        contracts = contracts or [each[2] for each in waiting if each[1] is None]
        problem = Blocked(f"it has an unread {kind} {name!r}, for which the new Plan never waits")
        for contract in contracts:
            try:
                return self._fits(contract, encoded, f"its unread {kind} {name!r}")
            except Blocked as blocked:
                problem = blocked
        raise problem

    def _decoded(self, encoded: bytes, what: str) -> Any:
        try:
            return self._program.codec.decode(encoded) if encoded else None
        except UnstorableValue as error:
            raise Blocked(f"{what} does not fit the new Plan: {error}") from None

    def _fits(self, contract: Contract, encoded: bytes, what: str) -> None:
        self._check(contract, self._decoded(encoded, what), what)

    def _check(self, contract: Contract, value: Any, what: str) -> None:
        try:
            contract.check(value)
        except ContractError as error:
            raise Blocked(f"{what} does not fit the new Plan: {error}") from None


def _messages(loop: Loop, unread: Iterable[events.Event]) -> Iterator[tuple[str, str, bytes]]:
    for (kind, name), mailbox in loop.mailboxes.items():
        yield from ((kind, name, value) for _, value in mailbox.messages)
    for function, *given in loop.inputs:
        if function is waits.deliver:
            yield given[1], given[2], given[4]
    for event in unread:
        if isinstance(event, events.Message):
            yield event.kind, event.name, event.value
        elif isinstance(event, events.Resolve | events.LateAnswer | events.Compensate):
            raise Blocked("it has an unread command or late answer; let a worker read that first")
