import pytest
from support import world

from perdure.testing import TestEngine


@pytest.fixture
def suspensions():
    return []


@pytest.fixture
async def engine(suspensions):
    """It knows the steps in `support.world`. Every Run that a test leaves must replay exactly."""
    world.reset()
    async with TestEngine(steps=world.STEPS, on_suspended=suspensions.append, actor="ana") as made:
        yield made
        await made.advance(0, wait_for_steps=False)
        for status in await made.list():
            replay = await (await made.get(status.id)).replay()
            assert (replay.fidelity, replay.reason) == ("exact", None)
