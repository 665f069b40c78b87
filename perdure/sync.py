"""The client for code that is not async. It drives an `AsyncClient` on a thread of its own."""

from __future__ import annotations

import asyncio
import builtins
import functools
import threading
import weakref
from collections.abc import Callable, Coroutine, Iterable, Iterator, Mapping
from typing import (
    TYPE_CHECKING,
    Any,
    Concatenate,
    Generic,
    ParamSpec,
    Self,
    TypeVar,
    Unpack,
    overload,
)

from perdure.client import AsyncClient, Location, StartOptions, Target
from perdure.records import Output, State, Status
from perdure.run import Run
from perdure_core.errors import UsageError
from perdure_core.flows import Flow, Invocation
from perdure_core.ir.plan import Plan
from perdure_core.policies import Duration

P = ParamSpec("P")
if TYPE_CHECKING:
    from perdure_runtime.evolution.relinking import Published

R = TypeVar("R")
T = TypeVar("T")


class Client:
    """The same calls as `AsyncClient`. One client can be shared between threads."""

    def __init__(
        self, db: Location | None = None, *, actor: str | None = None, create: bool = True
    ) -> None:
        self._client = AsyncClient(db, actor=actor, create=create)
        self._loop = asyncio.new_event_loop()
        self._thread = thread = threading.Thread(
            target=self._loop.run_forever, name="perdure-client", daemon=True
        )
        thread.start()
        self._closer = weakref.finalize(self, _shut_down, self._client, self._loop, thread)
        self._closer.atexit = False

    def __enter__(self) -> Self:
        self._wait(self._client.__aenter__())
        return self

    def __exit__(self, *details: object) -> None:
        self.close()

    def close(self) -> None:
        self._closer()

    def _wait(self, call: Coroutine[Any, Any, T]) -> T:
        if not self._closer.alive:
            call.close()
            raise UsageError("this client is closed; use its Runs inside its `with` block")
        if not self._thread.is_alive():
            call.close()
            raise UsageError(
                "a Client does not survive a fork; make it in the process that uses it"
            )
        future = asyncio.run_coroutine_threadsafe(call, self._loop)
        try:
            return future.result()
        finally:
            future.cancel()

    @overload
    def start(self, flow: Invocation[R], /, **options: Unpack[StartOptions]) -> SyncRun[R]: ...
    @overload
    def start(
        self,
        flow: Target,
        /,
        input: Mapping[str, Any] | None = ...,
        **options: Unpack[StartOptions],
    ) -> SyncRun[Any]: ...
    def start(self, flow: Any, /, input: Any = None, **options: Any) -> SyncRun[Any]:
        return SyncRun(self, self._wait(self._client.start(flow, input, **options)))

    @overload
    def run(self, flow: Invocation[R], /, **options: Unpack[StartOptions]) -> R: ...
    @overload
    def run(
        self,
        flow: Target,
        /,
        input: Mapping[str, Any] | None = ...,
        **options: Unpack[StartOptions],
    ) -> Any: ...
    def run(self, flow: Any, /, input: Any = None, **options: Any) -> Any:
        return self._wait(self._client.run(flow, input, **options))

    def get(self, id: str) -> SyncRun[Any]:
        return SyncRun(self, self._wait(self._client.get(id)))

    def list(
        self,
        *,
        state: State | None = None,
        flow: str | Flow[..., Any] | None = None,
        limit: int | None = None,
    ) -> builtins.list[Status]:
        return self._wait(self._client.list(state=state, flow=flow, limit=limit))

    def publish(self, flow: Flow[..., Any] | Plan, *, name: str | None = None) -> Published:
        return self._wait(self._client.publish(flow, name=name))


def _shut_down(
    client: AsyncClient, loop: asyncio.AbstractEventLoop, thread: threading.Thread
) -> None:
    async def close() -> None:
        await client.close()
        # Calls that were waiting now fail, and their threads must hear of it.
        while waiting := asyncio.all_tasks() - {asyncio.current_task()}:
            await asyncio.wait(waiting)

    if not thread.is_alive():  # a forked child, which must leave its parent's store alone
        return
    closing = asyncio.run_coroutine_threadsafe(close(), loop)
    closing.add_done_callback(lambda _: loop.call_soon_threadsafe(loop.stop))
    if threading.current_thread() is not thread:
        thread.join()
        loop.close()


def _blocking(
    method: Callable[Concatenate[Run[Any], P], Coroutine[Any, Any, T]],
) -> Callable[Concatenate[SyncRun[Any], P], T]:
    def call(self: SyncRun[Any], /, *args: P.args, **kwargs: P.kwargs) -> T:
        return self._client._wait(method(self._run, *args, **kwargs))

    functools.update_wrapper(call, method)
    return call


class SyncRun(Generic[R]):
    """The same calls as `Run`."""

    def __init__(self, client: Client, run: Run[R]) -> None:
        self.id = run.id
        self._client = client
        self._run = run

    def __repr__(self) -> str:
        return repr(self._run)

    def result(self, *, timeout: Duration | None = None) -> R:
        return self._client._wait(self._run.result(timeout=timeout))

    def stream(self, *, after: int = 0) -> Iterator[Output]:
        outputs = self._run.stream(after=after)

        async def following() -> Output | None:
            return await anext(outputs, None)

        while output := self._client._wait(following()):
            yield output

    def fork(
        self, step: str | int, *, id: str | None = None, allow: Iterable[str] = ()
    ) -> SyncRun[R]:
        return SyncRun(self._client, self._client._wait(self._run.fork(step, id=id, allow=allow)))

    replay = _blocking(Run.replay)
    status = _blocking(Run.status)
    input = _blocking(Run.input)
    value = _blocking(Run.value)
    history = _blocking(Run.history)
    variables = _blocking(Run.variables)
    steps = _blocking(Run.steps)
    incidents = _blocking(Run.incidents)
    signal = _blocking(Run.signal)
    request = _blocking(Run.request)
    cancel = _blocking(Run.cancel)
    resume = _blocking(Run.resume)
    compensate = _blocking(Run.compensate)
    resolve = _blocking(Run.resolve)
    release = _blocking(Run.release)
