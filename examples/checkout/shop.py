"""An order is priced, charged, approved by a person if it is large, and shipped."""

from datetime import timedelta
from decimal import Decimal

import bank
from pydantic import BaseModel, Field

from perdure import NoRetry, NotApplied, Rejected, Retry, component, context, effect, flow, wait

PRICES = {"kettle": Decimal("39.90"), "espresso-machine": Decimal("649.00")}
NEEDS_APPROVAL = Decimal(500)


class Order(BaseModel):
    id: str
    item: str
    quantity: int = Field(default=1, gt=0)


class Receipt(BaseModel):
    transaction: str
    amount: Decimal


@component(retry=Retry(3))
async def quote(order: Order) -> Decimal:
    if order.item not in PRICES:
        raise Rejected(f"we do not sell {order.item}")
    return PRICES[order.item] * order.quantity


@effect(retry=Retry(3))
def charge(order: Order, amount: Decimal) -> Receipt:
    entry = bank.charge(order.id, amount, reference=context().key)
    return Receipt(transaction=entry["id"], amount=amount)


@charge.reconcile
def find_charge(order: Order, amount: Decimal) -> Receipt:
    entry = bank.find(context().key)
    if entry is None:
        raise NotApplied
    return Receipt(transaction=entry["id"], amount=amount)


@charge.undo
def refund(order: Order, amount: Decimal) -> None:
    bank.refund(of=context().effect_key or "", reference=context().key)


@effect(retry=NoRetry("a second booking sends a second van"), irreversible=True)
async def ship(order: Order) -> str:
    return f"parcel-{order.id}"


@flow
async def checkout(order: Order) -> str:
    amount = await quote(order)
    receipt = await charge(order, amount)
    if amount > NEEDS_APPROVAL:
        approved = await wait.signal("approved", bool, within=timedelta(days=2))
        if not approved:
            raise Rejected("not approved")  # refunds, then the Run fails
    tracking = await ship(order)
    return f"{tracking}, paid {receipt.amount} in {receipt.transaction}"
