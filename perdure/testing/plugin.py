"""The pytest plugin. It works under pytest-asyncio, in either mode, and under anyio."""

from __future__ import annotations

import sys
from collections.abc import AsyncIterator
from types import ModuleType
from typing import TYPE_CHECKING, Any

import pytest

if TYPE_CHECKING:
    from perdure.testing.engine import TestEngine


def pytest_configure(config: pytest.Config) -> None:
    config.addinivalue_line(
        "markers", "perdure(**options): the arguments of the TestEngine in `perdure_engine`"
    )
    # Importing it before pytest does would make pytest warn.
    if pytest_asyncio := sys.modules.get("pytest_asyncio"):
        fixtures = ModuleType("perdure_asyncio_fixtures")
        vars(fixtures)["_perdure_under_asyncio"] = pytest_asyncio.fixture(
            _engine, name="_perdure_under_asyncio"
        )
        config.pluginmanager.register(fixtures)


async def _engine(request: pytest.FixtureRequest) -> AsyncIterator[TestEngine]:
    from perdure.testing.engine import TestEngine

    options: dict[str, Any] = {}
    for marker in reversed(list(request.node.iter_markers("perdure"))):
        options |= marker.kwargs
    async with TestEngine(**options) as engine:
        yield engine


@pytest.fixture
async def _perdure_under_anyio(request: pytest.FixtureRequest) -> AsyncIterator[TestEngine]:
    async for engine in _engine(request):
        yield engine


@pytest.fixture
def perdure_engine(request: pytest.FixtureRequest) -> TestEngine:
    """An open `TestEngine`. Give it arguments with `@pytest.mark.perdure(flows=[...])`."""
    # Each async plugin runs only its own fixtures, and the engine must be on the test's loop.
    if request.node.get_closest_marker("asyncio"):
        runner = "asyncio"
    elif "anyio_backend" in request.fixturenames:
        runner = "anyio"
    else:
        pytest.fail(
            "perdure_engine is for async tests: mark this one with @pytest.mark.asyncio"
            " (pytest-asyncio) or @pytest.mark.anyio",
            pytrace=False,
        )
    engine: TestEngine = request.getfixturevalue(f"_perdure_under_{runner}")
    return engine
