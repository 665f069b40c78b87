"""One call of a step, its reconcile or its undo."""

from __future__ import annotations

import asyncio
import contextlib
import contextvars
import inspect
import logging
from typing import TYPE_CHECKING, Any

from perdure_core.context import StepContext, current_step
from perdure_core.errors import ContractError, NotApplied, describe
from perdure_runtime.machine import events
from perdure_runtime.machine.library.operations import ASKING, SUSPECT_AFTER, Operation
from perdure_runtime.machine.loop import SECOND
from perdure_runtime.machine.standing import title
from perdure_runtime.worker import policy
from perdure_runtime.worker.bindings import Binding, Callee
from perdure_runtime.worker.threads import Gate

if TYPE_CHECKING:
    from perdure_runtime.worker.active_run import ActiveRun

_log = logging.getLogger("perdure")
#: A suspect that has not killed its worker by now stops holding up the others.
_QUARANTINE_SECONDS = 10


class _LeaseLapsed(Exception):
    """The step was not called."""


def _portable(error: BaseException) -> BaseException:
    """Raised on the event loop, these would end the attempt's task without an outcome."""
    if isinstance(error, StopIteration | GeneratorExit | KeyboardInterrupt):
        return RuntimeError(f"the step raised {type(error).__name__}")
    return error


class Attempt:
    task: asyncio.Task[None] | None = None
    #: Its result is no longer wanted.
    aborted = False
    #: It has timed out, but runs on a thread that cannot be stopped.
    straggles = False
    #: Which of the operation's sends it is, if it has an intent.
    send = 0

    def __init__(self, run: ActiveRun, operation: Operation, binding: Binding) -> None:
        self.run = run
        self.operation = operation
        self.binding = binding
        self.asks = operation.phase == ASKING
        self.mutates = operation.safety is not None and not self.asks
        self.callee: Callee = self.asks and binding.reconcile or binding.call
        self.rules = binding.rules
        if operation.retry or operation.timeout:
            self.rules = self.rules._replace(
                retry=operation.retry or self.rules.retry,
                timeout=operation.timeout or self.rules.timeout,
            )
        self._gates: list[Gate] = [] if self.callee.is_async else [run.worker.thread_gate]
        if operation.losses >= SUSPECT_AFTER:
            self._gates.append(run.worker.quarantine)
        self._held: list[Gate] = []

    def pass_gates(self) -> bool:
        """If not, the Run is told when it has."""
        while self._gates:
            if not self._gates[-1].enter(self._admitted):
                return False
            self._held.append(self._gates.pop())
        return True

    def _admitted(self) -> bool:
        if self.aborted:
            return False
        self._held.append(self._gates.pop())
        if self.pass_gates():
            self.run.dispatcher.admit(self)
        return True

    def _leave(self, gate: Gate) -> None:
        if gate in self._held:
            self._held.remove(gate)
            gate.leave()

    def start(self) -> None:
        if not self.aborted:
            worker = self.run.worker
            self.task = worker.loop.create_task(self._perform(), context=worker.step_context.copy())
            worker.attempts.add(self)

    def abort(self) -> None:
        self.aborted = True
        if self.task is not None:
            self.task.cancel()
            self.task.add_done_callback(self._clean_up)
        else:
            self._clean_up()

    def _clean_up(self, _: object = None) -> None:
        self.run.worker.attempts.discard(self)
        while self._held:
            self._leave(self._held[-1])

    async def _perform(self) -> None:
        run, worker = self.run, self.run.worker
        if worker.quarantine in self._held:
            worker.loop.call_later(_QUARANTINE_SECONDS, self._leave, worker.quarantine)
        try:
            try:
                event = await self._outcome()
            finally:
                self._clean_up()
            if not self.aborted:
                run.dispatcher.ended(self, event)
        except Exception:
            worker.commits.hand_back(run)

    async def _outcome(self) -> events.Event:
        run = self.run
        began = 0 if self.operation.doubt is None else run.worker.store.now()
        try:
            args, kwargs = self._arguments()
        except Exception as error:
            return self._failure(
                policy.Decision("unanswered" if self.asks else "failed", "suspend"), error
            )
        while True:
            try:
                if self.rules.timeout is None and self.callee.is_async:
                    value = await self._call(args, kwargs)
                else:
                    value = await self._guarded_call(args, kwargs)
                return self._success(value, began)
            except _LeaseLapsed:
                if run.dropped:
                    return self._failure(
                        policy.Decision("failed", "retry"), NotApplied("it was never sent")
                    )
                await asyncio.sleep(0.02)
            except BaseException as error:
                # A cancel that the worker did not ask for is the step's own failure.
                if self.aborted or isinstance(error, KeyboardInterrupt | GeneratorExit):
                    raise
                return self._failure(self._decide(error, began), error)

    def _arguments(self) -> tuple[list[Any], dict[str, Any]]:
        run, operation, binding = self.run, self.operation, self.binding
        token, decode = run.machine.loop.token, run.plan.codec.decode
        number = operation.attempts + (not self.asks or not operation.attempts)
        step = StepContext(
            run.id,
            operation.step,
            number,
            operation.key,
            run.worker.resources,
            report=run.outbox.report,
        )
        if operation.undoes is not None:
            step.effect_key = f"{token}-{operation.undoes.operation}"
            step.result = decode(operation.undoes.result) if operation.undoes.result else None
        current_step.set(step)
        arguments = decode(operation.args)
        if binding.parameters is None:
            return [], arguments
        return binding.parameters.unbind(
            binding.defaults | arguments if binding.defaults else arguments
        )

    async def _guarded_call(self, args: list[Any], kwargs: dict[str, Any]) -> Any:
        try:
            async with asyncio.timeout(self.rules.timeout) as limit:
                value = (
                    self._call(args, kwargs)
                    if self.callee.is_async
                    else await self._on_thread(args, kwargs)
                )
                # A plain decorator around an `async def` looks sync until it is called.
                return await value if inspect.isawaitable(value) else value
        except TimeoutError:
            if limit.expired():
                raise TimeoutError(
                    f"{self.operation.step} took over {self.rules.timeout:g} s"
                ) from None
            raise

    def _call(self, args: list[Any], kwargs: dict[str, Any]) -> Any:
        if not self.run.lease.is_valid or self.run.dropped:
            raise _LeaseLapsed
        return self.callee.function(*args, **kwargs)

    async def _on_thread(self, args: list[Any], kwargs: dict[str, Any]) -> Any:
        worker = self.run.worker
        done: asyncio.Future[tuple[Any, BaseException | None]] = worker.loop.create_future()
        context = contextvars.copy_context()
        holds_gate = worker.thread_gate in self._held
        if holds_gate:
            self._held.remove(worker.thread_gate)  # the thread keeps it, even if it is given up on

        def job() -> None:
            try:
                outcome = context.run(self._call, args, kwargs), None
            except BaseException as error:
                outcome = None, _portable(error)  # type: ignore[assignment]
            with contextlib.suppress(RuntimeError):  # the loop has closed
                worker.loop.call_soon_threadsafe(ended, *outcome)

        def ended(value: Any, error: BaseException | None) -> None:
            worker.threads.finished()
            if holds_gate:
                worker.thread_gate.leave()
            if not done.cancelled():
                done.set_result((value, error))
            elif self.mutates and not self.aborted:
                self.run.dispatcher.straggler_ended(self, self._late_answer(value, error))

        worker.threads.submit(job)
        try:
            value, error = await done
        except asyncio.CancelledError:
            self.straggles = self.mutates and done.cancelled()
            raise
        if error is not None:
            raise error
        return value

    def _late_answer(self, value: Any, error: BaseException | None) -> events.Event:
        if error is None:
            return self._success(value, 0)
        return self._failure(policy.Decision(policy.said(error, self.rules), "suspend"), error)

    def _success(self, value: Any, began: int) -> events.Event:
        run, operation = self.run, self.operation
        try:
            if operation.role in ("undo", "outcome"):
                value = None
            elif operation.role != "system":
                run.plan.program.steps[operation.step].output.check(value)
            encoded = run.plan.codec.encode(value)
        except Exception as error:
            decision = self._decide(error, began)
            # Asking or sending again would only give the same unusable answer.
            if self.asks or not isinstance(error, ContractError):
                decision = decision._replace(then="suspend")
            return self._failure(decision, error)
        return events.Done(
            run.worker.store.now(), operation.id, operation.step, operation.digest, encoded
        )

    def _decide(self, error: BaseException, began: int) -> policy.Decision:
        operation, quiet = self.operation, None
        if operation.doubt is not None:
            since = self.run.dispatcher.quiet_since(operation.id, operation.doubt)
            quiet = None if since is None else (began - since) / SECOND
        decide = policy.after_asking if self.asks else policy.after_attempt
        return decide(operation, self.rules, error, quiet)

    def _failure(self, decision: policy.Decision, error: BaseException) -> events.Failed:
        run, operation = self.run, self.operation
        if not isinstance(error, (NotApplied, *self.rules.rejects)):
            what = f"the reconcile of {operation.step}" if self.asks else title(operation)
            with run.worker.logging_safely():
                _log.warning("Run %r: %s failed: %s", run.id, what, describe(error), exc_info=error)
        try:
            encoded = run.plan.codec.encode(error)
        except Exception:
            encoded = run.plan.codec.encode(RuntimeError(describe(error)))
        identity = operation.id, operation.step, operation.digest
        outcome, then, delay, spent = decision
        now, text = run.worker.store.now(), describe(error)
        return events.Failed(now, *identity, outcome, then, delay, spent, text, encoded)
