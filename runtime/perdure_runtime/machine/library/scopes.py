"""Scopes: what owns tasks, staged effects and undos, and what happens when one is left."""

from __future__ import annotations

import logging
from asyncio import ALL_COMPLETED, CancelledError
from typing import Any

from perdure_core.errors import describe
from perdure_runtime.machine.code.resumable import resumable
from perdure_runtime.machine.commands import Log
from perdure_runtime.machine.frames import place_of
from perdure_runtime.machine.library.operations import HELD, Operation, Undo
from perdure_runtime.machine.library.tasks import Completions
from perdure_runtime.machine.loop import Future, current_loop


class Barrier(Future):
    """Compensation has reached an irreversible effect, and waits for an operator."""

    def __init__(self, step: str, cause: str) -> None:
        super().__init__()
        self.step = step
        self.cause = cause
        self._loop.stuck[self._serial] = self

    def lift(self) -> None:
        del self._loop.stuck[self._serial]
        self._loop.inputs.append((self.resolve,))


class Scope:
    parent: Any = None
    #: A flow's outcome step and its encoded arguments.
    outcome: tuple[str, bytes] | None = None
    #: Leaving an `async with` is an `await`, where a cancel can land. A flow's `return` is not.
    is_flow = False

    def __init__(self, *, final: bool = False, speculative: bool = False) -> None:
        self.final = final
        self.speculative = speculative
        self.members: dict[Future, None] = {}
        self.unheard: list[Future] = []
        self.staged: list[tuple[Any, bytes]] = []
        self.undos: list[Undo] = []

    def adopt(self, member: Future) -> None:
        self.members[member] = None

    def release(self, member: Future) -> None:
        self.members.pop(member, None)
        if member._error is not None and not member.cancelled():
            if len(self.unheard) % 32 == 31:
                self.unheard = [each for each in self.unheard if not each._retrieved]
            self.unheard.append(member)

    @resumable
    async def __aenter__(self) -> None:
        loop = current_loop()
        if self in loop.scopes:
            raise RuntimeError("this scope is already open")
        self.parent, loop.current.scope = loop.current.scope, self
        self.speculative = self.speculative or self.parent is not None and self.parent.speculative
        loop.scopes[self] = None

    @resumable
    async def __aexit__(self, kind: Any, error: BaseException | None, traceback: Any) -> None:
        loop = current_loop()
        task = loop.current
        lands = error is None and task._must_cancel and not task.shields and not self.is_flow
        if lands:
            error = task.take_cancel()
        task.shields += 1
        if self.members or self.unheard:
            await self.join()
        if error is None and self.undos and any(undo.doubt is not None for undo in self.undos):
            # An operator gave up on an effect that may have acted, so this scope cannot commit.
            error, lands = task.take_cancel(), True
        if error is None and self.staged:
            if self.parent is not None and self.parent.speculative:
                self.parent.staged += self.staged
            else:
                error = await self.commit()
                lands = error is not None
        if error is not None:
            await self.compensate(error)
        elif self.parent is not None and not self.final:
            self.parent.undos += self.undos
        self.staged, self.undos = [], []
        task.shields -= 1
        task.scope = self.parent
        del loop.scopes[self]
        if lands:
            raise error  # type: ignore[misc]

    @resumable
    async def commit(self) -> CancelledError | None:
        """It is final from its first release. While that one is held, a cancel can still win."""
        loop, is_first = current_loop(), True
        task = loop.current
        self.staged.reverse()
        while self.staged:
            step, arguments = self.staged.pop()
            operation = step.operation(loop.program, arguments, self, role="staged")
            if is_first and operation.phase == HELD:
                operation.opens_commit = True
                task.shields -= 1
            try:
                await operation
            except CancelledError as cancelled:
                return cancelled
            finally:
                task.shields += operation.opens_commit
            is_first = False
        return None

    @resumable
    async def join(self) -> None:
        while self.members:
            members = list(self.members)
            for member in members:
                member.cancel()
            await Completions(members, ALL_COMPLETED)
            for member in members:
                self.members.pop(member, None)
        for member in self.unheard:
            if not member._retrieved and member._error is not None:
                text = f"a task failed, and the flow never awaited it: {describe(member._error)}"
                current_loop().commands.append(
                    Log(logging.ERROR, "perdure", text, place_of(member._error))
                )
        self.unheard = []

    @resumable
    async def compensate(self, error: BaseException) -> None:
        loop = current_loop()
        cause = (
            loop.verdict[1]
            if loop.verdict and isinstance(error, CancelledError)
            else describe(error)
        )
        loop.compensating += 1
        self.undos.sort()
        while self.undos and not loop.skips_undos:
            undo = self.undos.pop()
            if undo.irreversible:
                await Barrier(undo.step, cause)
            else:
                await Operation(undo.step, undo.args, role="undo", undoes=undo, after=undo.doubt)
        if self.outcome is not None and not loop.skips_undos:
            (step, given), self.outcome = self.outcome, None
            arguments = loop.program.codec.decode(given)
            if "reason" in loop.program.steps[step].input.schema["properties"]:
                arguments.setdefault("reason", cause)
            await Operation(step, loop.program.codec.encode(arguments), role="outcome")
        loop.compensating -= 1


@resumable
async def abandon_flow() -> None:
    """End a Run whose flow code cannot go on: settle what is under way, then undo it all."""
    loop = current_loop()
    loop.current.shields += 1
    loop.compensating = 1
    if loop.operations:
        await Completions(list(loop.operations.values()), ALL_COMPLETED)
    everything = Scope()
    loop.current.scope = everything
    everything.members = {
        child: None for child in loop.children.values() if child.attached and child.started()
    }
    await everything.join()
    for scope in loop.scopes:
        everything.undos += scope.undos
        scope.undos = []
    loop.scopes[everything] = None
    while loop.scopes:
        await next(reversed(loop.scopes)).compensate(CancelledError())
        loop.scopes.popitem()
    raise CancelledError
