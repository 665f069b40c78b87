"""The tax module. One team publishes it, and any flow in the store can use it."""

from dataclasses import dataclass
from decimal import Decimal
from typing import Literal

from perdure import flow

RATES = {"DE": Decimal("0.19"), "FR": Decimal("0.20")}


@dataclass
class Sale:
    net: Decimal
    country: Literal["DE", "FR"]


@flow
async def sales_tax(sale: Sale) -> Decimal:
    return round(sale.net * RATES[sale.country], 2)
