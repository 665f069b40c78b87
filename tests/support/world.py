"""One step of each kind, and a record of what they did to the world."""

import pytest

from perdure import (
    NoRetry,
    NotApplied,
    Retry,
    RunSuspended,
    component,
    context,
    effect,
)
from perdure_core.steps import Step

#: Such as "pay a" and "refund a", in order.
acts = []
paid = {}


def reset():
    acts.clear()
    paid.clear()


@component
async def note(text: str) -> str:
    acts.append(text)
    return text


@component(retry=Retry(3))
async def fetch(what: str) -> str:
    return what.upper()


@effect(retry=Retry(3))
async def pay(what: str) -> str:
    acts.append(f"pay {what}")
    paid[context().key] = what
    return f"paid {what}"


@pay.reconcile
async def find_payment(what: str) -> str:
    if context().key not in paid:
        raise NotApplied
    return f"paid {what}"


@pay.undo
async def refund(what: str) -> None:
    acts.append(f"refund {what}")


@effect(retry=Retry(3), idempotent=True)
async def put(what: str) -> str:
    acts.append(f"put {what}")
    return what


@effect(retry=NoRetry("nobody can say if it arrived"))
async def book(what: str) -> str:
    acts.append(f"book {what}")
    return f"booked {what}"


@book.undo
async def unbook(what: str) -> None:
    acts.append(f"unbook {what}, which gave {context().result}")


@effect(retry=NoRetry("a second mail is spam"))
async def mail(what: str) -> None:
    acts.append(f"mail {what}")


@effect(retry=NoRetry("a second van"), irreversible=True)
async def ship(what: str) -> None:
    acts.append(f"ship {what}")


@effect(retry=Retry(2), release="explicit")
async def wire(what: str) -> None:
    acts.append(f"wire {what}")


@effect(retry=Retry(3), mutates=False)
async def observe(what: str) -> str:
    return what


STEPS = [each for each in list(globals().values()) if isinstance(each, Step)]


async def suspension(run):
    with pytest.raises(RunSuspended) as caught:
        await run.result()
    return caught.value


def gaps(calls):
    """The seconds between calls."""
    return [round((b.at - a.at).total_seconds(), 1) for a, b in zip(calls, calls[1:])]
