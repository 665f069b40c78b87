"""`--resources`: what a command's steps get as `context().resources`."""

from __future__ import annotations

import contextlib
import inspect
from collections.abc import AsyncIterator
from typing import TYPE_CHECKING, Annotated, Any

import typer

from perdure_core.errors import UsageError, describe

if TYPE_CHECKING:
    from perdure.engine import Engine

Resources = Annotated[
    str | None,
    typer.Option(
        metavar="FILE.py:FUNCTION",
        help="Makes `context().resources`. It may be async, or give a context manager.",
    ),
]


@contextlib.asynccontextmanager
async def given_to(engine: Engine, maker: str | None) -> AsyncIterator[None]:
    async with contextlib.AsyncExitStack() as stack:
        if maker is not None:
            engine._resources = await _made(maker, stack)
        yield


async def _made(maker: str, stack: contextlib.AsyncExitStack) -> Any:
    from perdure.targets import load_module

    module, _, name = maker.rpartition(":")
    function = getattr(load_module(module), name, None) if module else None
    if not callable(function):
        raise UsageError(f"--resources takes a function, as in app.py:connect; {maker} is none")
    try:
        made = function()
        if isinstance(made, contextlib.AbstractAsyncContextManager):
            return await stack.enter_async_context(made)
        if isinstance(made, contextlib.AbstractContextManager):
            return stack.enter_context(made)
        return await made if inspect.isawaitable(made) else made
    except Exception as error:
        raise UsageError(f"--resources {maker} raised {describe(error)}") from None
