import textwrap

import pytest
from support.modules import import_source

from perdure import migrate
from perdure.testing import TestEngine

STEPS = """
import asyncio
from dataclasses import dataclass
from perdure import *

LEDGER = []

@component
async def quote(n: int) -> int:
    return n * 10

@effect(retry=Retry(1))
async def act(what: str) -> str:
    LEDGER.append((what, context().key))
    return what

@act.undo
async def take_back(what: str) -> None:
    LEDGER.append((f"undo {what}", context().effect_key))

@effect(retry=Retry(1))
async def mail(what: str) -> None:
    LEDGER.append((f"mail {what}", context().key))

"""


class Versions:
    """Versions of one flow, `job(n)`, whose effects all go into one ledger."""

    def __init__(self, folder):
        self._folder, self.db, self.ledger = folder, folder / "runs.db", []

    def __call__(self, body, top="", signature="n: int"):
        flow = f"@flow\nasync def job({signature}):\n" + textwrap.indent(
            textwrap.dedent(body), "    "
        )
        module = import_source(self._folder, f"{STEPS}\n{textwrap.dedent(top)}\n{flow}")
        module.LEDGER = self.ledger
        return module

    @property
    def effects(self):
        return [what for what, _ in self.ledger]

    def engine(self, module):
        return TestEngine(self.db, flows=[module.job])

    async def park(self, module, *args, signals=(), id="r"):
        async with self.engine(module) as engine:
            run = await engine.start(module.job(*args or [1]), id=id)
            for each in signals:
                await run.signal(*each)
            return await engine.parked(run)

    async def migrate(self, module, **options):
        async with self.engine(module) as engine:
            return await migrate(engine, module.job, **options)

    async def finish(self, module, *signals):
        async with self.engine(module) as engine:
            run = await engine.get("r")
            for each in signals:
                await run.signal(*each)
            result = await run.result()
            assert (await run.replay()).fidelity == "exact"
            return result


@pytest.fixture
def versions(tmp_path):
    return Versions(tmp_path)
