import asyncio
from concurrent.futures import ThreadPoolExecutor

import pytest

from perdure import AsyncClient, Engine, RunCancelled
from perdure.restarting import restart

INTERRUPTED = """
HOOKS = []

@component
async def interrupted():
    while HOOKS:
        HOOKS.pop()()
"""


async def test_a_worker_that_has_not_seen_the_restart_applies_no_more_effects(versions):
    app = versions('await interrupted()\nawait mail("a")', INTERRUPTED)

    async def restart_it():
        async with AsyncClient(versions.db) as client:
            await restart(await client.get("r"))

    def while_the_worker_is_busy():
        with ThreadPoolExecutor(1) as thread:
            thread.submit(asyncio.run, restart_it()).result()

    app.HOOKS.append(while_the_worker_is_busy)
    async with Engine(versions.db, [app.job]) as engine:
        with pytest.raises(RunCancelled):
            await (await engine.start(app.job(1), id="r")).result()
        await (await engine.get("r-restart")).result()
    assert versions.effects == ["mail a"]
