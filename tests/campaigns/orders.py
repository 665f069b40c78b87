"""The workload of `kills.py`: one effect of each kind, against a world with slow requests.

A request is written down as it is sent, but nobody sees it until it lands. So it can land after its
sender has died, as a real one can.
"""

import asyncio
import random
import time
from collections import Counter
from pathlib import Path

from harness import Ledger

from perdure import NoRetry, NotApplied, Rejected, Retry, component, context, effect, flow, scope

SLOWEST_REQUEST, SETTLE = 0.7, 3.0
RETRY = Retry(5, backoff=0.01)
_chance = random.SystemRandom()


def ledger(run_id):
    return Ledger(Path("ledgers", run_id))


def send(kind, of=None):
    """Returns how long its reply takes."""
    latency = _chance.uniform(0, SLOWEST_REQUEST if _chance.random() < 0.3 else 0.03)
    step = context()
    ledger(step.run_id).add(kind=kind, key=step.key, of=of, lands=time.time() + latency)
    return latency + _chance.uniform(0, 0.03)


def has_landed(run_id, key):
    return any(e["key"] == key and e["lands"] <= time.time() for e in ledger(run_id).entries())


async def take_back(kind):
    if has_landed(context().run_id, context().effect_key):
        await asyncio.sleep(send(kind, of=context().effect_key))


@component
async def price(number: int) -> int:
    return number + 100


@effect(retry=RETRY, idempotent=True, settle=SETTLE)
async def reserve() -> None:
    await asyncio.sleep(send("reserve"))


@reserve.undo
async def unreserve() -> None:
    await take_back("unreserve")


@effect(retry=RETRY, settle=SETTLE)
def charge(amount: int) -> int:
    time.sleep(send("charge"))
    return amount


@charge.reconcile
def find_charge(amount: int) -> int:
    if not has_landed(context().run_id, context().key):
        raise NotApplied
    return amount


@charge.undo
async def refund(amount: int) -> None:
    await take_back("refund")


@effect(retry=NoRetry("a second mail is spam"), settle=SETTLE)
async def mail() -> None:
    await asyncio.sleep(send("mail"))


@flow
async def order(number: int) -> int:
    async with scope():
        mail.stage()
        amount = await price(number)
        _, paid = await asyncio.gather(reserve(), charge(amount))
        if number % 4 == 0:
            raise Rejected("out of stock")
    return paid


def violations(run_id, state, number):
    """What the ledger says is wrong with a finished Run."""
    entries = ledger(run_id).entries()
    # The world drops repeats of a reservation or an undo by their key, and of nothing else.
    distinct = {(e["kind"], e["key"]): e for e in entries if e["kind"] not in ("charge", "mail")}
    acts = [*distinct.values(), *(e for e in entries if e["kind"] in ("charge", "mail"))]
    counts = Counter(entry["kind"] for entry in acts)
    if state == "cancelled":
        least = {}
        most = dict.fromkeys(("reserve", "charge", "unreserve", "refund"), 1)
    elif number % 4 == 0:
        least = most = dict.fromkeys(("reserve", "charge", "unreserve", "refund"), 1)
    else:
        least = most = dict.fromkeys(("reserve", "charge", "mail"), 1)
    found = [f"{kind} doubled" for kind in counts if counts[kind] > most.get(kind, 0)]
    found += [f"{kind} lost" for kind in least if not counts[kind]]
    if state != "cancelled" and state != ("completed" if number % 4 else "failed"):
        found.append(f"ended as {state}")
    if state != "completed":
        undone = {entry["of"] for entry in acts}
        found += [f"{e['kind']} not undone" for e in acts if not e["of"] and e["key"] not in undone]
    return [f"{run_id}: {problem}" for problem in found]
