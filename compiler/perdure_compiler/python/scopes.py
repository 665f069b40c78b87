"""The scopes around a definition: its module, and any functions that it is nested in."""

from __future__ import annotations

import contextlib
import functools
import inspect
import os
import sys
import sysconfig
from collections.abc import Iterator
from typing import Any

from perdure_compiler.diagnostics import Refusal
from perdure_compiler.python import sources
from perdure_core.declared import Declared
from perdure_core.flows import read_source
from perdure_core.ir.literals import value_of
from perdure_core.ir.nodes import Node

_OURS = ("perdure", "perdure_core", "perdure_compiler", "perdure_runtime")


class Scope:
    """A block's source beside `live`, the values that its names have in this process."""

    def __init__(
        self, source: sources.Source, node: Node | None, parent: Scope | None, live: dict[str, Any]
    ) -> None:
        self.source = source
        self.parent = parent
        self.live = live
        self.block = source.block(node)
        self.bindings = self.block.bindings
        self.module: Scope = parent.module if parent else self

    def admits(self, values: dict[str, Any]) -> bool:
        """Whether these locals could be from the same call of this function as the known ones."""
        return all(self.live.get(name, value) is value for name, value in values.items())

    @property
    def module_name(self) -> str:
        return str(self.module.live.get("__name__", ""))

    def visible(self) -> dict[str, Any]:
        return self.parent.visible() | self.live if self.parent else self.live

    def holder_of(self, name: str) -> Scope:
        return self if name in self.bindings or self.parent is None else self.parent.holder_of(name)


@functools.cache
def _installed_roots() -> tuple[str, ...]:
    paths = sysconfig.get_paths()
    return tuple(
        os.path.join(os.path.realpath(paths[key]), "") for key in ("stdlib", "purelib", "platlib")
    )


class Project:
    """The user's own modules: those that are not installed, and the package of any flow."""

    def __init__(self) -> None:
        self._packages: set[str] = set()
        self._snapshots: dict[str, bytes] = {}
        self._modules: dict[int, Scope] = {}
        #: A function has a scope for each of its calls, as a factory of flows needs.
        self._calls: dict[tuple[Scope, int], list[Scope]] = {}

    def include(self, function: Any, snapshot: bytes | None) -> None:
        self._packages.add(function.__module__.partition(".")[0])
        if snapshot is not None:
            self._snapshots.setdefault(function.__code__.co_filename, snapshot)

    def owns(self, module_name: str) -> bool:
        package = module_name.partition(".")[0]
        if package in self._packages or package in _OURS:
            return package not in _OURS
        module = sys.modules.get(module_name)
        file = getattr(module, "__file__", None)
        if file is None:  # a namespace package has folders instead
            file = next(iter(getattr(module, "__path__", ())), None)
        elif not file.endswith(".py"):
            return False
        if file is None:
            return False
        path = os.path.realpath(file)
        installed = {"site-packages", "dist-packages"}.intersection(path.split(os.sep))
        return not installed and not path.startswith(_installed_roots())

    def module(self, namespace: dict[str, Any], file: str | None = None) -> Scope:
        if id(namespace) not in self._modules:
            file = file or namespace.get("__file__") or ""
            content = self._snapshots.get(file) or read_source(file)
            if content is None:
                raise Refusal(
                    "no-source",
                    f"the source of {file or namespace.get('__name__')} cannot be read",
                    "flows are compiled from source, so put this code in a .py file",
                )
            self._modules[id(namespace)] = Scope(sources.load(file, content), None, None, namespace)
        return self._modules[id(namespace)]

    def locate(self, thing: Any) -> tuple[Scope, Node] | None:
        """Where a live function, flow or class was written."""
        values = thing.surroundings if isinstance(thing, Declared) else {}
        if isinstance(thing, type):
            known = [s for s in self._modules.values() if s.module_name == thing.__module__]
            module = sys.modules.get(thing.__module__)
            if not known and module is None:
                return None
            scope, line = known[0] if known else self.module(vars(module)), _line_of_class(thing)
        else:
            thing = inspect.unwrap(thing)
            scope = self.module(thing.__globals__, thing.__code__.co_filename)
            line = thing.__code__.co_firstlineno
        values = values | _closed_over(thing)
        block, node = scope.block, None
        for part in _written_name(thing).split("."):
            if part == "<locals>" and node is not None:
                scope = self._call_of(node, scope, values)
                continue
            named = [n for n in block.bindings.get(part, ()) if n["op"] in ("def", "class")]
            if not named:
                return None
            if line is not None:
                node = min(named, key=lambda each: _distance(each, line))
            else:
                node = named[0] if len(named) == 1 else _by_members(thing, named, block.body)
            block = scope.source.block(node)
        assert node is not None
        return scope, node

    def _call_of(self, function: Node, parent: Scope, values: dict[str, Any]) -> Scope:
        calls = self._calls.setdefault((parent, id(function)), [])
        scope = next((call for call in calls if call.admits(values)), None)
        if scope is None:
            calls.append(scope := Scope(parent.source, function, parent, {}))
        scope.live |= {name: value for name, value in values.items() if name in scope.bindings}
        return scope


def _written_name(thing: Any) -> str:
    return str(thing.__code__.co_qualname if inspect.isfunction(thing) else thing.__qualname__)


def _line_of_class(cls: type) -> int | None:
    file = getattr(sys.modules.get(cls.__module__), "__file__", None)
    codes = [member.__code__ for member in vars(cls).values() if inspect.isfunction(member)]
    return next((code.co_firstlineno for code in codes if code.co_filename == file), None)


def _by_members(cls: type, candidates: list[Node], block: list[Node]) -> Node:
    """A class with no methods does not know its line, and `if` and `else` may both define it."""
    if any(statement is candidates[-1] for statement in block):
        return candidates[-1]

    def fits(member: Node) -> bool:
        name = member["targets"][0].get("name") if "targets" in member else member.get("name")
        live, written = vars(cls).get(name or "", ...), member.get("value") or {"op": ""}
        if written["op"] == "const" and isinstance(live, str | int | float):
            return bool(live == value_of(written))
        return live is not ... or name in inspect.get_annotations(cls)

    fitting = [node for node in candidates if all(map(fits, node["body"]))]
    if len(fitting) != 1:
        problem = f"{cls.__name__} is defined more than once, and which one ran cannot be told"
        raise Refusal("module-state", problem, "define it once")
    return fitting[0]


def _distance(node: Node, line: int) -> int:
    first = min(part["at"][0] for part in [node, *node["decorators"]])
    last = node
    while last.get("body"):
        last = last["body"][-1]
    return int(max(first - line, line - last["at"][0], 0))


def _closed_over(thing: Any) -> dict[str, Any]:
    """An enclosing function's locals are gone, except as closures hold them."""
    outer = _written_name(thing).rpartition("<locals>")[0]
    found: dict[str, Any] = {}
    pending = [thing] if outer else []
    for holder in pending:
        for member in vars(holder).values() if isinstance(holder, type) else [holder]:
            for name, value in _cells(member):
                if name not in found:
                    found[name] = value
                    is_code = inspect.isfunction(value) or isinstance(value, type)
                    if is_code and value.__qualname__.startswith(outer):
                        pending.append(value)
    return found


def _cells(member: Any) -> Iterator[tuple[str, Any]]:
    if isinstance(member, property | functools.cached_property):
        member = member.fget if isinstance(member, property) else member.func
    if isinstance(member, staticmethod | classmethod):
        member = member.__func__
    if inspect.isfunction(member) and inspect.isfunction(member := inspect.unwrap(member)):
        for name, cell in zip(member.__code__.co_freevars, member.__closure__ or ()):
            with contextlib.suppress(ValueError):  # not assigned yet
                yield name, cell.cell_contents
