"""What a newcomer writes first either works or says how to write it."""

import logging
import os
from pathlib import Path
from typing import Literal
from unittest import mock

import pytest
from pydantic import BaseModel

from perdure import (
    ContractError,
    Engine,
    Retry,
    RunSuspended,
    UsageError,
    component,
    context,
    effect,
    flow,
    start,
    wait,
)
from perdure.testing import TestEngine, step_context

INBOX = Path("inbox")


def make_logger(name):
    made = logging.getLogger(name)
    made.addHandler(logging.NullHandler())
    return made


log = make_logger(__name__)
audit = make_logger("audit")


class Job(BaseModel):
    source: Path
    folder: Path = INBOX


class Stop(BaseModel):
    kind: Literal["stop"]


class Resize(BaseModel):
    kind: Literal["resize"]
    size: int


@component
def archive(job: Job) -> Path:
    assert isinstance(job.source, Path)
    return job.folder / job.source.name


@component
def extract(schema: type[BaseModel]) -> BaseModel:
    return schema(kind="stop")


@effect(retry=Retry(2))
async def charge(cents: int) -> None:
    context().resources[context().key] = cents


@charge.undo
async def refund(cents: int) -> None:
    del context().resources[context().effect_key]


@flow
async def importing(name: str):
    job = Job(source=os.path.join("new", name))
    moved = await archive(job)
    return moved.with_suffix(".done"), isinstance(moved, Path), job.model_dump_json()


@flow
async def peeking(path: Path):
    return path.exists()


@flow
async def extracting() -> BaseModel:
    return await extract(Stop)


@flow
async def talking():
    if log.isEnabledFor(logging.WARNING):
        log.warning("one")
    audit.getChild("money").warning("two")


@flow
async def listening():
    await wait.signal("change", Stop | Resize, within=None)


@flow
async def hasty():
    return await (await start(listening())).result()


@flow
async def paying():
    await charge(5)


@pytest.fixture
async def engine():
    async with TestEngine(resources={}) as made:
        yield made


async def test_a_flow_builds_paths_but_does_not_touch_the_disk(engine):
    dumped = '{"source":"new/a.csv","folder":"inbox"}'
    assert await engine.run(importing("a.csv")) == (Path("inbox/a.done"), True, dumped)
    with pytest.raises(RunSuspended, match="Path.exists uses the disk"):
        await engine.run(peeking(INBOX))


async def test_base_model_stands_for_any_model(engine):
    assert await engine.run(extracting()) == Stop(kind="stop")


async def test_a_logger_may_come_from_a_helper(engine, caplog):
    await engine.run(talking())
    assert [(r.name, r.message) for r in caplog.records] == [
        (__name__, "one"),
        ("audit.money", "two"),
    ]


async def test_a_union_is_judged_by_the_option_that_its_tag_names(engine):
    run = await engine.start(listening())
    with pytest.raises(ContractError, match="/size: this field is required"):
        await run.signal("change", {"kind": "resize"})
    with pytest.raises(ContractError, match="/size: expected int"):
        await run.signal("change", {"kind": "resize", "size": "big"})
    with pytest.raises(ContractError, match='/kind: expected one of "resize", "stop"'):
        await run.signal("change", {"kind": "grow", "size": 1})


async def test_a_childs_result_is_had_by_awaiting_it(engine):
    with pytest.raises(RunSuspended, match="use `await child`"):
        await engine.run(hasty())


async def test_a_patched_step_does_not_act_behind_the_mock(engine):
    await engine.run(paying())
    with mock.patch(f"{__name__}.charge"), pytest.raises(RunSuspended, match="engine.replace"):
        await engine.run(paying())
    assert list(engine._resources.values()) == [5]


async def test_an_effect_and_its_undo_can_be_called_with_a_made_up_context():
    bank = {}
    with step_context(resources=bank, key="k"):
        await charge(5)
    assert bank == {"k": 5}
    with step_context(resources=bank, effect_key="k"):
        await refund(5)
    assert bank == {}


async def test_a_timeout_names_the_run_and_runs_are_listed_by_flow(db):
    async with Engine(db) as engine:
        run = await engine.start(listening(), id="r")
        with pytest.raises(TimeoutError, match="'r' gave no result"):
            await run.result(timeout=0.01)
        with pytest.raises(TimeoutError, match="'r' gave no value 'x'"):
            await run.value("x", timeout=0.01)
        assert [status.run_id for status in await engine.list(flow=listening)] == ["r"]


def test_slips_in_declaring_and_opening_name_the_fix(db):
    with pytest.raises(UsageError, match="Steps.fetch is a method"):

        class Steps:
            @component
            def fetch(self): ...

    with pytest.raises(AttributeError, match="declare it with @effect"):
        archive.undo(print)
    with pytest.raises(UsageError, match="first argument is the store"):
        Engine([paying])
    with pytest.raises(UsageError, match="not <component archive>"):
        Engine(db, flows=[archive])
    with pytest.raises(UsageError, match="async with Engine"), Engine(db):
        pass
