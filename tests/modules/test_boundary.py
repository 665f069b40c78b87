"""A module and its caller each have their own classes, and values cross between them by value."""

import pytest
from support.cli import perdure

from perdure import RunFailed, RunSuspended
from perdure.migrating import migrate
from perdure.testing import TestEngine
from perdure_compiler.flow.build import FlowFile
from perdure_compiler.printers.flow import FlowPrinter

MODULE = """
class Region(enum.Enum):
    EU = "eu"
    US = "us"
    UK = "uk"

@dataclass
class Order:
    net: int
    region: Region
    exempt: bool = False

    def who(self):
        return "the module's order"

class Tax(BaseModel):
    amount: int
    region: Literal["eu", "us"] = "eu"
    note: str = "promised more"

    def who(self):
        return "the module's tax"

class TaxError(Exception):
    def who(self):
        return "the module's error"

class NoRate(TaxError):
    def __str__(self):
        return f"no rate for {self.args[0]}"

@component
async def look_up(order: Order) -> Order:
    assert type(order) is Order
    if order.net == 13:
        raise TaxError("the rates are down")
    return order

@flow
async def sales_tax(order: Order, seen: list[str] | None = None, factor: int = 2) -> Tax:
    assert isinstance(order, Order) and order.who() == "the module's order"
    assert order.exempt is False and order.region in (Region.EU, Region.US)
    if seen is not None:
        seen.append("changed")
    if order.net == 1:
        raise TaxError("too small")
    if order.net == 2:
        raise NoRate("Mars")
    if order.net == 3:
        return {}["accident"]
    if order.net == 4:
        raise ExceptionGroup("several", [TaxError("one"), NoRate("two")])
    if order.net == 5:
        order = await wait.signal("corrected", Order, within=None)
    order = await look_up(order)
    assert isinstance(order, Order) and order.region is not Region.UK
    await asyncio.sleep(60)
    return Tax(amount=order.net * factor, note=Tax(amount=0).who())
"""

STUB = """
class Region(enum.Enum):
    EU = "eu"
    US = "us"

@dataclass
class Order:
    net: int
    region: Region

    def who(self):
        return "the caller's order"

class Tax(BaseModel):
    amount: int

    def who(self):
        return "the caller's tax"

class TaxError(Exception):
    def who(self):
        return "the caller's error"

@use("pricing.tax")
async def tax(order: Order, seen: list[str] | None = None, factor: int = ...) -> Tax:
    raise NotImplementedError
"""


@pytest.fixture
async def engine(program):
    async with TestEngine() as engine:
        await engine.publish(program(MODULE).sales_tax, name="pricing.tax")
        yield engine


def caller(program, body):
    head = "\n@flow\nasync def main(net: int):\n    order = Order(net, Region.EU)\n"
    return program(STUB, head + body)


@pytest.mark.parametrize("call", ["await tax(order)", "await (await start(tax(order)))"])
async def test_each_side_sees_its_own_classes_also_after_a_restart(engine, program, call):
    app = caller(
        program,
        f"""
    found = {call}
    await asyncio.sleep(60)
    return found, isinstance(found, Tax), found.who(), order.who()
    """,
    )
    run = await engine.start(app.main(10))
    for _ in range(2):
        await engine.advance(40)
        await engine.restart()
    found = await run.result()
    assert found == (app.Tax(amount=20), True, "the caller's tax", "the caller's order")


async def test_a_linked_plan_whose_classes_differ_prints_and_compiles_back(engine, program):
    run = await engine.start(caller(program, "    return (await tax(order)).amount").main(10))
    plan = run._plan.plan
    assert FlowFile("printed.flow", FlowPrinter(plan.ir).plan()).plan("main").id == plan.id


async def test_a_client_without_the_source_reads_and_writes_the_modules_classes(program, tmp_path):
    async with TestEngine(tmp_path / "store.db") as engine:
        module = program(MODULE.replace("@component", "@effect(retry=NoRetry('once'))"))
        await engine.publish(module.sales_tax, name="pricing.tax")
        engine.lose_reply("look_up")
        app = caller(program, "    return await tax(order)")
        run = await engine.start(app.main(10), id="r")
        assert (await engine.parked(run)).state == "suspended"
        result = '{"net": 4000, "region": "us", "exempt": true}'
        perdure("runs", "resolve", "r", "--applied", result, "--db", "store.db", cwd=tmp_path)
        assert await run.result() == app.Tax(amount=8000)


async def test_arguments_are_copies(engine, program):
    app = caller(program, "    seen = []\n    await tax(order, seen)\n    return seen")
    assert await engine.run(app.main(10)) == []


async def test_a_stubs_own_default_wins_over_the_modules(engine, program):
    body = "\n@flow\nasync def main():\n    return (await tax(Order(10, Region.US))).amount"
    assert await engine.run(program(STUB.replace("= ...", "= 7"), body).main()) == 70


@pytest.mark.parametrize("call", ["await tax(order)", "await (await start(tax(order)))"])
@pytest.mark.parametrize(
    ("net", "caught"),
    [
        (1, ("TaxError", "too small", "the caller's error")),
        (2, ("NoRate", "no rate for Mars", None)),
    ],
)
async def test_the_callers_except_takes_the_modules_exception(engine, program, call, net, caught):
    app = caller(
        program,
        f"""
    try:
        {call}
    except TaxError as error:
        await asyncio.sleep(60)
        assert isinstance(error, TaxError)
        return type(error).__name__, str(error), error.who() if net == 1 else None
    """,
    )
    run = await engine.start(app.main(net))
    await engine.parked(run)
    await engine.restart()
    assert await run.result() == caught


async def test_except_star_reaches_into_a_group(engine, program):
    app = caller(
        program,
        """
    try:
        await tax(order)
    except* TaxError as group:
        count = len(group.exceptions)
    return count
    """,
    )
    assert await engine.run(app.main(4)) == 2


async def test_a_failed_step_is_raised_only_if_the_caller_asks_for_it(engine, program):
    asks = caller(
        program,
        """
    try:
        await tax(order)
    except TaxError as error:
        return error.who()
    """,
    )
    assert await engine.run(asks.main(13)) == "the caller's error"
    other = program(STUB, "\n@flow\nasync def other():\n    await tax(Order(13, Region.EU))")
    with pytest.raises(RunSuspended, match="the rates are down"):
        await engine.run(other.other())


async def test_a_raise_fails_the_run_and_an_accident_suspends_it_at_the_modules_line(
    engine, program
):
    app = caller(
        program,
        "    try:\n        await tax(order)\n    except ZeroDivisionError:\n        raise TaxError",
    )
    for net, outcome, written in [
        (1, RunFailed, 'raise TaxError("too small")'),
        (2, RunFailed, 'raise NoRate("Mars")'),
        (3, RunSuspended, '{}["accident"]'),
    ]:
        with pytest.raises(outcome) as raised:
            await engine.run(app.main(net))
        with open(raised.value.file) as file:
            assert written in file.readlines()[raised.value.line - 1]
        assert net == 3 or isinstance(raised.value.cause, app.TaxError)


@pytest.mark.parametrize("as_json", [True, False])
async def test_a_message_takes_the_class_of_the_module_that_waits(engine, program, as_json):
    app = caller(program, "    return (await tax(order)).amount")
    run = await engine.start(app.main(5))
    await run.signal(
        "corrected", {"net": 50, "region": "us"} if as_json else app.Order(50, app.Region.US)
    )
    assert await run.result() == 100


async def test_a_subclass_that_the_module_lacks_is_still_an_instance_of_its_base(program):
    base = "\n@dataclass\nclass Payment:\n    amount: int\n"
    module = program(
        base,
        """
        @flow
        async def pay(payment: Payment) -> Payment:
            await asyncio.sleep(1)
            assert isinstance(payment, Payment)
            return payment
        """,
    )
    app = program(
        base,
        """
        @dataclass
        class Card(Payment):
            digits: str

        @use("pay")
        async def pay(payment: Payment) -> Payment: ...

        @flow
        async def main():
            back = await pay(Card(5, "4242"))
            return isinstance(back, Card), back.amount, back.digits
        """,
    )
    async with TestEngine() as engine:
        await engine.publish(module.pay)
        run = await engine.start(app.main())
        await engine.parked(run)
        await engine.restart()
        assert await run.result() == (True, 5, "4242")


async def test_classes_that_only_share_a_name_stay_apart(program):
    def module(name, field):
        return program(f"""
            @dataclass
            class Item:
                {field}: str

            @component
            async def make_{name}(item: Item) -> Item:
                assert type(item) is Item
                return Item(item.{field} + "!")

            @flow
            async def {name}(anything: Any) -> tuple[str, Any]:
                made = await make_{name}(Item("{name}"))
                assert isinstance(made, Item) and not isinstance(anything, Item)
                return made.{field}, anything
        """)

    app = program("""
        @dataclass
        class Item:
            count: int

        @use("one")
        async def one(anything: Any) -> tuple[str, Any]: ...
        @use("two")
        async def two(anything: Any) -> tuple[str, Any]: ...

        @flow
        async def main():
            return await asyncio.gather(one(Item(1)), two(Item(2)))
    """)
    async with TestEngine() as engine:
        await engine.publish(module("one", "colour").one)
        await engine.publish(module("two", "size").two)
        assert await engine.run(app.main()) == [("one!", app.Item(1)), ("two!", app.Item(2))]


async def test_a_modules_effect_is_undone_when_its_caller_fails(program):
    module = program("""
        done = []

        @effect(retry=Retry(2))
        async def reserve(seat: int) -> None:
            done.append(("reserve", seat))

        @reserve.undo
        async def release(seat: int) -> None:
            done.append(("release", seat))

        @flow
        async def book(seat: int) -> None:
            await reserve(seat)
    """)
    app = program("""
        @use("book")
        async def book(seat: int) -> None: ...

        @flow
        async def main():
            await book(7)
            raise Rejected("changed my mind")
    """)
    async with TestEngine() as engine:
        await engine.publish(module.book)
        with pytest.raises(RunFailed, match="changed my mind"):
            await engine.run(app.main())
    assert module.done == [("reserve", 7), ("release", 7)]


async def test_a_run_that_waits_inside_a_module_migrates_to_its_next_revision(engine, program):
    app = caller(program, "    return (await tax(order)).amount")
    run = await engine.start(app.main(10), id="r")
    await engine.parked(run)
    edited = program(MODULE.replace("order.net * factor", "order.net * factor + 1"))
    await engine.publish(edited.sales_tax, name="pricing.tax")
    await migrate(engine, app.main)
    assert await (await engine.get("r")).result() == 21
