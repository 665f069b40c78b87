"""A Plan, loaded: its functions, classes and constants in a closed namespace."""

from __future__ import annotations

import ast
import builtins
import contextlib
import contextvars
import functools
import hashlib
import itertools
import json
import os
import sys
import threading
import time
import types
import weakref
from collections.abc import Iterator
from typing import Any, NoReturn

from perdure_core.contracts.contract import Contract
from perdure_core.errors import PlanError, describe
from perdure_core.ir.allowlist import ALLOWED, native
from perdure_core.ir.nodes import Node, children, deep_recursion, walk, walk_definitions
from perdure_core.ir.plan import Plan
from perdure_core.link.compatibility import own_defaults
from perdure_core.link.names import class_path, namespace_of, qualified
from perdure_core.values.classes import Absent, Outline, is_model, plain_repr, stand_in
from perdure_core.values.sets import OrderedSet
from perdure_runtime.machine.code.build import SUPPORT, Code, CodeTable
from perdure_runtime.machine.code.emit import Emitter
from perdure_runtime.machine.code.resumable import LIBRARY_CODE
from perdure_runtime.machine.code.syntax import assign, at
from perdure_runtime.machine.codecs import FlowCodec, StateCodec
from perdure_runtime.machine.constants import Freezer, changeable, type_of
from perdure_runtime.machine.frames import PLAN_FILE, Frame, Halt
from perdure_runtime.machine.library import attributes, table
from perdure_runtime.machine.library.flows import FlowRef
from perdure_runtime.machine.library.modules import ModuleRef
from perdure_runtime.machine.library.steps import StepRef, StepSpec
from perdure_runtime.machine.loop import Loop, running_loop
from perdure_runtime.machine.receiving import ReceivingCodec
from perdure_runtime.machine.stored_iterators import start_loop

_loaded: weakref.WeakValueDictionary[str, Program] = weakref.WeakValueDictionary()
_loading = threading.RLock()
_serial = itertools.count(1)
#: A Plan never names these directly. They are for the methods that `dataclasses` writes, and for
#: C code, which imports through the builtins of whichever frame called it.
_BUILTINS = {
    name: value
    for name, value in vars(builtins).items()
    if f"builtins.{name}" in ALLOWED or name in ("__build_class__", "__import__")
}


def load_program(plan: Plan) -> Program:
    """Plans with one id share one Program, whatever their source maps say."""
    with _loading, deep_recursion():
        program = _loaded.get(plan.id)
        if program is None:
            # A context of its own, so that constants see the default decimal settings and no Run.
            program = _loaded[plan.id] = contextvars.Context().run(Program, plan)
        return program


def refuse(message: str) -> NoReturn:
    raise Halt(message)


class _InProgress(Exception):
    """A definition needs one that is still being loaded."""


class Program:
    def __init__(self, plan: Plan) -> None:
        self.id = plan.id
        self.steps = {name: StepSpec(name, step) for name, step in plan.ir["steps"].items()}
        #: Each wait's kind, its name (None if that is computed) and its contract.
        self.messages: list[tuple[str, str | None, Contract]] = []
        self.code = CodeTable()
        #: What a checkpoint refers to by name, since it is the same for every Run.
        self.shared: dict[str, Any] = {}
        self.definitions: dict[str, Any] = {}
        module = types.ModuleType(f"perdure_plan_{next(_serial)}")
        # dataclasses and pydantic look a class's module up by name.
        sys.modules[module.__name__] = module
        weakref.finalize(self, sys.modules.pop, module.__name__, None)
        _Loader(self, plan, module).load_all()
        self.codec = FlowCodec(self)
        self.state_codec = StateCodec(self)
        self.has_modules = any(map(namespace_of, self.definitions))
        self._receivers: dict[tuple[Contract, str], FlowCodec] = {}

    def receiver(self, contract: Contract, namespace: str | None = None) -> FlowCodec:
        """The codec for what arrives under a contract. Only a step's has several namespaces."""
        if not self.has_modules:
            return self.codec
        key = contract, contract.namespace if namespace is None else namespace
        if key not in self._receivers:
            self._receivers[key] = ReceivingCodec(self, *key)
        return self._receivers[key]

    def class_named(self, name: str) -> Any:
        if name in ALLOWED:
            return table.std(name)
        outer, *inner = class_path(name)
        found = self.definitions[outer]
        for attribute in inner:
            found = getattr(found, attribute)
        return found

    def code_of(self, frame: Frame) -> Code:
        identity = id(frame.run.__code__)
        return self.code.by_identity.get(identity) or LIBRARY_CODE.by_identity[identity]

    def variables(self, frame: Frame) -> dict[str, Any]:
        """The user's variables in a frame that is not running."""
        cells = zip(frame.run.__code__.co_freevars, frame.run.__closure__ or ())
        found = {name: cell.cell_contents for name, cell in cells if cell != types.CellType()}
        return {
            name: value
            for name, value in ((frame.saved or {}) | found).items()
            if not name.startswith((".", "__class__"))
        }

    @contextlib.contextmanager
    def outside_a_run(self) -> Iterator[None]:
        """For building input from JSON, where a default may draw an id or read the clock."""
        loop = Loop(self, "", os.urandom(16))
        loop.now = time.time_ns() // 1000
        token = running_loop.set(loop)
        try:
            yield
        finally:
            running_loop.reset(token)


def _class_made(cls: Any) -> Any:
    if isinstance(cls, type) and cls.__repr__ is object.__repr__:  # type: ignore[comparison-overlap]
        type.__setattr__(cls, "__repr__", plain_repr)
    return cls


class _Loader:
    """Runs each definition once, after whatever it turns out to need."""

    def __init__(self, program: Program, plan: Plan, module: types.ModuleType) -> None:
        self._program = program
        self._nodes: dict[str, Node] = plan.ir["definitions"]
        self._namespace = vars(module)
        self._namespace.update(SUPPORT)
        self._namespace |= {
            "__builtins__": _BUILTINS,
            ".module": module,
            ".absent": lambda name: Absent(name, refuse),
            ".attribute": attributes.attribute,
            ".changeable": changeable,
            ".class_made": _class_made,
            ".iter": start_loop,
            ".set": OrderedSet,
            ".type": type_of,
        }
        self._class_state = frozenset(_class_state(self._nodes))
        self._keys: dict[tuple[str, str], str] = {}
        self._unloaded = {self._key("ref", name): name for name in self._nodes}
        self._started: set[str] = set()
        numbered = enumerate(walk_definitions(self._nodes), 1)
        self._places = {id(node): place for place, (_, node) in numbered}

    def load_all(self) -> None:
        for name in sorted(self._nodes, key=lambda name: (self._nodes[name]["op"] != "def", name)):
            try:
                self._load(name)
            except _InProgress as cycle:
                raise self._error(str(cycle), "it needs itself") from None
        program, freezer = self._program, Freezer(self._namespace["__name__"])
        for name, value in sorted(program.definitions.items()):
            if isinstance(value, type) and is_model(value) and not value.__pydantic_complete__:  # type: ignore[attr-defined]
                value.model_rebuild(raise_errors=False)  # type: ignore[attr-defined]
            try:
                frozen = freezer.freeze(value, name)
            except PlanError as error:
                raise self._error(name, error.problem) from None
            program.definitions[name] = self._namespace[self._key("ref", name)] = frozen
        program.shared = {
            f"ref {name}": part for name, part in freezer.parts.items()
        } | program.shared

    def _key(self, kind: str, name: str) -> str:
        return self._keys.setdefault((kind, name), f"__perdure_{len(self._keys)}__")

    def _outside(self, module: str, node: Node) -> str:
        op, name = node["op"], node["name"]
        if op == "message":
            spelled = json.dumps([node["kind"], name, node["contract"]], sort_keys=True)
            name = hashlib.sha256(spelled.encode()).hexdigest()[:16]
        if op in ("message", "step"):  # what they bring back takes the module's own classes
            name = qualified(module, name)
        key = self._key(op, name)
        if op != "ref" and key not in self._namespace:
            if op == "message":
                value: Any = Contract(
                    node["contract"], f"the {node['kind']} {node['name'] or ''}".strip(), module
                )
                self._program.messages.append((node["kind"], node["name"], value))
            elif op == "step":
                value = StepRef(node["name"], {"namespace": module} if module else {})
                spec = self._program.steps[node["name"]]
                spec.input.namespace = spec.output.namespace = module  # for values given as JSON
            else:
                value = table.std(name)
            self._namespace[key] = self._program.shared[f"{op} {name}"] = value
        return key

    def _native(self, name: str) -> str | None:
        home, _, attribute = name.partition(".")
        # `batched` is missing from some Pythons, and `tee` and `groupby` give iterators away.
        if home == "builtins" or attribute in ("batched", "tee", "groupby"):
            return None
        self._namespace[self._key("native", name)] = native(name)
        return self._key("native", name)

    def _error(self, name: str, problem: str) -> PlanError:
        return PlanError(f"{name} cannot be loaded: {problem}", self._places[id(self._nodes[name])])

    def _load(self, name: str) -> None:
        key = self._key("ref", name)
        if key not in self._unloaded:
            return
        if name in self._started:
            raise _InProgress(name)
        self._started.add(name)
        try:
            for needed in _needed_at_once(self._nodes[name]):
                self._load(needed)
            value = self._evaluate(name, self._nodes[name])
        except (PlanError, _InProgress):
            raise
        except (Exception, Halt) as error:
            problem = getattr(error, "reason", "") if isinstance(error, Halt) else describe(error)
            if isinstance(error, RecursionError) or "too many statically nested" in problem:
                problem = "it nests too deeply; move its innermost blocks into a helper"
            raise self._error(name, problem) from None
        finally:
            self._started.discard(name)
        del self._unloaded[key]
        self._namespace[key] = self._program.definitions[name] = value

    def _evaluate(self, name: str, node: Node) -> Any:
        outside = functools.partial(self._outside, namespace_of(name))
        emitter = Emitter(self._places, outside, self._native, self._class_state)
        emitter.annotate = lambda annotation: self._annotation(emitter, annotation)
        place = self._places[id(node)]
        if node["op"] == "flow":
            statement = emitter.function("flow", node, is_async=True)
        elif node["op"] == "constant":
            statement = at(place, assign("value", emitter.expression(node["value"])))
        elif node["op"] == "use":
            parts = [node["flow"], *own_defaults(node).values()]
            items = [emitter.expression(part) if part else ast.Constant(None) for part in parts]
            statement = at(place, assign("value", ast.Tuple(items, ast.Load())))
        elif node["op"] == "data":
            lists = [
                ast.Tuple(list(map(emitter.expression, node[key])), ast.Load())
                for key in ("bases", "values")
            ]
            statement = at(place, assign("value", ast.Tuple(list(lists), ast.Load())))
        else:
            (statement,) = emitter.block([node])
        value = self._run(self._program.code.build(statement, name, PLAN_FILE, self._namespace))
        if node["op"] == "data":
            fields, absent = tuple(node["fields"]), tuple(node["absent"])
            return stand_in(
                Outline(node["name"], node["family"], value[0], fields, value[1], absent), refuse
            )
        if node["op"] == "use":
            return ModuleRef(name, node, value[0], dict(zip(own_defaults(node), value[1:])))
        return FlowRef(name, node, value) if node["op"] == "flow" else value

    def _run(self, code: types.CodeType) -> Any:
        """Definitions are pure, so one that calls into something unloaded can simply run again."""
        while True:
            made: dict[str, Any] = {}
            try:
                exec(code, self._namespace, made)
                return made.popitem()[1]
            except (NameError, AttributeError) as error:
                if error.name not in self._unloaded:
                    raise
                self._load(self._unloaded[error.name])

    def _annotation(self, emitter: Emitter, node: Node) -> ast.expr:
        """A class that contains itself needs a forward reference, as it did in the source."""
        expression = emitter.expression(node)
        try:
            for part in walk(node):
                if part["op"] == "ref":
                    self._load(part["name"])
        except _InProgress:
            if (
                isinstance(expression, ast.Subscript)
                and node["value"].get("name") == "typing.ClassVar"
            ):
                return expression.value
            return ast.Constant(ast.unparse(expression))
        return expression


def _class_state(definitions: dict[str, Node]) -> Iterator[str]:
    outermost = (node for node in definitions.values() if node["op"] == "class")
    classes = (node for node in walk(*outermost) if node["op"] == "class")
    for member in (member for cls in classes for member in cls["body"]):
        if member["op"] == "field" and member["value"]:
            yield member["name"]
        elif member["op"] == "assign":
            yield from (node["name"] for node in walk(*member["targets"]) if node["op"] == "name")


def _needed_at_once(definition: Node) -> Iterator[str]:
    stack = [definition]
    while stack:
        node = stack.pop()
        if node["op"] == "ref":
            yield node["name"]
        elif node["op"] in ("def", "flow", "lambda"):
            stack += node["params"] + node.get("decorators", [])
        elif node["op"] == "field":
            stack += filter(None, [node["value"]])
        else:
            stack += children(node)
