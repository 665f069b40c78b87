import signal
import subprocess
import sys

import pytest
from support.cli import perdure, perdure_json

APP = """
import asyncio, contextlib, pathlib
from perdure import component, context, flow

def plain(): return "pool"
async def awaited(): return "pool"
def broken(): raise OSError("no database")

@contextlib.asynccontextmanager
async def managed():
    yield "pool"
    pathlib.Path("closed").touch()

@component
def look() -> str: return context().resources

@flow
async def main() -> str: return await look()

@flow
async def nap(): await asyncio.sleep(3600)
"""


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "app.py").write_text(APP)
    return tmp_path


@pytest.mark.parametrize("maker", ["plain", "awaited"])
def test_run_gives_steps_their_resources(folder, maker):
    ran = perdure_json("run", "app.py:main", "--resources", f"app.py:{maker}", cwd=folder)
    assert ran["result"] == "pool"


def test_a_worker_opens_and_closes_its_resources(folder):
    perdure("start", "app.py:main", "--id", "r", cwd=folder)
    perdure("worker", "app.py", "--until-idle", "--resources", "app:managed", cwd=folder)
    assert perdure_json("runs", "show", "r", cwd=folder)["result"] == "pool"
    assert (folder / "closed").exists()


@pytest.mark.parametrize(("maker", "said"), [("app.py:broken", "no database"), ("app.py", "none")])
def test_resources_that_cannot_be_made_start_nothing(folder, maker, said):
    assert said in perdure("run", "app.py:main", "--resources", maker, cwd=folder, expect=2).stderr
    assert not (folder / "perdure.db").exists()


def test_run_says_so_when_it_sleeps_for_long(folder):
    command = [sys.executable, "-m", "perdure", "run", "app.py:nap", "--id", "r"]
    with subprocess.Popen(command, cwd=folder, stderr=subprocess.PIPE, text=True) as process:
        try:
            assert process.stderr.readline().startswith("r is waiting for a timer until")
        finally:
            process.send_signal(signal.SIGTERM)
            process.communicate()


def test_the_version_is_printed(folder):
    assert perdure("--version", cwd=folder).stdout.startswith("perdure 0.")
