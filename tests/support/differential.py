"""Runs one flow under CPython and under Perdure's machine, and says what each saw.

Both sides settle steps one at a time, oldest first, whenever every task is waiting, and only
then let time pass. Perdure's side is rebuilt from its stored bytes after every event.
"""

import ast
import asyncio
import copy
import heapq
import inspect
import os
import sys
from collections import deque
from typing import NamedTuple
from unittest import mock

from support.newer_python import as_in_newer_pythons

from perdure.compiling import compiled
from perdure_core.contracts.contract import Parameters
from perdure_core.flows import Flow
from perdure_core.steps import Step
from perdure_runtime.catalog import Catalog, OpenPlan
from perdure_runtime.machine import events
from perdure_runtime.machine.machine import Accident, Machine


class Observation(NamedTuple):
    outcome: str
    #: The `repr` of the result, or the exception with its causes.
    value: str
    calls: list[str]


def told(error, depth=4):
    if error is None or not depth:
        return None
    inner = [told(each, depth - 1) for each in getattr(error, "exceptions", ())]
    links = told(error.__cause__, depth - 1), told(error.__context__, depth - 1)
    return type(error).__name__, str(error), inner, *links


def _call_now(step, args, kwargs):
    """A step's body may be `async def`, but must not really wait."""
    value = step.function(*args, **kwargs)
    if not inspect.iscoroutine(value):
        return value
    try:
        value.send(None)
    except StopIteration as stop:
        return stop.value
    raise AssertionError(f"step {step.name} waits")


def _spelled(step, args, kwargs):
    return f"{step.name}{dict(step.signature.bind(*args, **kwargs).arguments)!r}"


class _Deadlock(Exception):
    pass


class _SteppingLoop(asyncio.SelectorEventLoop):
    """When nothing is ready it settles the oldest step, or else jumps to the next timer."""

    def __init__(self):
        super().__init__()
        self.now, self.pending, self.calls, self.timers = 0.0, deque(), [], []

    def time(self):
        return self.now

    def call_at(self, when, callback, *args, context=None):
        # asyncio's own heap does not keep timers with equal times in order.
        handle = asyncio.TimerHandle(when, callback, args, self, context)
        heapq.heappush(self.timers, (round(when, 6), len(self.calls), next(_order), handle))
        return handle

    def _run_once(self):
        while not self._ready and not self._stopping:
            if self.pending:
                self._settle(*self.pending.popleft())
            elif not self.timers:
                raise _Deadlock
            else:
                when, *_, handle = heapq.heappop(self.timers)
                if not handle.cancelled():
                    self.now = max(self.now, when)
                    self._ready.append(handle)
        super()._run_once()

    def _settle(self, future, step, args, kwargs):
        if not future.cancelled():
            self.calls.append(_spelled(step, args, kwargs))
            try:
                future.set_result(copy.deepcopy(_call_now(step, args, kwargs)))
            except Exception as error:
                future.set_exception(error)


_order = iter(range(2**62))


def under_cpython(flow, *args, loop=None):
    loop = loop or _SteppingLoop()

    async def call_step(step, *args, **kwargs):
        future = loop.create_future()
        loop.pending.append((future, step, *copy.deepcopy((args, kwargs))))
        return await future

    def call_flow(flow, *args, **kwargs):
        return flow.function(*args, **kwargs)

    async def main():
        try:
            return "returned", repr(await flow(*copy.deepcopy(args)))
        except BaseException as error:
            return "raised", repr(told(error))
        finally:  # as leaving a flow's scope does
            while others := asyncio.all_tasks() - {asyncio.current_task()}:
                for task in sorted(
                    others, key=lambda task: int(task.get_name().partition("-")[2] or 0)
                ):
                    task.cancel()
                await asyncio.wait(others)

    loop.set_exception_handler(lambda *_: None)
    with (
        mock.patch.object(Step, "__call__", call_step),
        mock.patch.object(Flow, "__call__", call_flow),
        as_in_newer_pythons(),
    ):
        try:
            return Observation(*loop.run_until_complete(main()), loop.calls)
        except _Deadlock:
            return Observation("suspended", "deadlock", loop.calls)
        finally:
            loop.close()


def under_perdure(flow, *args, restoring=True, seed=b"seed", through=bytes, logs=None):
    """An accident is `suspended`: CPython would go on to run `finally` blocks.

    Each checkpoint passes `through` a function before it is restored. `logs` collects what the
    flow prints and logs.
    """
    found = compiled(flow)
    plan = OpenPlan(found.plan, Catalog(), found.classes)
    program, codec, calls = plan.program, plan.codec, []
    arguments = codec.encode(plan.flow(flow.name).parameters.bind(args, {}))
    machine = Machine(program)
    machine.apply(events.Started(0, "run", flow.name, arguments, seed, "test"))
    event = events.Claimed(0, "build", False)
    while True:
        try:
            machine.apply(event)
        except Accident as accident:
            error = accident.event.error
            return Observation(
                "suspended",
                (
                    repr(told(codec.decode(error)))
                    if error
                    else accident.event.reason.partition(":")[0]
                ),
                calls,
            )
        if logs is not None:
            logs += [command.text for command in machine.loop.commands]
        machine.loop.commands.clear()
        if ending := machine.ending():
            if ending.state == "completed":
                return Observation("returned", repr(codec.decode(ending.value)), calls)
            error = codec.decode(ending.value) if ending.value else asyncio.CancelledError()
            return Observation("raised", repr(told(error)), calls)
        if restoring:
            machine = Machine.restore(program, through(machine.checkpoint()), [])
        loop = machine.loop
        if not loop.operations:
            timer = loop.next_timer()
            event = events.TimerFired(timer.when, timer.serial)
            continue
        assert len(calls) < 10_000, "the flow does not end"
        operation = next(iter(loop.operations.values()))
        step = found.steps[operation.step]
        parameters = Parameters(step.name, program.steps[step.name].declaration["params"])
        args, kwargs = parameters.unbind(codec.decode(operation.args))
        calls.append(_spelled(step, args, kwargs))
        head = loop.now, operation.id, operation.step, operation.digest
        try:
            event = events.Done(*head, codec.encode(_call_now(step, args, kwargs)))
        except Exception as error:
            event = events.Failed(*head, "rejected", "raise", 0, True, "", codec.encode(error))


def _unhandled_under_cpython(flow, *args):
    """Each exception that no `except` of the flow's file took, and the calls made before it."""
    file = inspect.getsourcefile(flow.function)
    tree = ast.parse(inspect.getsource(inspect.getmodule(flow.function)))
    handlers = {n.body[0].lineno for n in ast.walk(tree) if isinstance(n, ast.ExceptHandler)}
    loop, raised, handled = _SteppingLoop(), [], []

    def trace(frame, event, details):
        if event == "exception":
            raised.append((details[1], repr(told(details[1])), len(loop.calls)))
        elif event == "line" and frame.f_lineno in handlers and frame.f_code.co_filename == file:
            handled.append(sys.exception())
        return trace

    previous = sys.gettrace()
    sys.settrace(trace)
    try:
        under_cpython(flow, *args, loop=loop)
    finally:
        sys.settrace(previous)
    return [(text, calls) for error, text, calls in raised if error not in handled]


def difference(expected, actual, flow, *args):
    """None if Perdure did what CPython did.

    An accident suspends a Run before its cleanup. So there CPython must have made the same calls
    up to that point, and must end with the same exception, or have raised it by then and never
    handled it, since cleanup can replace it.
    """
    if actual == expected:
        return None
    if actual.outcome == "suspended" and actual.calls == expected.calls[: len(actual.calls)]:
        if (expected.outcome, expected.value) == ("raised", actual.value):
            return None
        for text, calls in _unhandled_under_cpython(flow, *args):
            if text == actual.value and calls <= len(actual.calls):
                return None
    texts = [f"{seen.calls} {seen.outcome} {seen.value}" for seen in (expected, actual)]
    start = max(len(os.path.commonprefix(texts)) - 100, 0)
    return f"\n  CPython: {texts[0][start:]}\n  Perdure: {texts[1][start:]}"


def assert_same(flow, *args):
    expected, actual = under_cpython(flow, *args), under_perdure(flow, *args)
    assert actual == expected
    return actual
