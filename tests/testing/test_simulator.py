import asyncio
import dataclasses
import enum
import random
import uuid
from collections import Counter
from datetime import date, datetime, timedelta
from decimal import Decimal
from pathlib import Path
from typing import Literal, NamedTuple, TypedDict

import pytest
from pydantic import BaseModel, Field
from support.modules import import_file

from perdure import (
    ContractError,
    NoRetry,
    NotApplied,
    Rejected,
    Retry,
    UsageError,
    component,
    context,
    effect,
    flow,
    wait,
)
from perdure.testing import Fault, Simulation, SimulationFailed
from perdure.testing.simulator.faults import KINDS
from perdure_runtime.machine.library.operations import Operation
from perdure_runtime.machine.machine import Machine
from perdure_runtime.store import work
from perdure_runtime.worker.worker import Worker

tangled = import_file(Path(__file__).with_name("tangled.py"))
REAL_CALLS = []


@component
def price(item: str) -> int:
    return len(item)


@effect(retry=Retry(3))
def charge(amount: int) -> str:
    REAL_CALLS.append("charge")


@charge.reconcile
def find_charge(amount):
    REAL_CALLS.append("find")


@charge.undo
def refund(amount):
    REAL_CALLS.append("refund")


@effect(retry=NoRetry("nobody can be asked"))
def book(seat: int) -> None:
    REAL_CALLS.append("book")


@book.undo
def unbook(seat):
    REAL_CALLS.append("unbook")


@effect(retry=NoRetry("one van"), irreversible=True)
def ship(item: str) -> None:
    REAL_CALLS.append("ship")


@flow
async def order(item: str) -> str:
    receipt = await charge(await price(item))
    if not await wait.signal("approved", bool, within=timedelta(days=2)):
        raise Rejected("not approved")
    await ship(item)
    return receipt


def failure_of(simulation, runs=600):
    failure = simulation.run(runs).failure
    assert failure is not None
    return failure


# The product holds


def test_every_kind_of_fault_is_survived_and_no_real_step_is_called():
    report = Simulation(order).check(300)
    assert report.faults.keys() == KINDS.keys()
    assert report.states.keys() == {"completed", "failed", "cancelled"}
    assert report.unreached == REAL_CALLS == []


@pytest.mark.parametrize("together", [1, 3])
@pytest.mark.parametrize("name", ["concurrent", "scoped", "family", "staged", "racing"])
def test_tasks_scopes_and_children_are_survived(name, together):
    report = Simulation(getattr(tangled, name), together=together).check(30)
    assert report.states["completed"] and report.unreached == []


@flow
async def leaves_early() -> None:
    asyncio.create_task(book(1))
    await asyncio.sleep(0.001)


def test_giving_up_on_a_task_that_outlives_its_flow_undoes_its_effect():
    faults = [Fault("lost_reply", "book"), Fault("give_up", "suspension at book")]
    (outcome,) = Simulation(leaves_early).replay(0, faults)
    assert outcome.state == "failed" and [each.undone for each in outcome.effects] == [True]


def test_a_seed_decides_everything():
    def story():
        seen = []
        report = Simulation(tangled.family, together=2, invariants=[seen.append]).check(20, seed=7)
        return dataclasses.replace(report, cpu_seconds=0), seen

    assert story() == story()


async def test_it_leaves_the_caller_as_it_was():
    loop, state = asyncio.get_running_loop(), random.getstate()
    Simulation(order).check(3)
    assert asyncio.get_running_loop() is loop and random.getstate() == state


# Each safeguard is missed when it is taken away


def test_it_catches_a_missing_fence(monkeypatch):
    fenced = work.commit

    def unfenced(db, commits):
        for commit in commits:
            commit.epoch = db.value("SELECT epoch FROM runs WHERE key = ?", (commit.run,))
        return fenced(db, commits)

    monkeypatch.setattr(work, "commit", unfenced)
    failure = failure_of(Simulation(order))
    # The stale commit either lands, or collides with the new owner's events.
    assert failure.invariant == "fence" or "UNIQUE" in failure.message
    assert "expired_lease" in [fault.kind for fault in failure.faults]


def test_it_catches_a_missing_intent(monkeypatch):
    monkeypatch.setattr(Operation, "needs_intent", False)
    failure = failure_of(Simulation(order))
    assert (failure.invariant, failure.faults) == ("intent", [])


def test_it_catches_a_missing_settle_window(monkeypatch):
    bind = Worker.binding

    def hasty(worker, plan, need):
        found = bind(worker, plan, need)
        return found._replace(rules=found.rules._replace(settle=0.0))

    monkeypatch.setattr(Worker, "binding", hasty)
    failure = failure_of(Simulation(order))
    assert failure.invariant in ("doubled", "lost")
    late = [Fault("delayed_request", "charge")]
    with pytest.raises(SimulationFailed, match="charge was applied a second time"):
        Simulation(order).replay(0, late)
    monkeypatch.undo()
    Simulation(order).replay(0, late)


def test_it_catches_a_run_that_is_restored_wrongly(monkeypatch):
    restore = Machine.restore

    def forgetful(program, checkpoint, tail):
        machine = restore(program, checkpoint, tail)
        if checkpoint is not None:
            machine.loop.draws += 1
        return machine

    monkeypatch.setattr(Machine, "restore", forgetful)
    assert failure_of(Simulation(order)).invariant == "restore"


def test_it_catches_a_forgotten_timer(monkeypatch):
    commit = work.commit

    def timeless(db, commits):
        return commit(db, [dataclasses.replace(each, wake_at=None) for each in commits])

    monkeypatch.setattr(work, "commit", timeless)
    assert failure_of(Simulation(order)).invariant == "stuck"


# The user's fakes and invariants


def bank_simulation(refund_is_safe_to_repeat):
    async def fake_charge(amount):
        await asyncio.sleep(0.2)
        context().resources[context().key] += amount
        return "receipt"

    def fake_refund(amount):
        bank, key = context().resources, context().effect_key
        if key in bank:
            bank[key] = 0 if refund_is_safe_to_repeat else bank[key] - amount

    def paid_only_if_completed(outcome):
        owed = len(outcome.input["item"]) if outcome.state == "completed" else 0
        assert outcome.resources.total() == owed
        assert len(outcome.standing(charge)) == bool(owed)

    return Simulation(
        order,
        input=lambda: {"item": random.choice(["tea", "coffee"])},
        fakes={price: price, charge: fake_charge, refund: fake_refund},
        messages={"approved": lambda: random.random() < 0.5},
        resources=Counter,
        invariants=[paid_only_if_completed],
    )


def test_a_users_invariant_holds_with_sound_fakes():
    assert bank_simulation(refund_is_safe_to_repeat=True).check(100).runs == 100


@pytest.mark.filterwarnings("ignore:the Run never came")
def test_a_refund_that_is_not_safe_to_repeat_is_found_shrunk_and_replayed():
    simulation = bank_simulation(refund_is_safe_to_repeat=False)
    failure = failure_of(simulation)
    assert failure.invariant == "paid_only_if_completed"
    assert "undo of charge" in failure.faults[-1].at
    with pytest.raises(SimulationFailed) as again:
        simulation.replay(failure.seed, failure.faults)
    assert again.value.failure.trace == failure.trace
    for spared in failure.faults:
        simulation.replay(failure.seed, [each for each in failure.faults if each != spared])


def test_replay_plays_chosen_faults():
    simulation = Simulation(order, messages={"approved": True})
    (outcome,) = simulation.replay(1, [Fault("lost_reply", "charge"), Fault("rejected", "ship")])
    assert outcome.state == "failed"
    assert [(each.step, each.undone) for each in outcome.effects] == [("charge", True)]


def test_replay_warns_of_a_fault_that_was_not_injected():
    with pytest.warns(UserWarning, match="chrage"):
        Simulation(order).replay(1, [Fault("crash", "chrage")])


def test_a_reconcile_that_forgets_is_found():
    def never_heard_of_it(amount):
        raise NotApplied

    failure = failure_of(Simulation(order, fakes={find_charge: never_heard_of_it}))
    assert failure.invariant == "doubled" and len(failure.faults) == 1


def test_a_broken_fake_is_not_taken_for_a_fault():
    failure = failure_of(Simulation(order, fakes={price: lambda item: 1 / 0}))
    assert failure.invariant == "fake" and "ZeroDivisionError" in failure.message


@flow
async def careless(item: str) -> int:
    try:
        return await price(item)
    except ConnectionError:
        return {"tea": 1}["fallback"]


def test_an_accident_in_a_handler_is_found():
    failure = failure_of(Simulation(careless))
    assert failure.invariant == "accident" and "KeyError" in failure.message
    assert len(failure.faults) == 1


@flow
async def endless() -> None:
    while True:
        await asyncio.sleep(60)


def test_an_endless_flow_is_cut_short():
    report = Simulation(endless, max_commits=10, without=["cancel"]).check(5)
    assert report.cut_short == report.states["cancelled"] == 5


# Made-up values


class Colour(enum.Enum):
    RED = "red"


class Point(NamedTuple):
    x: float
    y: float


class Extra(TypedDict):
    day: date
    blob: bytes


class Tree(BaseModel):
    email: str = Field(pattern=r"^\w+@[\w.]+$")
    share: float = Field(gt=0, lt=1)
    debt: int = Field(le=-5)
    code: str = Field(min_length=12, max_length=12)
    parent: "Tree | None" = None


@dataclasses.dataclass
class Everything:
    tree: Tree
    colours: set[Colour]
    points: dict[int, Point]
    pair: tuple[Decimal, uuid.UUID]
    when: datetime
    span: timedelta
    mode: Literal["a", "b"]
    extra: Extra


@component
def echo(value: Everything) -> Everything:
    return value


@flow
async def rich(value: Everything, turns: int = 1) -> Everything:
    assert turns == 1
    return await echo(value)


def test_values_are_made_up_for_rich_contracts():
    assert Simulation(rich, without=KINDS).check(25).states == {"completed": 25}


class Picky(BaseModel):
    iban: str = Field(pattern="^XX99$")


@component
def account() -> Picky:
    raise NotImplementedError


@flow
async def picky() -> None:
    await account()


def test_a_value_that_cannot_be_made_up_asks_for_a_fake():
    with pytest.raises(UsageError, match="/iban.*give account a fake"):
        Simulation(picky).run(5)
    Simulation(picky, fakes={account: lambda: Picky(iban="XX99")}).check(5)


@pytest.mark.parametrize(
    "options",
    [
        {"fakes": {charge: charge}},
        {"fakes": {charge: charge.function}},
        {"fakes": {refund: refund}},
        {"fakes": {charge: lambda amount: charge(amount)}},
        {"fakes": {"chrage": print}},
        {"fakes": {charge: "receipt"}},
        {"fakes": {price: lambda item: "five"}},
        {"fakes": [price]},
        {"invariants": print},
        {"messages": {"aproved": True}},
        {"messages": {"approved": "yes"}},
        {"input": {"item": 5}},
        {"input": ["tea"]},
        {"input": lambda: 1 / 0},
        {"without": ["meteor"]},
        {"workers": 0},
        {"fake": {}},
    ],
)
def test_mistakes_are_refused(options):
    with pytest.raises((UsageError, ContractError)):
        Simulation(order, **options).run(20)
    assert REAL_CALLS == []


def test_a_lost_claim_is_freed_though_the_commit_before_it_was_lost_too():
    faults = [
        Fault("lost_request", "reserve"),
        Fault("cancel", "book"),
        Fault("crash_before", "commit of the failure of reserve"),
        Fault("slow_commit", "commit of the failure of book"),
        Fault("unconfirmed_commit", "commit of the failure of book", 2),
        Fault("unconfirmed_commit", "commit of the claim", 3),
    ]
    target = f"{Path(__file__).with_name('tangled.py')}:concurrent"
    (outcome,) = Simulation(target).replay(499, faults)
    assert outcome.state == "cancelled"
