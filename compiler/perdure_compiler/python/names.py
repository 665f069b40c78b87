"""What a name from outside a definition means."""

from __future__ import annotations

import builtins
import enum
import importlib
import importlib.util
import inspect
import sys
import typing
from collections.abc import MutableMapping, MutableSequence, MutableSet
from dataclasses import dataclass
from typing import Any

from perdure_compiler.diagnostics import Refusal
from perdure_compiler.python.scopes import Project, Scope
from perdure_core.declared import Declared
from perdure_core.errors import describe
from perdure_core.ir.allowlist import ALLOWED, name_of_native
from perdure_core.ir.nodes import Node, walk
from perdure_core.values.classes import family_of

UNKNOWN: Any = object()
NOT_A_CONSTANT = "pass it to the flow as an argument, or read it in a @component"
_NAMESPACES = ("perdure.wait",)
_BETTER = {
    "time.sleep": "use `await asyncio.sleep(...)`, which is durable",
    "builtins.id": "compare objects with `is`, or give them a key of their own",
    "builtins.vars": "use `dataclasses.asdict`, or name the attributes",
    "asyncio.to_thread": "make the function a sync @component, which runs on a thread",
    "random.Random": "call `random.random()` and its like directly; each draw is recorded",
    "random.seed": "remove it; each Run has its own recorded seed",
    "contextlib.contextmanager": "write a class with `__enter__` and `__exit__`",
    "contextlib.asynccontextmanager": "write a class with `__aenter__` and `__aexit__`",
    "contextlib.AsyncExitStack": "give the effects an `.undo`, or use `try` and `finally`",
    **dict.fromkeys(("time.gmtime", "time.localtime", "time.strftime"), "use `datetime.now()`"),
    "asyncio.run": "`await` it; a flow is already async",
    "sys.exit": "return, or raise an exception to undo the Run's effects and fail it",
    "logging.LoggerAdapter": "use the logger itself; its records already have `run_id`",
    **dict.fromkeys(
        ("sys.stderr", "sys.stdout", "warnings.warn"), "use a plain `print`, or `logging`"
    ),
    **dict.fromkeys(
        ("sys.exc_info", "traceback.format_exc", "traceback.print_exc"),
        "name the error with `except ... as error`, or log it with `logging.exception`",
    ),
    **dict.fromkeys(
        ("perdure.component", "perdure.effect", "perdure.flow"),
        "declare it outside the flow, with this decorator above every other",
    ),
}


@dataclass(frozen=True)
class Std:
    name: str
    live: Any


@dataclass(frozen=True)
class Namespace:
    """A module, or `wait`. It is no value: only its attributes are."""

    name: str
    live: Any


@dataclass(frozen=True)
class Live:
    """A flow, a step, or a class that is taken as it stands."""

    live: Any


@dataclass(frozen=True)
class Written:
    """A function, class or constant in the project's source."""

    name: str
    scope: Scope
    node: Node
    live: Any

    @property
    def is_type_alias(self) -> bool:
        is_alias = typing.get_origin(self.live) or type(self.live).__name__ == "TypeAliasType"
        return "as_type" in self.node and bool(is_alias)

    @property
    def is_table_of_steps(self) -> bool:
        """Steps are live objects, so it does not matter how a container of them was filled."""
        return _holds_only_steps(self.live) and not _sets_options(self.scope, self.name)


Meaning = Std | Namespace | Live | Written


class Names:
    def __init__(self, project: Project) -> None:
        self.project = project
        self._known: dict[tuple[Scope, str], Meaning] = {}
        self._following: set[tuple[Scope, str]] = set()

    def resolve(self, scope: Scope, name: str) -> Meaning:
        key = scope.holder_of(name), name
        if key not in self._known:
            self._known[key] = self._resolve(*key)
        return self._known[key]

    def _resolve(self, holder: Scope, name: str) -> Meaning:
        live = holder.live.get(name, UNKNOWN)
        if inspect.ismodule(live):
            return Namespace(live.__name__, live)
        if isinstance(live, Declared) and not _sets_options(holder, name):
            return self._as_imported(holder, name, live) or Live(live)
        if meaning := self._as_imported(holder, name, live):
            return meaning
        binders = holder.bindings.get(name, [])
        own = [binder for binder in binders if binder["op"] != "import"]
        if not own:
            return self._not_written(holder, name, binders, live)
        binder = own[0] if len(own) == 1 else self._the_one_that_ran(name, own, live)
        if binder["op"] in ("def", "class"):
            return self._definition(holder, binder, live)
        if isinstance(live, type) and _was_made_by_a_call(live, name, binder):
            return self.of_class(live)
        if binder["op"] not in ("assign", "field"):
            return self._by_value(name, live)
        constant = Written(name, holder, binder, live)
        for change in holder.block.changes.get(name, ()):
            if may_change(change, live) and not constant.is_table_of_steps:
                problem = f"{name} is changed on line {change['at'][0]}, so it is no constant"
                raise Refusal("module-state", problem, NOT_A_CONSTANT)
        return constant

    def _as_imported(self, holder: Scope, name: str, live: Any) -> Meaning | None:
        """What the name means where it came from, if an import gave it the value that it has."""
        for node in reversed([*holder.bindings.get("*", ()), *holder.bindings.get(name, ())]):
            if node["op"] != "import" or not node["attribute"]:
                continue
            module = _already_imported(holder, node["module"])
            attribute = name if node["attribute"] == "*" else node["attribute"]
            if live is not UNKNOWN and getattr(module, attribute, UNKNOWN) is live:
                if (holder, name) not in self._following:  # modules may import from each other
                    self._following.add((holder, name))
                    try:
                        return self.attribute(Namespace(module.__name__, module), attribute)
                    finally:
                        self._following.remove((holder, name))
        return None

    def _not_written(self, holder: Scope, name: str, imports: list[Node], live: Any) -> Meaning:
        if not imports:
            return self._unbound(name, live)
        meaning = self.imported(holder, imports[-1])
        if live is not UNKNOWN and isinstance(meaning, Written | Live):
            raise replaced(name)
        return meaning

    def _definition(self, holder: Scope, node: Node, live: Any) -> Meaning:
        name = node["name"]
        if live is UNKNOWN:
            return Written(name, holder, node, live)
        is_code = inspect.isfunction(live) or isinstance(live, type)
        is_own = is_code and (live.__module__, live.__name__) == (holder.module_name, name)
        is_mock = type(live).__module__ == "unittest.mock"
        if is_mock or not is_own and not node["decorators"] and not _is_renamed(live, holder, name):
            raise replaced(name)
        if is_own and holder.parent is not None:
            self.project.locate(live)  # which learns the locals that it closes over
        return Written(name, holder, node, live)

    def attribute(self, namespace: Namespace, name: str) -> Meaning:
        live = getattr(namespace.live, name, UNKNOWN)
        if self.project.owns(namespace.name) and not inspect.ismodule(live) and live is not UNKNOWN:
            return self.resolve(self.project.module(vars(namespace.live)), name)
        return self._outside(f"{namespace.name}.{name}", live)

    def imported(self, scope: Scope, node: Node) -> Meaning:
        package = scope.module.live.get("__package__")
        try:
            importlib.import_module(node["load"], package)
            module = importlib.import_module(node["module"], package)
            if node["attribute"] and not hasattr(module, node["attribute"]):
                if f"{module.__name__}.{node['attribute']}" not in ALLOWED:
                    importlib.import_module(f"{module.__name__}.{node['attribute']}")
        except Exception as error:
            problem = f"{node['name']} cannot be imported ({describe(error)})"
            raise Refusal("unknown-name", problem, "correct the import") from None
        namespace = Namespace(module.__name__, module)
        return self.attribute(namespace, node["attribute"]) if node["attribute"] else namespace

    def of_class(self, cls: type) -> Meaning:
        if (name := name_of_native(cls)) is not None:
            return Std(name, cls)
        found = self.project.locate(cls) if self.project.owns(cls.__module__) else None
        if found is None or found[1]["op"] != "class":
            return Live(cls)
        return Written(cls.__name__, *found, cls)

    def _unbound(self, name: str, live: Any) -> Meaning:
        if name.startswith("__") and name.endswith("__"):
            logger = ", or write `logging.getLogger(__name__)`" * (name == "__name__")
            problem = f"{name} depends on where the code lives"
            raise Refusal("internals", problem, f"use a string{logger}")
        if live is not UNKNOWN:
            return self._by_value(name, live)
        if hasattr(builtins, name):
            return self._outside(f"builtins.{name}", getattr(builtins, name))
        raise Refusal("unknown-name", f"{name} is not defined", "define it, or import it")

    def _the_one_that_ran(self, name: str, binders: list[Node], live: Any) -> Node:
        if all(binder["op"] in ("def", "class") for binder in binders):
            is_code = inspect.isfunction(live) or isinstance(live, type)
            found = self.project.locate(live) if is_code else None
            return found[1] if found and any(found[1] is b for b in binders) else binders[-1]
        raise Refusal(
            "module-state",
            f"{name} is assigned more than once (line {binders[1]['at'][0]}), so it is no constant",
            "assign it once, or pass it to the flow as an argument",
        )

    def _by_value(self, name: str, live: Any) -> Meaning:
        """A parameter of the enclosing function, say. Only what has source of its own will do."""
        if isinstance(live, type):
            return self.of_class(live)
        if inspect.isfunction(live) and self.project.owns(live.__module__):
            if found := self.project.locate(live):
                return Written(live.__name__, *found, live)
        raise Refusal(
            "not-constant",
            f"{name} cannot be computed from source",
            "pass it to the flow as an argument, or move this into a @component",
        )

    def _outside(self, dotted: str, live: Any) -> Meaning:
        if isinstance(live, Declared):
            return Live(live)
        known = dotted.replace("typing_extensions.", "typing.")
        if known in ALLOWED:
            return Std(known, live)
        if inspect.ismodule(live):
            return Namespace(live.__name__, live)
        if dotted in _NAMESPACES:
            return Namespace(dotted, live)
        if live is UNKNOWN:
            raise Refusal("unknown-name", f"{dotted} does not exist", "correct the name")
        if (name := name_of_native(live)) is not None:
            return Std(name, live)
        if isinstance(live, type) and family_of(live) != "object":
            return self.of_class(live)
        written = dotted.removeprefix("builtins.").replace("posixpath.", "os.path.")
        problem = f"{written} cannot be used in a flow"
        if dotted in _BETTER:
            raise Refusal("outside-call", problem, _BETTER[dotted])
        raise Refusal("outside-call", f"{problem}: it is not known to be pure")


def may_change(change: Node, receiver: Any) -> bool:
    """`FEE.add(x)` changes nothing that can be seen, if `add` is the user's own method."""
    is_direct_call = change["op"] == "call" and change["function"]["value"]["op"] == "name"
    return not is_direct_call or is_container(receiver) or receiver is UNKNOWN


def is_container(value: Any) -> bool:
    return isinstance(value, MutableSequence | MutableSet | MutableMapping)


def _was_made_by_a_call(cls: type, name: str, binder: Node) -> bool:
    """As `namedtuple(...)` makes one, or a function of the user's with a class inside it."""
    is_call = binder["op"] in ("assign", "field") and binder["value"]["op"] == "call"
    is_named_record = cls.__name__ == name and family_of(cls) != "object"
    return is_named_record or is_call and "<locals>" in cls.__qualname__


def _already_imported(scope: Scope, module: str) -> Any:
    try:
        package = scope.module.live.get("__package__")
        return sys.modules.get(importlib.util.resolve_name(module, package))
    except ImportError:
        return None


def _is_renamed(live: Any, holder: Scope, name: str) -> bool:
    """Libraries set `__module__` to where they want a thing to be imported from."""
    if inspect.isfunction(live):
        return live.__globals__ is holder.module.live and live.__code__.co_name == name
    return isinstance(live, type) and live.__name__ == name


def replaced(name: str) -> Refusal:
    problem = f"{name} was replaced by other code, and a Plan is made from the source"
    help = "in a test, use `TestEngine.replace` on a step; or pass the value to the flow"
    return Refusal("module-state", problem, help)


def _holds_only_steps(value: Any, depth: int = 4) -> bool:
    if type(value) is dict and all(isinstance(key, str | int | enum.Enum) for key in value):
        value = list(value.values())
    if type(value) not in (list, tuple) or not value or not depth:
        return False
    return all(isinstance(each, Declared) or _holds_only_steps(each, depth - 1) for each in value)


def _sets_options(scope: Scope, name: str) -> bool:
    """Outside a flow `step.options(...)` gives the step itself, so only the source shows it."""
    pending, seen = [name], {name}
    for each in pending:
        holder = scope.holder_of(each)
        binders = holder.bindings.get(each, [])
        if isinstance(holder.live.get(each), Declared) and all(b["op"] == "def" for b in binders):
            continue
        for node in walk(*binders, *holder.block.changes.get(each, ())):
            if node["op"] == "call" and node["function"].get("name") == "options":
                return True
            if node["op"] == "name" and node["name"] not in seen:
                seen.add(node["name"])
                pending.append(node["name"])
    return False
