"""What publishing does to the flows that are deployed."""

import pytest

from perdure import Client
from perdure.compiling import compiled
from perdure.testing import TestEngine
from perdure_core.diff.compare import verdict
from perdure_core.link.linker import revisions_in
from perdure_runtime.evolution import relinking
from perdure_runtime.evolution.deploying import move_head
from perdure_runtime.store import heads, modules, plans

TAX = """
@effect(retry=Retry(2))
async def report(net: int) -> None: ...

@component
async def look_up() -> None: ...

@flow
async def {name}({params}) -> int:
    {before}
    return net * {rate}
"""
CALLER = """
@use("{module}", revision="{revision}")
async def priced(net: int) -> int: ...

@use("fee")
async def fee(net: int) -> int: ...

@effect(retry=Retry(2))
async def charge(amount: int) -> int:
    return amount

@flow(name="{name}")
async def main(net: int) -> int:
    await asyncio.sleep(60)
    return await charge(await priced(net) + await fee(net))
"""
THROUGH = """
@use("tax")
async def tax(net: int) -> int: ...

@flow
async def gross(net: int) -> int:
    return net + await tax(net)
"""


class Shop:
    def __init__(self, engine, program):
        self.engine, self.program = engine, program

    def publish(self, rate, before="pass", name="tax", params="net: int"):
        source = TAX.format(name=name, rate=rate, before=before, params=params)
        return self.engine.publish(getattr(self.program(source), name))

    async def deploy(self, name, module="tax", revision="latest_compatible"):
        flow = self.program(CALLER.format(name=name, module=module, revision=revision)).main
        plan = compiled(flow).plan
        await self.write(lambda db: move_head(db, relinking.link(db, plan), "test", "deploy", None))
        return flow

    def write(self, action):
        return self.engine._store.write(action)

    def head(self, name):
        return self.write(lambda db: plans.load(db, heads.find(db, name).release.plan))


@pytest.fixture
async def shop(program):
    async with TestEngine() as engine:
        shop = Shop(engine, program)
        await shop.publish(0, name="fee")
        shop.first = (await shop.publish(2)).revision
        shop.checkout = await shop.deploy("checkout")
        engine.serve(shop.checkout)
        yield shop


def flows(entries):
    return [each.flow for each in entries]


async def test_a_compatible_revision_moves_every_head_for_future_runs_only(shop, program, caplog):
    await shop.engine.publish(program(THROUGH).gross)
    await shop.deploy("indirect", "gross")
    await shop.deploy("pinned", revision=shop.first)
    await shop.deploy("unrelated", "fee")
    before, parked = await shop.head("checkout"), await shop.engine.start(shop.checkout(10))
    done = await shop.publish(3)
    assert (flows(done.relinked), done.blocked) == (["checkout", "indirect"], [])
    after = await shop.head("checkout")
    assert done.relinked[0] == ("checkout", after.id, before.id)
    assert verdict(before, after) == "compatible"
    assert await parked.result() == 20
    assert await shop.engine.run(shop.checkout(10)) == 30
    results = [await shop.engine.run(name, {"net": 10}) for name in ("indirect", "pinned")]
    assert results == [40, 20]
    move = (await shop.write(lambda db: heads.lineage(db, "checkout")))[0]
    assert (move.cause, move.verdict) == (f"relink tax {done.revision[:19]}", "compatible")
    assert not caplog.records


@pytest.mark.parametrize(
    ("change", "reason"),
    [
        ({"before": "await report(net)"}, "new effect report is reachable"),
        ({"before": "await look_up()"}, "new component look_up is reachable"),
        ({"before": "await wait.signal('go', bool, within=5)"}, "the wait for signal 'go' was add"),
        ({"before": "assert net < 99"}, "effect charge may get other values, through the `assert`"),
        ({"params": "net: int, exempt: bool = False"}, "/exempt was added"),
        ({"params": "net: int, region: str"}, "checkout -> tax, its arguments do not fit: /region"),
    ],
)
async def test_anything_else_is_blocked_with_the_reason(shop, change, reason, caplog):
    before = await shop.head("checkout")
    done = await shop.publish(3, **change)
    assert (done.relinked, flows(done.blocked)) == ([], ["checkout"])
    assert reason in done.blocked[0].reason
    assert (await shop.head("checkout")).id == before.id
    assert await shop.engine.run(shop.checkout(10)) == 20
    assert not caplog.records


async def test_a_new_amount_for_the_modules_own_effect_is_blocked(shop):
    await shop.publish(2, "await report(net)")
    await shop.deploy("checkout")
    assert (
        "has other arguments" in (await shop.publish(2, "await report(net + 1)")).blocked[0].reason
    )


async def test_another_exception_is_blocked_since_another_handler_may_take_it(shop):
    await shop.publish(2, "if net < 0: raise KeyError")
    await shop.deploy("checkout")
    assert flows((await shop.publish(3, "if net < 0: raise KeyError")).relinked) == ["checkout"]
    assert flows((await shop.publish(3, "if net < 0: raise ValueError")).blocked) == ["checkout"]


async def test_a_blocked_revision_does_not_ride_in_with_another_module(shop):
    await shop.publish(3, "await report(net)")
    fee = await shop.publish(1, name="fee")
    assert flows(fee.relinked) == ["checkout"]
    assert revisions_in(await shop.head("checkout")) == {"fee": fee.revision, "tax": shop.first}


async def test_publishing_an_old_revision_again_takes_the_heads_back(shop):
    before = await shop.head("checkout")
    await shop.publish(3)
    assert (await shop.publish(3)).relinked == []
    assert (await shop.publish(2)).relinked[0].plan_id == before.id


async def test_a_flow_with_a_canary_under_way_is_not_moved(shop):
    await shop.write(lambda db: heads.reroute(db, "checkout", 1))
    assert "a rollout of checkout is under way" in (await shop.publish(3)).blocked[0].reason
    await shop.write(lambda db: heads.reroute(db, "checkout", None))
    assert flows((await shop.publish(3)).relinked) == ["checkout"]


async def test_the_revision_and_all_the_moves_are_one_transaction(shop, monkeypatch):
    await shop.deploy("second")

    def fail_on_the_second(db, plan, *rest):
        if plan.entry == "second":
            raise OSError("the disk is full")
        return move_head(db, plan, *rest)

    monkeypatch.setattr(relinking, "move_head", fail_on_the_second)
    with pytest.raises(OSError):
        await shop.publish(3)
    assert revisions_in(await shop.head("checkout"))["tax"] == shop.first
    assert len(await shop.write(lambda db: modules.history(db, "tax"))) == 1


def test_the_sync_client_publishes(tmp_path, program):
    tax = program(TAX.format(name="tax", rate=2, before="pass", params="net: int")).tax
    with Client(tmp_path / "store.db") as client:
        assert client.publish(tax, name="vat").revision == compiled(tax).plan.id
