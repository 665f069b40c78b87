"""Where Pythons differ, a Plan follows 3.13. On 3.11, these stand in for what changed most."""

import asyncio
import contextlib
import sys
from unittest import mock

_wait_for, _gather = asyncio.wait_for, asyncio.gather


async def wait_for(awaitable, timeout):
    """In 3.11 it made a task, and so took more turns of the loop."""
    if timeout is None or timeout > 0:
        async with asyncio.timeout(timeout):
            return await awaitable
    return await _wait_for(awaitable, timeout)


def gather(*awaitables, return_exceptions=False):
    """In 3.11 it took a turn of the loop even if everything was done."""
    if return_exceptions and all(
        asyncio.isfuture(each) and each.done() and not each.cancelled() for each in awaitables
    ):
        done = asyncio.Future()
        done.set_result([each.exception() or each.result() for each in awaitables])
        return done
    return _gather(*awaitables, return_exceptions=return_exceptions)


class suppress(contextlib.suppress):
    """In 3.11 it did not look inside groups."""

    def __exit__(self, kind, error, traceback):
        if isinstance(error, BaseExceptionGroup) and not isinstance(error, self._exceptions):
            if rest := error.split(self._exceptions)[1]:
                raise rest
            return True
        return super().__exit__(kind, error, traceback)


@contextlib.contextmanager
def as_in_newer_pythons():
    with contextlib.ExitStack() as patches:
        if sys.version_info < (3, 12):
            patches.enter_context(mock.patch.multiple(asyncio, wait_for=wait_for, gather=gather))
            patches.enter_context(mock.patch.object(contextlib, "suppress", suppress))
        yield
