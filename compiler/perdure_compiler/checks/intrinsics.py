"""Errors in the use of Perdure's own names, which would else stop a Run that gets there."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Iterator
from typing import Any

from perdure_compiler.checks.reading import Problem, callee_of, staged_by, std_called
from perdure_core import intrinsics
from perdure_core.context import context
from perdure_core.ir.literals import value_of
from perdure_core.ir.nodes import Node, walk
from perdure_core.steps import Step

#: What a call is checked against, and how to write it.
_FORMS: dict[str, tuple[Callable[..., Any], str]] = {
    "perdure.context": (context, "context().run_id"),
    "perdure.publish": (intrinsics.publish, "publish(name, value)"),
    "perdure.scope": (intrinsics.scope, "async with scope(final=..., speculative=...)"),
    "perdure.start": (intrinsics.start, "await start(other_flow(x), id=..., detached=...)"),
    "perdure.wait.until": (intrinsics.wait.until, "await wait.until(lambda: ..., within=...)"),
    "options": (Step.options, "step.options(retry=Retry(n), timeout=..., site=...)"),
}


def problems(definition: Node) -> Iterator[Problem]:
    for node in walk(definition):
        if node["op"] == "call":
            yield from _of_call(node)
        elif node["op"] == "await":
            yield from _needless_await(node["value"])
        elif node["op"] == "with" and node["site"] is None:
            if std_called(node["manager"]) == "perdure.scope":
                message = "a scope waits for its effects, so a plain `with` cannot open it"
                yield Problem(node["manager"], "missing-await", message, "write `async with`")
        elif node["op"] == "attr" and node["name"] != "run_id":
            if std_called(node["value"]) == "perdure.context":
                message = f"in a flow, context() has `run_id` and no `{node['name']}`"
                yield Problem(node, "unknown-name", message, "read it in a step")


def _needless_await(call: Node) -> Iterator[Problem]:
    if staged_by(call)["op"] or std_called(call) == "perdure.publish":
        name = f"{staged_by(call)['name']}.stage" if staged_by(call)["op"] else "publish"
        message = f"{name}(...) gives nothing to wait for"
        yield Problem(call, "unsupported", message, "remove `await`")


def _of_call(call: Node) -> Iterator[Problem]:
    function, args = call["function"], call["args"]
    name = function["name"] if function["op"] == "std" else ""
    if function["op"] == "attr" and function["name"] == "options":
        if function["value"]["op"] == "step":
            name, args = "options", [function["value"], *args]
    keywords = {keyword["name"]: keyword["value"] for keyword in call["keywords"]}
    if name not in _FORMS or None in keywords or any(arg["op"] == "star" for arg in args):
        return
    original, form = _FORMS[name]
    try:
        mistake = _mistake(inspect.signature(original).bind(*args, **keywords).arguments)
    except TypeError as error:
        mistake = str(error)
    if mistake:
        message = f"{name.removeprefix('perdure.')}(): {mistake}"
        yield Problem(call, "arguments", message, f"write `{form}`")


def _mistake(given: dict[str, Node]) -> str | None:
    if (retry := given.get("retry")) and retry["op"] == "const" and value_of(retry) is not None:
        return "retry= takes a policy"
    if (condition := given.get("condition")) and condition["op"] in ("compare", "const", "unary"):
        return "the condition would be tested only once; pass a function"
    if (call := given.get("invocation")) and "step" in (call["op"], callee_of(call)["op"]):
        return "only a flow can be a child Run; for a step, use asyncio.create_task"
    return None
