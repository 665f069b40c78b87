"""A checkout that knows the tax module by its stub alone, and imports none of its code."""

from dataclasses import dataclass
from datetime import timedelta
from decimal import Decimal
from typing import Literal

from perdure import Retry, effect, flow, use, wait


@dataclass
class Sale:
    net: Decimal
    country: Literal["DE", "FR"]


@use("pricing.tax")
async def sales_tax(sale: Sale) -> Decimal:
    raise NotImplementedError


@effect(retry=Retry(3), idempotent=True, irreversible=True)
async def charge(amount: Decimal) -> str:
    return f"charged {amount}"


@flow
async def checkout(sale: Sale, needs_approval: bool = False) -> str:
    if needs_approval:
        await wait.signal("approved", bool, within=timedelta(days=2))
    return await charge(sale.net + await sales_tax(sale))
