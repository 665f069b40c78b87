"""One Run's trouble, or the host's, leaves no other Run stuck."""

import asyncio
import logging
import os
import signal
import threading

import pytest
from support.runs import in_state

from perdure import Client, Engine, PerdureError, UsageError, component, context, flow, wait


@component
async def echo(n: int) -> int:
    return n


async def test_a_log_filter_that_raises_stops_no_run(db, caplog):
    @flow
    async def chatty(n: int) -> int:
        logging.getLogger("picky").warning("working")
        return await echo(n)

    def wants_a_request(record):
        raise LookupError("request_id")

    logging.getLogger("picky").addFilter(wants_a_request)
    try:
        async with Engine(db, drain=0) as engine:
            runs = await asyncio.gather(*(engine.start(chatty(n)) for n in range(3)))
            assert [await run.result(timeout=10) for run in runs] == [0, 1, 2]
    finally:
        logging.getLogger("picky").removeFilter(wants_a_request)
    assert "request_id" in caplog.text


async def test_an_engine_that_is_cancelled_while_it_drains_hands_its_runs_back(db):
    @component
    async def slow() -> str:
        began, answer = context().resources
        began.set()
        return await answer

    @flow
    async def job() -> str:
        return await slow()

    began, answer = asyncio.Event(), asyncio.get_running_loop().create_future()
    first = await Engine(db, resources=(began, asyncio.shield(answer))).__aenter__()
    await first.start(job(), id="job")
    await began.wait()
    closing = asyncio.create_task(first.close())
    await asyncio.sleep(0)
    closing.cancel()
    await asyncio.wait([closing])
    async with Engine(db, [job], resources=(began, asyncio.sleep(0, "again"))) as second:
        assert await (await second.get("job")).result(timeout=10) == "again"


async def test_a_thread_that_one_run_gives_back_reaches_the_next_run(db):
    @component
    def on_a_thread() -> str:
        return "done"

    @component
    def occupy() -> None:
        context().resources.wait()

    @component
    async def break_down() -> None:
        await broken.wait()
        raise OSError

    @flow
    async def hog() -> None:
        await occupy()

    @flow
    async def doomed() -> None:
        await asyncio.gather(on_a_thread(), break_down())

    @flow
    async def next_in_line() -> str:
        return await on_a_thread()

    freed, broken = threading.Event(), asyncio.Event()
    async with Engine(db, threads=1, resources=freed, drain=0) as engine:
        runs = [await engine.start(each()) for each in (hog, doomed, next_in_line)]
        await engine.run(echoing(0))
        # `doomed` is given the thread, and is suspended, within one commit.
        gate = engine._worker.thread_gate
        engine._store.writer._scheduled = True
        freed.set()
        broken.set()
        while len(gate._waiting) > 1 or engine._worker.attempts:
            await asyncio.sleep(0.001)
        engine._store.writer._flush()
        await in_state(runs[1], "suspended")
        assert await runs[2].result(timeout=10) == "done"


@flow
async def echoing(n: int) -> int:
    return await echo(n)


@flow
async def idle() -> None:
    await wait.signal("never", within=None)


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_a_client_says_that_it_cannot_cross_a_fork(db):
    with Client(db) as client:
        if not (child := os.fork()):
            signal.signal(signal.SIGALRM, signal.SIG_DFL)
            signal.alarm(10)
            try:
                client.list()
            except UsageError as error:
                client.close()
                os._exit(0 if "fork" in str(error) else 1)
            finally:
                os._exit(2)
        assert os.waitpid(child, 0)[1] == 0
        assert client.list() == []


@pytest.mark.parametrize("timeout", [None, 600])
def test_closing_a_client_frees_the_threads_that_wait_on_it(db, timeout):
    errors = []

    def await_result():
        try:
            run.result(timeout=timeout)
        except PerdureError as error:
            errors.append(str(error))

    with Client(db) as client:
        run = client.start(idle())
        waiting = threading.Thread(target=await_result, daemon=True)
        waiting.start()
        while not client._client._store._waiting:
            run.status()
    waiting.join(10)
    assert len(errors) == 1 and "closed" in errors[0]
