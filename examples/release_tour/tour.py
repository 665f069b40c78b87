"""Releases of a shop under traffic, through the command line. It works in a scratch folder.

python examples/release_tour/tour.py
"""

import asyncio
import contextlib
import itertools
import os
import shlex
import shutil
import subprocess
import sys
import tempfile
from collections import Counter
from pathlib import Path

from perdure import AsyncClient

PERDURE = [sys.executable, "-m", "perdure"]
#: One stage and a wide tolerance, so that a few seconds of traffic are evidence enough.
CANARY = "rollout start shop.py:checkout --stages 50 --min-runs 20 --tolerance 20".split()
SHOP = Path("shop.py")


def say(text: str) -> None:
    print(f"\n# {text}", flush=True)


def edit(old: str, new: str) -> None:
    print(f"(shop.py: `{old}` becomes `{new}`)", flush=True)
    SHOP.write_text(SHOP.read_text().replace(old, new))


async def perdure(*args: str, expect: int = 0) -> None:
    print("$", shlex.join(["perdure", *args]), flush=True)
    process = await asyncio.create_subprocess_exec(*PERDURE, *args)
    if await process.wait() != expect:
        raise RuntimeError(f"the tour expected exit code {expect}")


async def start_worker(workers: contextlib.ExitStack) -> None:
    print("$ perdure worker shop.py &", flush=True)
    with open("worker.log", "w") as log:
        worker = subprocess.Popen([*PERDURE, "worker", "shop.py"], stdout=log, stderr=log)
    workers.enter_context(worker)
    workers.callback(worker.terminate)
    # It must have read shop.py before the next edit.
    while "serves" not in (said := Path("worker.log").read_text()) and worker.poll() is None:
        await asyncio.sleep(0.02)
    print(said.partition("\n")[0], flush=True)
    os.unlink("worker.log")


async def traffic(client: AsyncClient) -> None:
    for number in itertools.count():
        order = {"item": ("kettle", "toaster")[number % 2], "country": "DE"}
        await client.start("checkout", order, id=f"order-{number}")
        await asyncio.sleep(0.015)


async def tour(client: AsyncClient, workers: contextlib.ExitStack) -> None:
    say("Version 2 adds VAT to the charge, with a slip. The diff says that a person should look.")
    edit("await charge(price)", "await charge(price * 120)")
    await perdure("diff", "checkout", "shop.py:checkout", expect=1)
    say("A rehearsal on recorded Runs shows the slip, and charges nobody.")
    await perdure("rollout", "shadow", "shop.py:checkout", "--id", "first", expect=1)

    say("It is released all the same. The gates roll it back.")
    await perdure(*CANARY, "--approve")
    await perdure("rollout", "watch", "checkout", expect=1)

    say("The corrected version is promoted, with no human step.")
    edit("price * 120", "price * 120 // 100")
    await perdure(*CANARY, "--approve")
    await perdure("rollout", "watch", "checkout")

    say("A change inside a step leaves the Plan as it is, so the canary's arm is a worker build.")
    edit('"kettle": 30', '"kettle": 35')
    await perdure(*CANARY)
    await start_worker(workers)
    await perdure("rollout", "watch", "checkout")

    say("Three orders from Spain are charged, and then meet a KeyError. They are suspended.")
    order = {"item": "kettle", "country": "ES"}
    spanish = [await client.start("checkout", order, id=f"spain-{n}") for n in range(3)]
    await asyncio.gather(*(run.result() for run in spanish), return_exceptions=True)
    await perdure("runs", "list", "--state", "suspended")

    say("The fix is deployed, and they move to it. They go on from where they stood.")
    edit('"FR": 7}', '"FR": 7, "ES": 9}')
    await perdure("deploy", "shop.py:checkout")
    await perdure("migrate", "checkout", "--state", "suspended")
    charges = Counter(line.split()[0] for line in Path("ledger.txt").read_text().splitlines())
    for run in spanish:
        print(f"{run.id} completed with {await run.result()}, charged {charges[run.id]} time")
    print(f"orders charged twice: {sum(count > 1 for count in charges.values())}")


async def main() -> None:
    say("Version 1 is deployed, a worker starts, and orders begin to arrive.")
    await perdure("deploy", "shop.py:checkout")
    with contextlib.ExitStack() as workers:
        await start_worker(workers)
        async with AsyncClient() as client, asyncio.TaskGroup() as tasks:
            await client.run("checkout", {"item": "kettle", "country": "FR"}, id="first")
            orders = tasks.create_task(traffic(client))
            await tour(client, workers)
            orders.cancel()


if __name__ == "__main__":
    os.environ.pop("PERDURE_DB", None)
    with tempfile.TemporaryDirectory() as scratch, contextlib.chdir(scratch):
        shutil.copy(Path(__file__).with_name("shop.py"), scratch)
        asyncio.run(main())
