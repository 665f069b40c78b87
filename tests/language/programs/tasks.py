import asyncio

from perdure import component, flow


@component
async def echo(value):
    return value


@component
async def fail(message):
    raise ValueError(message)


async def work(name, delay, log):
    try:
        await asyncio.sleep(delay)
        return await echo(name)
    finally:
        log.append(await echo(f"{name} ends"))


@flow
async def gathering():
    log = []
    both = await asyncio.gather(work("a", 2, log), work("b", 1, log), echo(3))
    mixed = await asyncio.gather(fail("x"), echo(1), return_exceptions=True)
    return both, mixed, log


@flow
async def first_completed():
    log = []
    pending = {asyncio.create_task(work(n, n, log)) for n in (3, 1, 2)}
    done, pending = await asyncio.wait(pending, return_when=asyncio.FIRST_COMPLETED)
    ordered = [await each for each in asyncio.as_completed(pending)]
    return [task.result() for task in done], ordered, log


@flow
async def timeouts():
    log = []
    try:
        async with asyncio.timeout(5) as limit:
            await work("quick", 1, log)
            limit.reschedule(asyncio.get_running_loop().time() + 2)
            await work("slow", 3, log)
    except TimeoutError:
        log.append(limit.expired())
    task = asyncio.create_task(work("shielded", 4, log))
    try:
        await asyncio.wait_for(asyncio.shield(task), 1)
    except TimeoutError:
        log.append(await task)
    return log


@flow
async def task_groups():
    log = []
    try:
        async with asyncio.TaskGroup() as group:
            group.create_task(work("sibling", 9, log))
            group.create_task(fail("boom"))
            await asyncio.sleep(20)
    except* ValueError as errors:
        log.append(await echo(repr(errors.exceptions)))
    return log


@flow
async def locks_and_queues():
    log = []
    queue, lock, limit, ready = (
        asyncio.Queue(1),
        asyncio.Lock(),
        asyncio.Semaphore(2),
        asyncio.Event(),
    )

    async def produce(n):
        await ready.wait()
        async with limit:
            await queue.put(await echo(n))

    async def consume():
        while True:
            item = await queue.get()
            async with lock:
                log.append(await echo(-item))
            queue.task_done()

    consumers = [asyncio.create_task(consume()) for _ in range(2)]
    producing = asyncio.gather(*map(produce, range(5)))
    ready.set()
    await producing
    await queue.join()
    for consumer in consumers:
        consumer.cancel()
    return log
