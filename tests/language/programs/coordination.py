"""Tasks that share locks, queues and futures, as services use them."""

import asyncio

from perdure import component, flow


@component
async def echo(value):
    return value


@flow
async def bounded_fan_out():
    limit, running, peaks = asyncio.Semaphore(2), 0, []

    async def fetch(number):
        nonlocal running
        async with limit:
            running += 1
            peaks.append(running)
            await asyncio.sleep(5 - number)
            running -= 1
            return await echo(number)

    return await asyncio.gather(*map(fetch, range(5))), peaks


@flow
async def workers_on_a_queue():
    queue, done = asyncio.Queue(maxsize=2), []

    async def worker(name):
        while (job := await queue.get()) is not None:
            done.append((name, await echo(job)))

    async with asyncio.TaskGroup() as group:
        for name in "ab":
            group.create_task(worker(name))
        for job in [1, 2, 3, 4, 5, None, None]:
            await queue.put(job)
    return done


@flow
async def a_condition():
    changed, stock, served = asyncio.Condition(), [], []

    async def customer(wanted):
        async with changed:
            await changed.wait_for(lambda: len(stock) >= wanted)
            served.append([stock.pop() for _ in range(wanted)])

    customers = asyncio.gather(customer(2), customer(1))
    for item in "abc":
        async with changed:
            stock.append(await echo(item))
            changed.notify_all()
        await asyncio.sleep(1)
    await customers
    return served


@flow
async def a_future_and_a_callback():
    answer, notes = asyncio.get_running_loop().create_future(), []
    task = asyncio.create_task(echo(4), name="asking")
    task.add_done_callback(lambda done: answer.set_result(done.result() + 1))
    answer.add_done_callback(lambda done: notes.append(task.get_name()))
    return await answer, notes


@flow
async def a_deadline_that_moves():
    loop, turns = asyncio.get_running_loop(), []
    start = loop.time()
    try:
        async with asyncio.timeout(3) as deadline:
            for pause in (2, 2, 9):
                await asyncio.sleep(pause)
                turns.append(await echo(pause))
                deadline.reschedule(loop.time() + 3)
    except TimeoutError:
        return turns, deadline.expired(), loop.time() - start


@flow
async def a_timeout_that_has_already_passed():
    try:
        await asyncio.wait_for(echo("never"), 0)
    except TimeoutError:
        return await echo("late")
