"""A later revision of the tax module. It has the same signature, but it changes the world."""

from decimal import Decimal

from tax import RATES, Sale

from perdure import Retry, effect, flow


@effect(retry=Retry(3), idempotent=True)
async def file_return(sale: Sale, tax: Decimal) -> None:
    print(f"filed {tax} in {sale.country}")


@flow
async def sales_tax(sale: Sale) -> Decimal:
    tax = round(sale.net * RATES[sale.country], 2)
    file_return.stage(sale, tax)
    return tax
