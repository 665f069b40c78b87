"""What a name from outside a definition means."""

from __future__ import annotations

import builtins
import importlib
import inspect
import sys
from dataclasses import dataclass
from typing import Any

from perdure_compiler.diagnostics import Refusal
from perdure_compiler.python.scopes import Project, Scope, learn_closures
from perdure_core.declared import Declared
from perdure_core.errors import describe
from perdure_core.ir.allowlist import ALLOWED, name_of_native
from perdure_core.ir.nodes import Node, walk
from perdure_core.values.classes import family_of

UNKNOWN: Any = object()
_NAMESPACES = ("perdure.wait",)
_BETTER = {
    "time.sleep": "use `await asyncio.sleep(...)`, which is durable",
    "builtins.id": "compare objects with `is`, or give them a key of their own",
    "builtins.vars": "use `dataclasses.asdict`, or name the attributes",
    "asyncio.to_thread": "make the function a sync @component, which runs on a thread",
    "random.Random": "call `random.random()` and its like directly; each draw is recorded",
    "random.seed": "remove it; each Run has its own recorded seed",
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


Meaning = Std | Namespace | Live | Written


class Names:
    def __init__(self, project: Project) -> None:
        self.project = project

    def resolve(self, scope: Scope, name: str) -> Meaning:
        holder = scope.holder_of(name)
        live, binders = holder.live.get(name, UNKNOWN), holder.bindings.get(name, [])
        configured = any(
            n.get("name") == "options" for b in binders if b["op"] != "def" for n in walk(b)
        )
        if isinstance(live, Declared) and not configured:
            return Live(live)
        if inspect.ismodule(live):
            return Namespace(live.__name__, live)
        if not binders:
            return self._unbound(holder, name, live)
        if len(binders) > 1:
            binders = self._the_one_that_ran(holder, name, binders, live)
        binder = binders[0]
        if binder["op"] == "import":
            return self.imported(holder, binder)
        if binder["op"] in ("def", "class"):
            if live is not UNKNOWN:
                learn_closures(holder, live)
            return Written(name, holder, binder, live)
        if isinstance(live, type) and live.__name__ == name and family_of(live) != "object":
            return self.of_class(live)  # made by a call, such as namedtuple(...)
        if binder["op"] not in ("assign", "field"):
            return self._by_value(name, live)
        if name in holder.changes:
            raise Refusal(
                "module-state",
                f"{name} is changed on line {holder.changes[name]['at'][0]}, so it is no constant",
                "pass it to the flow as an argument, or read it in a @component",
            )
        return Written(name, holder, binder, live)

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

    def _unbound(self, scope: Scope, name: str, live: Any) -> Meaning:
        for node in reversed(scope.bindings.get("*", [])):
            module = self.imported(scope, node | {"attribute": None})
            if isinstance(module, Namespace) and getattr(module.live, name, ()) is live:
                return self.attribute(module, name)
        if name.startswith("__") and name.endswith("__"):
            raise Refusal("internals", f"{name} depends on where the code lives", "use a string")
        if live is not UNKNOWN:
            return self._by_value(name, live)
        if hasattr(builtins, name):
            return self._outside(f"builtins.{name}", getattr(builtins, name))
        raise Refusal("unknown-name", f"{name} is not defined", "define it, or import it")

    def _the_one_that_ran(
        self, scope: Scope, name: str, binders: list[Node], live: Any
    ) -> list[Node]:
        if all(binder["op"] == "import" for binder in binders):
            for binder in reversed(binders):
                module = sys.modules.get(binder["module"])
                if getattr(module, binder["attribute"] or "", module) is live:
                    return [binder]
            return binders[-1:]
        if all(binder["op"] in ("def", "class") for binder in binders):
            found = self.project.locate(live) if hasattr(live, "__qualname__") else None
            return [found[1]] if found and any(found[1] is b for b in binders) else binders[-1:]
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
        problem = f"{dotted.removeprefix('builtins.')} cannot be used in a flow"
        if dotted in _BETTER:
            raise Refusal("outside-call", problem, _BETTER[dotted])
        raise Refusal("outside-call", f"{problem}: it is not known to be pure")
