"""Version 1 of the shop. `tour.py` edits a copy of this file, release by release."""

from perdure import Rejected, Retry, component, context, effect, flow

SHIPPING = {"DE": 5, "FR": 7}


@component
async def quote(item: str) -> int:
    return {"kettle": 30, "toaster": 45}[item]


@effect(retry=Retry(3), idempotent=True)
async def charge(amount: int) -> None:
    if amount > 100:
        raise Rejected("over the card's limit")
    with open("ledger.txt", "a") as ledger:
        print(context().run_id, amount, file=ledger)


@flow
async def checkout(item: str, country: str) -> int:
    price = await quote(item)
    await charge(price)
    return price + SHIPPING[country]
