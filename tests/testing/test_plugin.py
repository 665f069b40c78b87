import os
import subprocess
import sys

import pytest

TEST = """
import asyncio, pytest
from perdure import component, flow

pytestmark = pytest.mark.perdure(resources="from the module")

@component
def greet() -> str:
    return "hello"

@flow
async def month() -> str:
    await asyncio.sleep(30 * 86400)
    return await greet()

@pytest.fixture
def anyio_backend():
    return "asyncio"

@pytest.mark.perdure(flows=[month])
{mark}
async def test_month(perdure_engine):
    perdure_engine.replace("greet", returns="bye")
    assert await perdure_engine.run(month()) == "bye"

def test_sync(perdure_engine):
    pass
"""
ASYNCIO, ANYIO = ["-p", "pytest_asyncio.plugin"], ["-p", "anyio.pytest_plugin"]


@pytest.mark.parametrize(
    ("mark", "options"),
    [
        ("@pytest.mark.asyncio", ASYNCIO),
        ("", [*ASYNCIO, "-o", "asyncio_mode=auto"]),
        ("@pytest.mark.anyio", ANYIO),
        ("@pytest.mark.anyio", ANYIO + ASYNCIO),
    ],
    ids=["strict", "auto", "anyio", "both"],
)
def test_the_fixture_works_under_each_async_plugin(tmp_path, mark, options):
    if "anyio" in mark:
        pytest.importorskip("anyio")
    (tmp_path / "test_month.py").write_text(TEST.format(mark=mark))
    done = subprocess.run(
        [sys.executable, "-m", "pytest", "--strict-markers", "-p", "perdure.testing.plugin"]
        + options,
        cwd=tmp_path,
        env=os.environ | {"PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"},
        capture_output=True,
        text=True,
    )
    assert "1 passed, 1 error" in done.stdout, done.stdout + done.stderr
    assert "perdure_engine is for async tests" in done.stdout


def test_the_plugin_loads_none_of_the_runtime():
    code = "import sys, perdure.testing.plugin; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert [name for name in loaded if name.startswith(("perdure_", "pydantic", "apsw"))] == []
