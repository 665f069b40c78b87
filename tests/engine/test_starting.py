import asyncio
import threading
import uuid
from concurrent.futures import ThreadPoolExecutor
from decimal import Decimal

import pytest
from pydantic import BaseModel, Field, field_validator
from support.runs import in_state

import perdure
from perdure import (
    AsyncClient,
    Client,
    Conflict,
    ContractError,
    Engine,
    RunCancelled,
    RunNotFound,
    UsageError,
    component,
    context,
    flow,
    wait,
)


class Payment(BaseModel):
    id: uuid.UUID = Field(default_factory=uuid.uuid4)
    cents: int
    fees: dict[str, Decimal] = {}

    @field_validator("cents")
    @classmethod
    def from_euros(cls, euros):
        return euros * 100


@component
def settle(payment: Payment) -> Payment:
    assert threading.current_thread() is not threading.main_thread()
    context().resources.append(context().run_id)
    return payment


@flow
async def pay(payment: Payment) -> Payment:
    return await settle(payment)


@flow
async def hold(label: str = "") -> str:
    return label + await wait.signal("go", str, within=None)


async def test_the_same_id_and_input_are_one_run(db):
    calls, key = [], uuid.uuid4()
    same = [Payment(id=key, cents=5, fees=dict.fromkeys(order, 1)) for order in ("ab", "ba")]
    async with Engine(db, [pay], resources=calls) as engine:
        results = await asyncio.gather(*(engine.run(pay(each), id="p") for each in same * 5))
        assert results == same[:1] * 10 and type(results[0]) is Payment and results[0].cents == 500
        with pytest.raises(Conflict, match="other input"):
            await engine.start(pay(Payment(id=key, cents=6)), id="p")
        with pytest.raises(Conflict, match="of flow pay"):
            await engine.start(hold(), id="p")
    assert calls == ["p"]


async def test_a_start_by_name_reads_json_and_validates_once(db):
    async with Engine(db, [pay], resources=[]), AsyncClient(db) as client:
        given = {"payment": {"cents": 5, "fees": {"card": "0.10"}}}
        first, again = [await client.run("pay", given, id="p") for _ in range(2)]
    assert (first.cents, first.fees) == (500, {"card": Decimal("0.10")}) and again.id == first.id


async def test_wrong_input_is_refused_at_the_caller(db):
    async with Engine(db, [pay]) as engine:
        for wrong in (pay({"cents": 5}), pay(), pay(1, 2)):
            with pytest.raises(ContractError, match="the input of pay"):
                await engine.start(wrong)
        assert await engine.list() == []
        with pytest.raises(RunNotFound):
            await engine.get("nothing")


async def test_if_running_and_if_finished(db):
    async with Engine(db, [hold]) as engine:
        old = await engine.start(hold("old "), id="h")
        with pytest.raises(Conflict, match="has not finished"):
            await engine.start(hold("old "), id="h", if_running="refuse")
        new = await engine.start(hold("new "), id="h", if_running="replace")
        with pytest.raises(RunCancelled, match="replaced"):
            await old.result()
        await (await engine.get("h")).signal("go", "one")
        assert await new.result() == await engine.run(hold("new "), id="h") == "new one"
        assert await engine.run(hold(), id="h", if_finished="new", signal=("go", "two")) == "two"
        assert [each.state for each in await engine.list(flow="hold")] == [
            "completed",
            "completed",
            "cancelled",
        ]


async def test_signal_with_start_is_safe_to_repeat_with_a_key(db):
    async with Engine(db, [hold]) as engine:
        await in_state(await engine.start(hold(), id="running"), "waiting")
        for run_id in ("running", "new"):
            for _ in range(2):
                assert (
                    await engine.run(
                        hold(), id=run_id, if_finished="new", signal=("go", "x", "key")
                    )
                    == "x"
                )
        assert len(await engine.list()) == 2


async def test_the_sync_client_is_shared_by_threads(db):
    def use():
        with Client(db) as client, ThreadPoolExecutor(4) as pool:

            def one(n):
                run = client.start("hold", {"label": str(n)})
                run.signal("go", "!")
                return run.result(), client.get(run.id).status().state

            return list(pool.map(one, range(8)))

    async with Engine(db, [hold]):
        assert await asyncio.to_thread(use) == [(f"{n}!", "completed") for n in range(8)]


async def test_misuse_says_what_to_do(db):
    with pytest.raises(UsageError, match=r"engine\.run\(hold"):
        await hold()
    with pytest.raises(UsageError, match="async with Engine"):
        await Engine(db).start(hold())
    with pytest.raises(UsageError, match="two flows are named 'hold'"):

        @flow(name="hold")
        async def other():
            pass

        Engine(db, [hold, other])


def test_every_public_name_resolves():
    assert [name for name in perdure.__all__ if not hasattr(perdure, name)] == []
