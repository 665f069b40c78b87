"""Each case edits one flow, and names the verdict and a change that must be reported."""

# ruff: noqa: E501

import pytest
from support.modules import import_source

from perdure.compiling import compiled
from perdure_core.cymule.lowering import seal_cymule
from perdure_core.diff.compare import Diff, verdict
from perdure_core.diff.sites import match_sites

SHOP = """
import asyncio
from dataclasses import dataclass
from perdure import Rejected, Retry, component, effect, flow, scope, start, wait

LIMIT = 500
GREETING = "thanks"

@dataclass
class Order:
    item: str
    quantity: int = 1

@component
async def quote(order: Order) -> int: ...
@component
async def audit(order: Order) -> None: ...
@component
async def score(order: Order) -> int: ...
@effect(retry=Retry(3))
async def charge(order: Order, amount: int) -> str: ...
@charge.undo
async def refund(order: Order, amount: int) -> None: ...
@effect(retry=Retry(2))
async def ship(order: Order, notes: list) -> str: ...

def with_tax(amount):
    print("taxing")
    return amount * 120 // 100

def shout(text):
    return text.upper()

@flow
async def checkout(order: Order) -> str:
    notes = []
    alias = notes
    await audit(order)
    amount = with_tax(await quote(order))
    await charge(order, amount)
    if amount > LIMIT:
        approved = await wait.signal("approved", bool, within=60)
        if not approved:
            raise Rejected("no")
    # before shipping
    tracking = await ship(order, notes)
    # after shipping
    return shout(f"{GREETING} {tracking}")
"""
CHARGE, AUDIT = "    await charge(order, amount)\n", "    await audit(order)\n"
BEFORE, AFTER = "# before shipping", "# after shipping"


def plan_of(folder, source):
    return compiled(import_source(folder, source).checkout).plan


def edited(source, *edits):
    for before, after in zip(edits[::2], edits[1::2]):
        assert before in source
        source = source.replace(before, after)
    return source


CASES = {
    "comment": ("identical", None, BEFORE, "# another remark"),
    "retry policy": ("identical", None, "Retry(2)", "Retry(9)"),
    "result text": ("compatible", "constant GREETING changed", '"thanks"', '"cheers"'),
    "helper of the result": ("compatible", "changed in shout", "upper", "lower"),
    "print in a helper": ("compatible", "changed in with_tax", "taxing", "adding tax"),
    "print": ("compatible", "1 line of logic", BEFORE, "print(order, amount, notes)"),
    "renamed variable": ("compatible", "approved is now named ok", "approved =", "ok =", "not approved", "not ok"),
    "renamed helper": ("compatible", "with_tax is now named gross", "with_tax", "gross"),
    "renamed constant": ("compatible", "LIMIT is now named MOST", "LIMIT", "MOST"),
    "renamed and raised": ("review", "another guard", "LIMIT", "MOST", "500", "900"),
    "argument by name": ("compatible", "GREETING", "charge(order, amount)", "charge(order, amount=amount)", "thanks", "bye"),
    "arguments swapped by name": ("review", "other arguments", "ship(order, notes)", "ship(notes=order, order=notes)"),
    "kept result": ("compatible", "1 line", "await charge", "receipt = await charge"),
    "reason": ("compatible", "1 line", '"no"', '"not approved"'),
    "component removed": ("compatible", "audit is no longer used", AUDIT, ""),
    "component called again": ("compatible", "a call of audit was added", AFTER, AUDIT.strip()),
    "change after the last use": ("compatible", "1 line", AFTER, "notes.append(1)"),
    "new component": ("review", "new component score", AFTER, "await score(order)"),
    "effect again": ("review", "effect charge was added", AFTER, CHARGE.strip()),
    "effect removed": ("review", "effect charge was removed", CHARGE, ""),
    "effect reordered": ("review", "was reordered", CHARGE, "", AFTER, CHARGE.strip()),
    "check after the effect": ("review", "audit moved past", AUDIT, "", BEFORE, AUDIT.strip()),
    "argument": ("review", "charge has other arguments", "(order, amount)", "(order, amount + 1)"),
    "new guard": ("review", "charge has another guard", CHARGE, f"    if amount:\n    {CHARGE}"),
    "guard": ("review", "'approved' has another guard", "> LIMIT", ">= LIMIT"),
    "constant in a guard": ("review", "guard, through constant LIMIT", "500", "5000"),
    "helper of an argument": ("review", "charge may get other values", "120", "125"),
    "rebinding": ("review", "through `notes`", BEFORE, "notes = [1]"),
    "mutation": ("review", "ship may get other values", BEFORE, "notes.append(1)"),
    "mutation of an alias": ("review", "ship may get other values", BEFORE, "alias += [1]"),
    "field assignment": ("review", "ship may get other values", BEFORE, "order.quantity = 2"),
    "early return": ("review", "ship has another guard", BEFORE, "if amount < 1: return ''"),
    "raise in a helper": ("review", "charge has another guard", 'print("taxing")', "assert amount"),
    "late raise": ("review", "undoes charge", AFTER, "if not tracking: raise Rejected('lost')"),
    "default of a field": ("review", "through class Order", "int = 1", "int = 2"),
    "deadline": ("review", "'approved' has other arguments", "within=60", "within=5"),
    "sleep": ("review", "a sleep was added", AFTER, "await asyncio.sleep(1)"),
    "message": ("review", "signal 'approved' was bool, is now int", '", bool', '", int'),
    "scope": ("review", "charge has another guard", CHARGE, f"    async with scope():\n    {CHARGE}"),
    "safety": ("review", "idempotent was False", "Retry(2)", "Retry(2), idempotent=True"),
    "undo": ("review", "lost its undo", "@charge.undo\n", ""),
    "step's result": ("review", "result of audit was None, is now int", "Order) -> None", "Order) -> int"),
    "optional field": ("review", "/order/gift was added (bool, optional)", "int = 1", "int = 1\n    gift: bool = False"),
    "required field": ("breaking", "/order/gift is now required", "item: str", "item: str\n    gift: bool"),
    "removed field": ("breaking", "/order/quantity is no longer", "    quantity: int = 1\n", ""),
    "field's type": ("breaking", "/order/item", "item: str", "item: int"),
    "wider result": ("breaking", "result of checkout", "Order) -> str:\n", "Order) -> str | None:\n"),
}  # fmt: skip


@pytest.fixture(scope="module")
def original(tmp_path_factory):
    return plan_of(tmp_path_factory.mktemp("original"), SHOP)


@pytest.mark.parametrize("case", CASES)
def test_an_edit_gets_its_verdict(case, original, tmp_path):
    expected, message, *edits = CASES[case]
    changed = plan_of(tmp_path, edited(SHOP, *edits))
    diff = Diff(original, changed)
    messages = [change.message for change in diff.changes]
    assert diff.verdict == verdict(original, changed) == expected, messages
    assert any(message in each for each in messages) if message else not messages, messages


HEAD = SHOP.partition("@flow")[0] + "@flow\nasync def checkout(order: Order) -> None:\n"
INDIRECT = {
    "a later turn of a loop": "n = 0\nfor _ in 'ab':\n    await charge(order, n)\n    n = EDIT",
    "a closure that reads": "f = lambda: n\nn = EDIT\nawait charge(order, f())",
    "a closure that writes": "n = 0\ndef f():\n    nonlocal n\n    n = EDIT\nf()\nawait charge(order, n)",
    "a closure that acts": "async def f(n):\n    await charge(order, n)\nawait f(EDIT)",
    "an effect in a variable": "f = charge\nawait f(order, EDIT)",
    "a task": "n = EDIT\nt = asyncio.create_task(charge(order, n))\nawait t",
    "a staged effect": "n = EDIT\ncharge.stage(order, n)",
    "a container": "a = []\nb = {'k': a}\nb['k'].append(EDIT)\nawait ship(order, a)",
    "a branch": "n = 0\nif order.quantity > EDIT:\n    n = 5\nawait charge(order, n)",
    "an elif": "if order.quantity > EDIT:\n    pass\nelif order.item:\n    await charge(order, 1)",
    "a case": "match order.quantity:\n    case EDIT:\n        pass\n    case _:\n        await charge(order, 1)",
    "a break": "for n in range(9):\n    await charge(order, 0)\n    if n == EDIT:\n        break",
    "a handler": "try:\n    [0, 1][EDIT]\nexcept IndexError:\n    await charge(order, 0)",
    "a component's result": "n = await quote(Order('x', EDIT))\nawait charge(order, n)",
}  # fmt: skip


def flow_of(folder, body):
    return plan_of(folder, HEAD + "".join(f"    {line}\n" for line in body.splitlines()))


@pytest.mark.parametrize("case", INDIRECT)
def test_an_edit_reaches_an_effect_through(case, tmp_path):
    old, new = (flow_of(tmp_path, INDIRECT[case].replace("EDIT", value)) for value in "12")
    assert verdict(old, new) == verdict(new, old) == "review"


def cymule_plan(requirements, schema=True):
    typed = {"input_schema": schema, "output_schema": True}
    call = {"op": "call", "id": "first", "component": "greet", "input": {"kind": "input"}}
    body = {"steps": [call], "result": {"kind": "input"}}
    parts = {
        "components": [{"id": "greet", **typed, "requirements": requirements}],
        "definitions": [{"id": "main", **typed, "body": body}],
    }
    return seal_cymule({"ir_version": "cymule.ir/2", "name": "hello", "entry": "main", **parts})


def test_a_cymule_plan_has_requirements_and_any_schema():
    assert verdict(cymule_plan({}), cymule_plan({"gpu": "yes"})) == "review"
    odd, even = ({"not": {"multipleOf": 2}}, {"multipleOf": 2})
    assert verdict(cymule_plan({}, odd), cymule_plan({}, even)) == "breaking"


def labels(matched):
    return [site.partition("/")[2].partition("~")[0] for site in matched]


def test_sites_match_by_id_then_by_label(original, tmp_path):
    source = edited(
        SHOP, "(order, amount)", "(order, amount + 1)", AUDIT, "", AFTER, "await score(order)"
    )
    matched = match_sites(original, plan_of(tmp_path, source))
    assert sorted(labels(matched)) == ["charge", "quote", "ship", "signal:approved"]
    assert labels(matched) == labels(matched.values())
    assert labels(old for old, new in matched.items() if old != new) == ["charge"]


def test_a_site_with_two_possible_counterparts_has_none(tmp_path):
    twice = "await charge(order, 1)\n" * 2
    old = flow_of(tmp_path, twice + "await audit(order)")
    new = flow_of(tmp_path, twice + "await charge(order, 1)\nawait audit(order)")
    assert labels(match_sites(old, new)) == labels(match_sites(new, old)) == ["audit"]


def test_renamed_constants_cannot_trade_places(tmp_path):
    def plan(folder, first, second, use):
        (tmp_path / folder).mkdir()
        constants = f"{first} = 1\n{second} = 2\nLIMIT = {use}"
        return plan_of(tmp_path / folder, edited(SHOP, "LIMIT = 500", constants))

    old = plan("old", "A", "B", "A - B")
    assert verdict(old, plan("alike", "Y", "X", "Y - X")) == "compatible"
    assert verdict(old, plan("traded", "Y", "X", "X - Y")) == "review"
