"""How long it takes to publish a module that many deployed flows use.

    python benchmarks/relinking.py [DEPENDANTS]

Each dependant is a checkout of its own, with two models, a component, two effects and a wait. Half
use the tax module directly, and half through a second module.
"""

from __future__ import annotations

import asyncio
import sys
import tempfile
import time
from pathlib import Path

from perdure import AsyncClient, Plan
from perdure_compiler.flow.build import FlowFile
from perdure_runtime.evolution.deploying import move_head
from perdure_runtime.evolution.relinking import link
from perdure_runtime.store.sqlite import Database

ORDER = """
type Order {
    id: Text
    quantity: Integer
}
"""
TAX = """
const RATE = Decimal("%s")
component region(order: Order) -> Text
effect report(order: Order) with idempotent
flow tax(order: Order, net: Decimal) -> Decimal {
    if (call region(order)) == "exempt" {
        return Decimal(0)
    }
    %s
    return round(net * RATE, 2)
}
"""
GROSS = """
use tax(order: Order, net: Decimal) -> Decimal from "tax"
flow gross(order: Order, net: Decimal) -> Decimal {
    return net + call tax(order, net)
}
"""
CHECKOUT = """
type Receipt {
    transaction: Text
    amount: Decimal
}
use priced(order: Order, net: Decimal) -> Decimal from "%s"
component quote(order: Order) -> Decimal
effect charge(order: Order, amount: Decimal) -> Receipt with reconcile, undo
effect ship(order: Order) -> Text with irreversible
flow checkout_%d(order: Order) -> Text {
    amount = call priced(order, call quote(order))
    receipt = effect charge(order, amount)
    if amount > %d {
        approved = wait signal "approved" of Boolean within 2d
        if not approved {
            raise Rejected("not approved")
        }
    }
    return "${effect ship(order)}, paid in ${receipt.transaction}"
}
"""


def plan_of(text: str) -> Plan:
    file = FlowFile("shop.flow", ORDER + text)
    return file.plan(file.entry(None))


async def main(count: int, location: Path) -> None:
    flows = [plan_of(CHECKOUT % (("tax", "gross")[n % 2], n, 500 + n)) for n in range(count)]

    def deploy(db: Database) -> None:
        for plan in flows:
            move_head(db, link(db, plan), "benchmark", "deploy", None)

    async with AsyncClient(location) as client:
        await client.publish(plan_of(TAX % ("0.19", "")))
        await client.publish(plan_of(GROSS))
        await client._store.write(deploy)
        for title, revision in [
            ("a new rate", plan_of(TAX % ("0.21", ""))),
            ("a new effect", plan_of(TAX % ("0.21", "effect report(order)"))),
        ]:
            wall, cpu = time.perf_counter(), time.process_time()
            done = await client.publish(revision)
            print(
                f"{title}: {len(done.relinked)} relinked and {len(done.blocked)} blocked in"
                f" {time.perf_counter() - wall:.2f} s ({time.process_time() - cpu:.2f} s of CPU)"
            )


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        asyncio.run(main(int(sys.argv[1]) if sys.argv[1:] else 1000, Path(folder, "store.db")))
