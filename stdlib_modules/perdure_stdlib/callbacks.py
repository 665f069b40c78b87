"""Waiting for a provider's webhook."""

import uuid
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from datetime import timedelta
from typing import Any

from perdure import context, flow, wait


@dataclass(frozen=True)
class Callback:
    """Where the answer must go. The signal's name cannot be guessed, and serves one wait."""

    run_id: str
    signal: str


@flow(name="std.callback")
async def callback(register: Callable[[Callback], Awaitable[object]], *, within: timedelta) -> Any:
    """Hand `register` an address, and return what is sent there, or raise `TimeoutError`.

    An answer that comes before `register` has returned is kept.
    """
    address = Callback(context().run_id, f"callback-{uuid.uuid4().hex}")
    await register(address)
    return await wait.signal(address.signal, Any, within=within)
