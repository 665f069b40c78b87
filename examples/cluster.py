"""A cluster manager. Requests are handled at the same time, and share its state under a lock."""

import asyncio
from dataclasses import dataclass

from perdure import Request, Retry, effect, flow, wait


@dataclass
class Assignment:
    job: str
    nodes: int


@effect(retry=Retry(3), idempotent=True)
async def label_nodes(nodes: list[str], job: str | None) -> None:
    await asyncio.sleep(0)


class Cluster:
    def __init__(self, size: int) -> None:
        self.jobs: dict[str, str | None] = {f"node-{n}": None for n in range(size)}
        self.lock = asyncio.Lock()
        self.in_progress = 0

    def nodes_of(self, job: str | None) -> list[str]:
        return [node for node, holder in self.jobs.items() if holder == job]

    async def assign(self, request: Request[Assignment]) -> None:
        job, wanted = request.value.job, request.value.nodes
        async with self.lock:  # or two requests could pick the same free nodes
            chosen = self.nodes_of(None)[:wanted]
            if len(chosen) < wanted:
                chosen = []
            else:
                await label_nodes(chosen, job)
                self.jobs.update(dict.fromkeys(chosen, job))
        request.reply(chosen)
        self.in_progress -= 1

    async def release(self, request: Request[str]) -> None:
        async with self.lock:
            freed = self.nodes_of(request.value)
            await label_nodes(freed, None)
            self.jobs.update(dict.fromkeys(freed))
        request.reply(len(freed))
        self.in_progress -= 1


@flow
async def manage_cluster(size: int) -> dict[str, str | None]:
    cluster = Cluster(size)

    async def serve(next_request, handle):
        while True:
            request = await next_request()
            cluster.in_progress += 1
            asyncio.create_task(handle(request))

    asyncio.create_task(
        serve(lambda: wait.request("assign", Assignment, within=None), cluster.assign)
    )
    asyncio.create_task(serve(lambda: wait.request("release", str, within=None), cluster.release))
    await wait.signal("shut_down", within=None)
    await wait.until(lambda: cluster.in_progress == 0, within=None)
    return cluster.jobs
