import pytest

APP = """
import os
from dataclasses import dataclass
from decimal import Decimal

from perdure import component, flow, wait


@dataclass
class Line:
    name: str
    price: Decimal


@component
def add_up(lines: list[Line]) -> Decimal:
    print("noise from a step")
    os.system("echo noise from its child")
    return sum(line.price for line in lines)


@flow
async def invoice(lines: list[Line], note: str = "") -> dict:
    print("noise from the flow")
    return {"total": await add_up(lines), "note": note}


@flow
async def ask() -> int:
    so_far = 40
    return so_far + await wait.signal("answer", int, within=None)
"""


@pytest.fixture
def app(tmp_path):
    (tmp_path / "app.py").write_text(APP)
    return tmp_path
