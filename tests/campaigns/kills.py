"""Four real workers share one file while they are killed, frozen, and left with a full disk.

    python tests/campaigns/kills.py --kills 1000 --freezes 50 --full-disks 10

It prints a report, and exits with 1 if an effect was lost or doubled or a Run did not end.
"""

import argparse
import asyncio
import contextlib
import json
import logging
import os
import random
import resource
import signal
import subprocess
import sys
import tempfile
import time
from collections import Counter
from datetime import UTC, datetime
from pathlib import Path

import harness
import orders

from perdure import AsyncClient, Conflict, Engine, RunFinished

DB, WORKERS, IN_FLIGHT = "orders.db", 4, 40
LEASE = 0.8
#: Long enough to lose the lease. A request that is frozen half sent still lands in time to settle.
FREEZE = 1.8
FULL_DISK, FULL_AT_BYTES = 1.5, 16384
FINISHED = ("completed", "failed", "cancelled")


def work(ready):
    def limit_files(size):
        resource.setrlimit(resource.RLIMIT_FSIZE, (size, hard))

    async def serve():
        async with Engine(DB, [orders.order], lease=LEASE):
            os.write(ready, b".")
            while os.getppid() == parent:
                await asyncio.sleep(1)

    parent, (soft, hard) = os.getppid(), resource.getrlimit(resource.RLIMIT_FSIZE)
    signal.signal(signal.SIGUSR1, lambda *_: limit_files(FULL_AT_BYTES))
    signal.signal(signal.SIGUSR2, lambda *_: limit_files(soft))
    logging.basicConfig(filename=f"logs/{os.getpid()}")
    logging.raiseExceptions = False
    asyncio.run(serve())


def start_worker():
    reading, writing = os.pipe()
    pid = harness.forked(work, writing)
    os.close(writing)
    with open(reading, "rb", buffering=0) as ready:
        assert ready.read(1), "a worker did not start"
    return pid


async def mend(run, status):
    """An operator, who looks an unknown effect up in the ledger once it can no longer arrive."""
    unknown = [step for step in await run.steps() if step.unknown and step.step == "mail"]
    if not unknown:
        assert "its worker died" in status.reason or status != await run.status(), status.reason
        await run.resume(precondition=status.token)
    elif (datetime.now(UTC) - status.updated_at).total_seconds() > orders.SETTLE:
        landed = orders.has_landed(run.id, unknown[0].key)
        await run.resolve(applied=landed, precondition=status.token)


async def keep_busy(client, patience):
    """Start, cancel and mend Runs until the faults are over and all have ended."""
    started, live, deadline, parent = 0, {}, None, os.getppid()
    while os.getppid() == parent:
        if deadline is None and Path("calm").exists():
            deadline = time.monotonic() + patience
        if deadline is not None and (not live or time.monotonic() > deadline):
            break
        while deadline is None and len(live) < IN_FLIGHT:
            started += 1
            live[started] = await client.start(orders.order(started), id=str(started))
        await asyncio.sleep(0.1)
        for number, run in list(live.items()):
            status = await run.status()
            with contextlib.suppress(Conflict, RunFinished):
                if status.state in FINISHED:
                    del live[number]
                elif status.state == "suspended":
                    await mend(run, status)
                elif number % 7 == 0:
                    await run.cancel()
    return started


async def audit(client, started):
    counts, found = Counter(runs=started), []
    for number in range(1, started + 1):
        run = await client.get(str(number))
        status, history = await run.status(), await run.history()
        if status.state not in FINISHED:
            found.append(f"{run.id}: stuck while {status.state}: {status.reason}")
            continue
        found += orders.violations(run.id, status.state, number)
        found += [f"{run.id}: {incident}" for incident in await run.incidents()]
        if (replay := await run.replay()).fidelity != "exact":
            found.append(f"{run.id}: {replay.reason}")
        counts[status.state] += 1
        counts["requests"] += len(orders.ledger(run.id).entries())
        counts["unknown"] += sum(entry.detail.get("outcome") == "unknown" for entry in history)
        counts.update(e.kind for e in history if e.kind in ("late_answer", "resolve", "resume"))
    verdict = client._store.read_now(lambda db: db.value("PRAGMA integrity_check"))
    return {**counts, "violations": found + [verdict] * (verdict != "ok")}


def operate(patience):
    async def session():
        async with AsyncClient(DB) as client:
            return await audit(client, await keep_busy(client, patience))

    Path("audit.json").write_text(json.dumps(asyncio.run(session())))


def freeze(pid):
    """A process of its own ends the freeze, since the parent may be waiting for the store."""
    os.kill(pid, signal.SIGSTOP)
    time.sleep(FREEZE)
    os.kill(pid, signal.SIGCONT)


def inflict(faults, workers, chance):
    """Kills go on while a worker is frozen, and spare it until it has had time to do harm."""
    freezer, spared, spared_until = None, None, 0.0
    for fault in faults:
        time.sleep(chance.uniform(0.05, 0.25))
        if freezer and fault != "kill":
            harness.exit_code(freezer)
            freezer = None
        victim = chance.choice(
            [pid for pid in workers if pid != spared or time.monotonic() > spared_until]
        )
        if fault == "kill":
            os.kill(victim, signal.SIGKILL)
            assert harness.exit_code(victim) == -signal.SIGKILL, "a worker ended by itself"
            workers.remove(victim)
            workers.append(start_worker())
        elif fault == "freeze":
            freezer = harness.forked(freeze, victim)
            spared, spared_until = victim, time.monotonic() + 2 * FREEZE
        else:
            for number, pause in ((signal.SIGUSR1, FULL_DISK), (signal.SIGUSR2, 0)):
                for pid in workers:
                    os.kill(pid, number)
                time.sleep(pause)
    if freezer:
        harness.exit_code(freezer)


def campaign(options):
    chance = random.Random(options.seed)
    faults = ["kill"] * options.kills + ["freeze"] * options.freezes
    faults += ["full disk"] * options.full_disks
    chance.shuffle(faults)
    for folder in ("ledgers", "logs"):
        os.mkdir(folder)
    began, workers = time.monotonic(), [start_worker() for _ in range(WORKERS)]
    operator = harness.forked(operate, options.patience)
    try:
        listing = subprocess.Popen(
            [sys.executable, "-m", "perdure", "runs", "list", "--db", DB], stdout=subprocess.DEVNULL
        )
        while not os.listdir("ledgers"):
            time.sleep(0.01)
        inflict(faults, workers, chance)
        Path("calm").touch()
        assert harness.exit_code(operator) == 0 and listing.wait() == 0
    finally:
        for pid in workers:
            os.kill(pid, signal.SIGKILL)
            harness.exit_code(pid)
    report = json.loads(Path("audit.json").read_text())
    logs = [line for log in Path("logs").iterdir() for line in log.read_text().splitlines()]
    report["violations"] += {line for line in logs if "locked" in line or "ERROR" in line}
    return {
        "faults": Counter(faults),
        "seconds": round(time.monotonic() - began),
        "leases_lost": sum("lost its lease" in line for line in logs),
        "full_disk_warnings": sum("disk is full" in line for line in logs),
        **report,
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    for name, default in {"kills": 10, "freezes": 1, "full-disks": 1, "seed": 0}.items():
        parser.add_argument(f"--{name}", type=int, default=default)
    parser.add_argument("--patience", type=float, default=90, help="Seconds for the last Runs.")
    parser.add_argument("--without", choices=harness.SAFEGUARDS)
    options = parser.parse_args()
    if options.without:
        harness.SAFEGUARDS[options.without]()
    harness.warm(orders.order)
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        report = campaign(options)
    harness.finish(report)


if __name__ == "__main__":
    main()
