"""Which allow-listed names the library replaces, and the stored name of each of its parts."""

from __future__ import annotations

import functools
import importlib
import inspect
from typing import Any

from perdure_core.ir.allowlist import ALLOWED, native
from perdure_core.values import sets
from perdure_core.values.kinds import PathInFlow
from perdure_runtime.machine import constants, frames, loop
from perdure_runtime.machine.library import (
    attributes,
    digests,
    flows,
    iterators,
    locks,
    modules,
    operations,
    pure,
    recorded,
    scopes,
    steps,
    supervision,
    tasks,
    waits,
)

_SAME_NAME: dict[str, list[Any]] = {
    "asyncio": [loop, locks, tasks, supervision],
    "itertools": [iterators],
    "random": [recorded.RANDOM],
    "perdure.wait": [waits],
}
_REPLACED: dict[str, Any] = {
    "asyncio.as_completed": tasks.AsCompleted,
    "asyncio.get_event_loop": tasks.EventLoop,
    "asyncio.get_running_loop": tasks.EventLoop,
    "asyncio.timeout": supervision.timeout_after,
    "asyncio.timeout_at": supervision.Timeout,
    "builtins.anext": iterators.async_next,
    "builtins.frozenset": sets.OrderedFrozenSet,
    "builtins.getattr": attributes.get_attribute,
    "builtins.print": recorded.print_once,
    "builtins.set": sets.OrderedSet,
    "builtins.setattr": constants.set_attribute,
    "builtins.sum": pure.exact_sum,
    "calendar.monthrange": pure.monthrange,
    "calendar.weekday": pure.weekday,
    "contextlib.nullcontext": pure.NullContext,
    "contextlib.suppress": pure.Suppress,
    "functools.cache": pure.cache,
    "functools.lru_cache": pure.lru_cache,
    **{
        name: functools.partial(digests.Digest, name)
        for name in ALLOWED
        if name.startswith("hashlib.") or name == "hmac.new"
    },
    **{
        f"heapq.{name}": constants.sparing_constants(native(f"heapq.{name}"))
        for name in ("heapify", "heappop", "heappush", "heappushpop", "heapreplace")
    },
    "heapq.merge": iterators.merge,
    "logging.getLogger": recorded.Logger,
    **{
        f"logging.{level}": getattr(recorded.ROOT_LOGGER, level)
        for level in ("critical", "debug", "error", "exception", "info", "log", "warning")
    },
    "operator.attrgetter": attributes.attrgetter,
    "operator.methodcaller": attributes.methodcaller,
    "pathlib.Path": PathInFlow,
    "perdure.context": recorded.context,
    "perdure.publish": waits.publish,
    "perdure.scope": scopes.Scope,
    "perdure.start": flows.start,
    "re.finditer": attributes.finditer,
    "time.monotonic": recorded.clock,
    "time.perf_counter": recorded.clock,
    "time.time": recorded.clock,
    "time.time_ns": recorded.clock_ns,
    "typing.FrozenSet": sets.OrderedFrozenSet,
    "typing.Set": sets.OrderedSet,
    "uuid.uuid4": recorded.uuid4,
}


@functools.cache
def std(name: str) -> Any:
    """What an allowed name means inside a flow."""
    assert name in ALLOWED
    if name in _REPLACED:
        return _REPLACED[name]
    home, _, attribute = name.rpartition(".")
    for holder in _SAME_NAME.get(home, ()):
        if hasattr(holder, attribute):
            return getattr(holder, attribute)
    if name == "typing.TypedDict":  # pydantic refuses typing's own before 3.12
        return importlib.import_module("typing_extensions").TypedDict
    return native(name)


@functools.cache
def parts() -> dict[str, Any]:
    """The machine's own classes and functions, by the names that checkpoints use."""
    homes = [frames, loop, sets, attributes, digests, flows, iterators, locks, operations, pure]
    found: dict[str, Any] = {}
    for module in [*homes, modules, recorded, scopes, steps, supervision, tasks, waits]:
        for name, thing in vars(module).items():
            if (
                inspect.isclass(thing) or inspect.isfunction(thing)
            ) and thing.__module__ == module.__name__:
                assert (
                    found.setdefault(name.lstrip("."), thing) is thing
                ), f"two parts are named {name}"
    return found
