"""Real workers and the command line, on one file."""

import signal
import subprocess
import sys
import textwrap

import pytest
from support.cli import eventually, perdure, perdure_json, spawn

from perdure import Client

APP = """
import os, signal, time
from pathlib import Path
from perdure import NoRetry, Retry, component, effect, flow

@effect(retry=Retry(3), idempotent=True)
def gated(name: str) -> str:
    with open(name, "a") as calls:
        calls.write("x")
    while not Path("open").exists():
        time.sleep(0.01)
    return name

@component(retry=Retry(3))
async def risky(lethal: bool) -> None:
    if lethal:
        os.kill(os.getpid(), signal.SIGKILL)

@effect(retry=NoRetry("it cannot be asked"))
async def book(seat: int) -> str:
    raise ConnectionError("no reply")

@book.undo
async def unbook(seat: int) -> None: ...

@flow
async def two_steps() -> str:
    await gated("first")
    return await gated("second")

@flow
async def hazard(lethal: bool) -> None:
    await risky(lethal)

@flow
async def seating(row: int) -> str:
    seat = row * 10
    return await book(seat)
"""
FREEZE_WITH_THE_LOCK = """
import apsw, os, signal
db = apsw.Connection("perdure.db")
db.set_busy_timeout(60000)
db.execute("BEGIN IMMEDIATE")
print(flush=True)
os.kill(os.getpid(), signal.SIGSTOP)
"""


@pytest.fixture
def app(tmp_path):
    (tmp_path / "app.py").write_text(textwrap.dedent(APP))
    return tmp_path


@pytest.fixture
def worker(app):
    started = []

    def start(*options):
        started.append(spawn("worker", "app.py", *options, cwd=app))
        return started[-1]

    yield start
    for process in started:
        process.kill()
        process.wait()


@pytest.fixture
def client(app):
    with Client(app / "perdure.db") as opened:
        yield opened


def under_way(app, client, worker, *options):
    process = worker(*options)
    eventually(lambda: workers_of(app))
    run = client.start("two_steps")
    eventually((app / "first").exists)
    return process, run


def workers_of(app):
    return len(list(app.glob("perdure.db-worker-*")))


def test_a_dead_workers_runs_are_taken_over_without_waiting_for_its_lease(app, client, worker):
    first, run = under_way(app, client, worker, "--lease", 3600)
    worker("--lease", 3600)
    eventually(lambda: workers_of(app) == 2)
    first.kill()
    eventually(lambda: (app / "first").read_text() == "xx")
    (app / "open").touch()
    assert run.result(timeout=60) == "second"


def test_sigterm_lets_the_effect_end_and_starts_no_other(app, client):
    process = subprocess.Popen(
        [sys.executable, "-m", "perdure", "worker", "app.py", "--drain", "60"],
        cwd=app,
        stderr=subprocess.PIPE,
        text=True,
    )
    with process:
        try:
            assert "serves" in process.stderr.readline()
            run = client.start("two_steps")
            eventually((app / "first").exists)
            process.terminate()
            assert "stopping" in process.stderr.readline()
            (app / "open").touch()
            assert process.wait(60) == 0
        finally:
            process.kill()
    assert not (app / "second").exists()
    assert [(step.step, step.unknown) for step in run.steps()] == [("gated", False)]


def test_sigterm_ends_a_worker_whose_store_a_frozen_process_has_locked(app, client, worker):
    process, run = under_way(app, client, worker, "--drain", 0.2)
    command = [sys.executable, "-c", FREEZE_WITH_THE_LOCK]
    with subprocess.Popen(command, cwd=app, stdout=subprocess.PIPE) as frozen:
        try:
            frozen.stdout.readline()
            (app / "open").touch()
            process.terminate()
            assert process.wait(45) == 0  # a write on its own would wait for a minute
        finally:
            frozen.kill()
    worker()
    assert run.result(timeout=60) == "second"


def test_a_step_that_kills_its_worker_suspends_its_own_run_alone(app, client):
    perdure("start", "app.py:hazard", "--input", '{"lethal": true}', "--id", "killer", cwd=app)
    neighbours = [client.start("hazard", {"lethal": False}) for _ in range(5)]
    deaths = 0
    while spawn("worker", "app.py", "--until-idle", cwd=app).wait() == -signal.SIGKILL:
        deaths += 1
        assert deaths <= 5
    assert "its worker died 5 times" in client.get("killer").status().reason
    assert [run.status().state for run in neighbours] == ["completed"] * 5


def test_an_operator_at_the_command_line(app, client):
    def runs(*args, **options):
        return perdure_json("runs", *args, cwd=app, env={"PERDURE_ACTOR": "ana"}, **options)

    perdure("start", "app.py:seating", "--input", '{"row": 1}', "--id", "a", cwd=app)
    assert "no worker is up" in perdure("runs", "show", "a", cwd=app).stdout
    for name in "bc":
        client.start("seating", {"row": 2}, id=name)
    perdure("worker", "app.py", "--until-idle", cwd=app)

    shown = perdure("runs", "show", "a", cwd=app).stdout
    for expected in ("return await book(seat)", "seat = 10", "book: unknown", "runs resolve a"):
        assert expected in shown
    token = client.get("a").status().token
    stale = runs("resolve", "a", "--not-applied", "--precondition", int(token) + 1, expect=2)
    assert stale["error"]["type"] == "StalePrecondition"
    runs("resolve", "a", "--applied", '"seat 10"', "--precondition", token, "--key", "k")

    misfits = runs("resolve", "--state", "suspended", "--applied", "17", expect=1)
    assert [each["accepted"] for each in misfits] == [False, False]
    accepted = runs("cancel", "--state", "suspended", "--flow", "seating", "--no-compensate")
    assert sorted(each["run_id"] for each in accepted) == ["b", "c"]
    assert runs("fork", "a", "--step", "book", "--id", "again")["run_id"] == "again"
    perdure("worker", "app.py", "--until-idle", cwd=app)

    assert client.get("a").result() == "seat 10"
    assert client.get("a").history()[-1].detail["actor"] == "ana"
    assert client.get("again").status().reason == "waiting for the release of book"
    assert runs("replay", "a")["fidelity"] == "exact"
