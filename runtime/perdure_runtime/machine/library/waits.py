"""`wait.signal`, `wait.request`, `wait.until` and `publish`."""

from __future__ import annotations

from asyncio import CancelledError
from collections import deque
from collections.abc import Callable
from typing import Any

from perdure_core.contracts.contract import Contract
from perdure_core.errors import ContractError
from perdure_runtime.machine import events
from perdure_runtime.machine.code.resumable import resumable
from perdure_runtime.machine.commands import Output
from perdure_runtime.machine.frames import Halt, deliberate
from perdure_runtime.machine.library.tasks import deadline_timer
from perdure_runtime.machine.loop import Future, Loop, Timer, current_loop


class Mailbox:
    """Messages of one name, as their key and encoded value, and who is waiting for one."""

    def __init__(self) -> None:
        self.messages: deque[tuple[str, bytes]] = deque()
        self.waiters: list[Waiter] = []


class Waiter(Future):
    """Its result is False at the deadline."""

    def __init__(self, contract: Contract | None) -> None:
        super().__init__()
        self.contract = contract
        self.timer: Timer | None = None


def deliver(loop: Loop, kind: str, name: str, key: str, value: bytes) -> None:
    mailbox = loop.mailboxes.setdefault((kind, name), Mailbox())
    mailbox.messages.append((key, value))
    wake_a_waiter(mailbox, value)


def wake_a_waiter(mailbox: Mailbox, encoded: bytes) -> None:
    """It is not handed the message, so that a wait which is cancelled meanwhile takes nothing."""
    for waiter in mailbox.waiters:
        if not waiter.done() and waiter.contract and fitting(encoded, waiter.contract):
            return waiter.set_result(True)


def fitting(encoded: bytes, contract: Contract) -> tuple[Any] | None:
    value = current_loop().program.receiver(contract).decode(encoded)
    try:
        contract.check(value)
    except ContractError:
        return None
    return (value,)


def delivery(loop: Loop, message: events.Message) -> tuple[Any, ...]:
    return deliver, loop, message.kind, message.name, message.key, message.value


def take(mailbox: Mailbox, contract: Contract) -> tuple[str, Any] | None:
    """The first message that fits. Two waits for one name can want different types."""
    for index, (key, encoded) in enumerate(mailbox.messages):
        if found := fitting(encoded, contract):
            del mailbox.messages[index]
            return key, found[0]
    return None


@resumable
async def receive(kind: str, name: str, contract: Contract, within: Any) -> Any:
    if not isinstance(name, str):
        raise TypeError(f"the name of a {kind} must be a str, not {type(name).__name__}")
    loop = current_loop()
    mailbox = loop.mailboxes.setdefault((kind, name), Mailbox())
    timer = None
    try:
        while (taken := take(mailbox, contract)) is None:
            waiter = Waiter(contract)
            timer = waiter.timer = timer or deadline_timer(within)
            if timer is not None:
                timer.call = waiter.resolve, False
            mailbox.waiters.append(waiter)
            try:
                if not await waiter:
                    raise deliberate(TimeoutError(f"no {name!r} {kind} came in time"))
            except CancelledError:
                for _, encoded in () if waiter.cancelled() else mailbox.messages:
                    wake_a_waiter(mailbox, encoded)  # it was woken, so its turn passes on
                raise
            finally:
                mailbox.waiters.remove(waiter)
    finally:
        if timer is not None:
            timer.cancel()
        if not mailbox.messages and not mailbox.waiters:
            loop.mailboxes.pop((kind, name), None)
    return taken[1] if kind == "signal" else Request(*taken)


def signal(name: str, contract: Contract, *, within: Any = None) -> Any:
    return receive("signal", name, contract, within)


def request(name: str, contract: Contract, *, within: Any = None) -> Any:
    return receive("request", name, contract, within)


class Request:
    _replied = False

    def __init__(self, key: str, value: Any) -> None:
        self._key = key
        self.value = value

    def __repr__(self) -> str:
        return f"Request({self.value!r})"

    def reply(self, value: Any = None) -> Future:
        """It is sent with the next commit, whether or not it is awaited."""
        if self._replied:
            raise RuntimeError("this request already has a reply")
        loop = current_loop()
        loop.commands.append(Output("reply", self._key, loop.program.codec.encode(value)))
        self._replied = True
        sent = Future()
        sent.set_result(None)
        return sent


class ConditionWaiter(Waiter):
    def __init__(self, condition: Callable[[], Any]) -> None:
        super().__init__(None)
        self.condition = condition

    def poll(self) -> bool:
        """Called whenever every task is waiting. True if that woke one."""
        if self.done():
            return False
        try:
            if self.condition():
                self.set_result(True)
        except Halt:
            raise
        except BaseException as error:
            self._fail(error)
        return self.done()


@resumable
async def until(condition: Callable[[], Any], *, within: Any = None) -> None:
    timer = None
    conditions = current_loop().conditions
    try:
        # Another task woken by the same change may run first and make it false again.
        while not condition():
            waiter = ConditionWaiter(condition)
            timer = waiter.timer = timer or deadline_timer(within)
            if timer is not None:
                timer.call = waiter.resolve, False
            conditions.append(waiter)
            try:
                if not await waiter:
                    raise deliberate(TimeoutError("the condition did not hold in time"))
            finally:
                conditions.remove(waiter)
    finally:
        if timer is not None:
            timer.cancel()


def publish(name: str, value: Any) -> None:
    if not isinstance(name, str):
        raise TypeError(f"the name of an output must be a str, not {type(name).__name__}")
    loop = current_loop()
    loop.commands.append(Output("value", name, loop.program.codec.encode(value)))
