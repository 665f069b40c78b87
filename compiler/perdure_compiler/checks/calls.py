"""Errors in calls: a missing `await`, wrong arguments, and values that cannot cross a boundary."""

from __future__ import annotations

from collections.abc import Iterator

from perdure_compiler.checks.reading import Problem, callee_of, outside, staged_by, std_called
from perdure_core.contracts.contract import Contract, Parameters
from perdure_core.errors import ContractError
from perdure_core.ir.bindings import locals_of
from perdure_core.ir.literals import value_of
from perdure_core.ir.nodes import Node, children, walk

#: The value of each local that is assigned once.
Locals = dict[str, Node]

_FLOWS = ("flow", "use")
_MUST_BE_AWAITED = ("asyncio.sleep", "asyncio.wait", "asyncio.wait_for", "perdure.start")
_NEEDS_A_RESULT = {
    **dict.fromkeys(("do", "attr", "index", "unary", "update", "format"), ("value",)),
    **dict.fromkeys(("branch", "while", "choose", "assert"), ("test",)),
    **dict.fromkeys(("for", "clause"), ("source",)),
    "binary": ("left", "right"),
}
_OF_A_COROUTINE = ("close", "send", "throw", "__await__", "__name__", "__qualname__")
_ITERATORS = [f"builtins.{name}" for name in "enumerate filter iter map reversed zip".split()]
_NOT_DATA = {
    **dict.fromkeys(_ITERATORS, ("an iterator", "wrap it in list(...)")),
    **dict.fromkeys(
        ("asyncio.create_task", "asyncio.ensure_future", "asyncio.gather"), ("a task", "await it")
    ),
    **dict.fromkeys(
        (f"asyncio.{name}" for name in ("Event", "Lock", "Queue", "Semaphore")),
        ("a part of the Run's own machinery", "use it in the flow, around the call"),
    ),
    "functools.partial": ("a function", "pass data that says what to do"),
}


class Calls:
    def __init__(self, definitions: dict[str, Node], steps: dict[str, Node]) -> None:
        self._definitions = definitions
        self._steps = steps
        self._inputs = {name: Contract(step["input"], name) for name, step in steps.items()}

    def problems(self, definition: Node) -> Iterator[Problem]:
        for function in (node for node in walk(definition) if node["op"] in ("flow", "def")):
            known = _assigned_once(function)
            for node in outside(function["body"], lambda node: node["op"] == "def"):
                yield from self._unawaited(node, known)
                if node["op"] == "call":
                    yield from self._of_call(node, known)
                elif node["op"] == "return" and function["op"] == "flow" and node["value"]:
                    yield from self._missing_await(node["value"], known)

    def _unawaited(self, node: Node, known: Locals) -> Iterator[Problem]:
        if node["op"] == "attr" and node["name"] in _OF_A_COROUTINE:
            return
        if node["op"] == "compare" and not node["links"][0]["operator"].startswith(
            ("is", "in", "not")
        ):
            needed = [node["left"], node["links"][0]["value"]]
        else:
            needed = [node[field] for field in _NEEDS_A_RESULT.get(node["op"], ())]
        for value in needed:
            yield from self._missing_await(value, known)

    def _missing_await(self, node: Node, known: Locals) -> Iterator[Problem]:
        call = _value(node, known)
        if name := self._awaitable_name(call):
            message = f"{name}(...) does nothing until it is awaited"
            yield Problem(call, "missing-await", message, "add `await`")

    def _awaitable_name(self, node: Node) -> str | None:
        callee = callee_of(node)
        name = str(callee.get("name"))
        if callee["op"] == "ref":
            called = self._definitions.get(name, {"op": ""})
            is_async = called["op"] in _FLOWS or called.get("async") and not called["decorators"]
            return name if is_async else None
        is_wait = std_called(node) in _MUST_BE_AWAITED or std_called(node).startswith(
            "perdure.wait."
        )
        return name.removeprefix("perdure.") if is_wait or callee["op"] == "step" else None

    def _of_call(self, call: Node, known: Locals) -> Iterator[Problem]:
        callee = staged_by(call) if staged_by(call)["op"] else callee_of(call)
        name = callee.get("name", "")
        given = [*call["args"], *(keyword["value"] for keyword in call["keywords"])]
        if callee["op"] == "step" and name in self._steps:
            yield from self._wrong_arguments(name, self._steps[name], call)
            yield from self._not_data(given, known, f"passed to the step {name}")
        elif callee["op"] == "ref" and self._definitions.get(name, {}).get("op") in _FLOWS:
            yield from self._wrong_arguments(name, self._definitions[name], call)
        elif std_called(call) == "perdure.publish":
            yield from self._not_data(given, known, "published")

    def _wrong_arguments(self, name: str, declared: Node, call: Node) -> Iterator[Problem]:
        keywords = {keyword["name"]: keyword["value"] for keyword in call["keywords"]}
        if None in keywords or any(arg["op"] == "star" for arg in call["args"]):
            return
        help = f"match the signature of {name}"
        try:
            bound = Parameters(name, declared["params"]).bind(tuple(call["args"]), keywords)
        except TypeError as error:
            yield Problem(call, "arguments", str(error), help)
            return
        for missing in (param for param in declared["input"]["required"] if param not in bound):
            yield Problem(call, "arguments", f"{name}() is missing the argument {missing!r}", help)
        for param, given in bound.items() if "op" not in declared else ():
            if isinstance(given, dict) and given.get("op") == "const":
                try:
                    self._inputs[name].check_property(param, value_of(given))
                except ContractError as error:
                    message = f"the argument {param!r} of {name}(): {error.problem}"
                    yield Problem(given, "arguments", message, help)

    def _not_data(self, values: list[Node], known: Locals, fate: str) -> Iterator[Problem]:
        for node in values:
            if node["op"] in ("list", "tuple", "set", "dict", "entry"):
                yield from self._not_data(children(node), known, fate)
            yield from self._missing_await(node, known)
            if found := self._what_else(_value(node, known)):
                message = f"this is {found[0]}, and only data can be {fate}"
                yield Problem(node, "unstorable", message, found[1])

    def _what_else(self, node: Node) -> tuple[str, str] | None:
        """What a value surely is, if that is not data, and the fix."""
        named = self._definitions.get(node["name"], {}) if node["op"] == "ref" else {}
        is_helper = named.get("op") in ("def", *_FLOWS) and not named.get("decorators")
        if is_helper or node["op"] in ("lambda", "def", "step"):
            return _NOT_DATA["functools.partial"]
        if node.get("kind") == "generator" or std_called(node).startswith("itertools."):
            return _NOT_DATA["builtins.iter"]
        return _NOT_DATA.get(std_called(node))


def _value(node: Node, known: Locals) -> Node:
    return known.get(node["name"], node) if node["op"] == "name" else node


def _assigned_once(function: Node) -> Locals:
    """Leaves out a name that an inner scope rebinds, or uses for something of its own."""
    elsewhere: set[str] = set()
    for node in walk(*function["body"]):
        elsewhere.update([node["name"]] if node["op"] == "nonlocal" else locals_of(node))
    found = {}
    for name, binders in locals_of(function).items():
        if len(binders) == 1 and name not in elsewhere:
            (binder,) = binders
            if binder["op"] == "def" and not binder["decorators"]:
                found[name] = binder
            elif binder["op"] == "assign" and binder["targets"][0]["op"] == "name":
                found[name] = binder["value"] if len(binder["targets"]) == 1 else binder
    return found
