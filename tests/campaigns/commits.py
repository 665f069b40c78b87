"""Each example with effects meets a fault at each of its commits, one fault at a time.

    python tests/campaigns/commits.py [SCENARIO...]

A crash is a real SIGKILL, just before or just after the commit, and a new process goes on. A commit
that fails, or whose reply is lost, must be ridden out by the same worker. Either way, the ledger
and the Run's end must be those of a run without faults.
"""

import argparse
import asyncio
import contextlib
import functools
import inspect
import io
import itertools
import json
import logging
import os
import signal
import sys
import tempfile
from collections import Counter
from pathlib import Path
from typing import Any, NamedTuple

import harness

from perdure import Effect, RunError, RunSuspended, StoreError, context
from perdure.testing import TestEngine
from perdure_runtime.store.sqlite import Database
from perdure_runtime.worker import commits, worker

EXAMPLES = Path(__file__).parents[2] / "examples"
sys.path += [str(EXAMPLES), str(EXAMPLES / "checkout")]
bank, shop, trip, fleet, batcher, cluster = map(
    __import__, ("bank", "shop", "trip", "fleet", "batcher", "cluster")
)
FAULTS = ("crash before", "crash after", "failed", "reply lost")
LEDGER = harness.Ledger("effects.jsonl")


class Scenario(NamedTuple):
    invocation: Any
    #: The calls that a client makes on the Run, each with its arguments.
    calls: tuple = ()


_LARGE = shop.checkout(shop.Order(id="1", item="espresso-machine"))
SCENARIOS = {
    "checkout": Scenario(_LARGE, [("signal", "approved", True)]),
    "checkout-refused": Scenario(_LARGE, [("signal", "approved", False)]),
    "checkout-timeout": Scenario(_LARGE),
    "trip": Scenario(trip.book_trip(trip.Trip("t-1", "Lisbon", 3))),
    "fleet": Scenario(fleet.deploy_fleet(["a", "broken"], "2.0")),
    "batcher": Scenario(batcher.batcher(), [("signal", "item", item) for item in ("a", "b", None)]),
    "cluster": Scenario(
        cluster.manage_cluster(3),
        [
            ("request", "assign", {"job": "j", "nodes": 2}),
            ("request", "release", "j"),
            ("signal", "shut_down", None),
        ],
    ),
}


def recording(function, name, repeats_are_dropped):
    def record(result):
        LEDGER.add(name=name, key=context().key, once=not repeats_are_dropped, result=str(result))
        return result

    async def later(*args, **kwargs):
        return record(await function(*args, **kwargs))

    def now(*args, **kwargs):
        return record(function(*args, **kwargs))

    return functools.wraps(function)(later if inspect.iscoroutinefunction(function) else now)


def record_effects():
    for module in (shop, trip, fleet, batcher, cluster):
        for step in [each for each in vars(module).values() if isinstance(each, Effect)]:
            step.function = recording(step.function, step.name, step.safety.idempotent)
            step.undoer = step.undoer and recording(step.undoer, f"undo {step.name}", True)


def plant(fault, at):
    numbers, write = itertools.count(1), Database.write

    def faulty(db, action, patient=True):
        def counted(db):
            nonlocal strikes
            result = action(db)
            if strikes := next(numbers) == at:
                Path("struck").touch()
                if fault == "crash before":
                    os.kill(os.getpid(), signal.SIGKILL)
                if fault == "failed":
                    raise StoreError("the commit failed")
            return result

        strikes = False
        result = write(db, counted, patient)
        if strikes and fault == "crash after":
            os.kill(os.getpid(), signal.SIGKILL)
        if strikes:
            raise StoreError("the commit's reply was lost")
        return result

    Database.write = faulty


async def again_on_error(call, *args, **options):
    try:
        return await call(*args, **options)
    except StoreError:
        return await call(*args, **options)


async def end_of(run):
    """An operator looks an effect up in the ledger, if Perdure has no way to ask."""
    while True:
        try:
            result = await run.result()
            return "completed", repr(result)
        except RunSuspended:
            (step,) = await run.steps()
            found = [entry for entry in LEDGER.entries() if entry["key"] == step.key]
            await run.resolve(applied=bool(found), result=found[0]["result"] if found else None)
        except RunError as error:
            return error.outcome, error.reason


def play(scenario, fault=None, at=0):
    async def session():
        flow, agency = scenario.invocation.flow, trip.Agency(sold_out=("car",))
        async with TestEngine("runs.db", [flow], resources=agency, patience=30) as engine:
            plant(fault, at)
            run = await again_on_error(engine.start, scenario.invocation, id="run")
            for key, (method, *args) in enumerate(scenario.calls):
                await engine.advance(0)
                await again_on_error(getattr(run, method), *args, key=str(key))
            end = await end_of(run)
            return [*end, (await run.replay()).fidelity, await run.incidents()]

    with contextlib.redirect_stdout(io.StringIO()):
        Path("end.json").write_text(json.dumps(asyncio.run(session())))


def trial(scenario, fault=None, at=0):
    """Whether the fault struck, and all that an outsider can see afterwards."""
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        if harness.exit_code(harness.forked(play, scenario, fault, at)) == -signal.SIGKILL:
            harness.exit_code(harness.forked(play, scenario))
        entries = LEDGER.entries()
        acts = {(n if e["once"] else e["key"]): e["name"] for n, e in enumerate(entries)}
        end = Path("end.json")
        return Path("struck").exists(), {
            "end": json.loads(end.read_text()) if end.exists() else "stuck",
            "effects": Counter(acts.values()),
            "bank": [entry["kind"] for entry in bank.entries()],
        }


def sweep(name):
    _, expected = trial(SCENARIOS[name])
    assert expected["effects"] and expected["end"][2:] == ["exact", []], expected
    for fault in FAULTS:
        for at in itertools.count(1):
            struck, seen = trial(SCENARIOS[name], fault, at)
            if not struck:
                break
            yield None if seen == expected else f"{name}, {fault} at commit {at}: {seen}"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("scenarios", nargs="*", default=list(SCENARIOS))
    parser.add_argument("--without", choices=harness.SAFEGUARDS)
    options = parser.parse_args()
    if options.without:
        harness.SAFEGUARDS[options.without]()
    for name in options.scenarios:
        harness.warm(SCENARIOS[name].invocation.flow)
    record_effects()
    logging.disable(logging.WARNING)
    os.environ.pop("BANK_LEDGER", None)
    commits.RETRY_WRITE = worker.RETRY_WRITE = 0.001  # real time, which the test clock cannot skip
    outcomes = {name: list(sweep(name)) for name in options.scenarios}
    harness.finish(
        {
            "faults": {name: len(found) for name, found in outcomes.items()},
            "violations": [each for found in outcomes.values() for each in found if each],
        }
    )


if __name__ == "__main__":
    main()
