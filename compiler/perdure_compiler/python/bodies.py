"""Source tree to IR, for one function, constant or class member: names become references."""

from __future__ import annotations

import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

from perdure_compiler.diagnostics import Refusal
from perdure_compiler.python import aliases, wait_types
from perdure_compiler.python.names import (
    UNKNOWN,
    Live,
    Meaning,
    Namespace,
    Std,
    Written,
    is_container,
    may_change,
)
from perdure_core.contracts.derive import contract_of
from perdure_core.ir.allowlist import NEED_A_RUN, ON_THE_DISK, REFUSED_ATTRIBUTES
from perdure_core.ir.bindings import changed_in_place, locals_of, root_of
from perdure_core.ir.literals import literal, text_of
from perdure_core.ir.nodes import Node, rebuilt, walk

if TYPE_CHECKING:
    from perdure_compiler.python.build import Builder
    from perdure_compiler.python.units import Unit

#: Which arguments of these functions name an attribute.
_BY_NAME = {
    "builtins.getattr": slice(1, 2),
    "builtins.hasattr": slice(1, 2),
    "builtins.setattr": slice(1, 2),
    "operator.attrgetter": slice(None),
    "operator.methodcaller": slice(1),
}
_CLOCKS = ("now", "utcnow", "today")
_WAITS = {"perdure.wait.signal": "signal", "perdure.wait.request": "request"}
_FORMAT_ATTRIBUTE = re.compile(r"\.(\w+)")
_STATE_HELP = "keep the value in a variable of the flow, or move this into a step"


class Converter:
    def __init__(self, builder: Builder, unit: Unit) -> None:
        self.builder = builder
        self.unit = unit
        #: The function scopes that are open, innermost last, each with the names that it imports.
        self._open: list[tuple[dict[str, list[Node]], set[str]]] = []
        self._functions: list[str] = []
        #: In a class body, the names that it has bound so far.
        self.class_names: frozenset[str] = frozenset()
        self.type_params: list[Node] = []
        self.in_annotation = False

    def block(self, statements: list[Node]) -> list[Node]:
        return [self.convert(node) for node in statements if node["op"] != "import"]

    def convert(self, node: Node) -> Node:
        try:
            for changed in changed_in_place(node):
                self._check_not_shared(changed, node)
            special = getattr(self, f"_{node['op']}", None)
            converted: Node = special(node) if special else self._plain(node)
        except Refusal as refusal:
            if self.in_annotation:
                raise
            self.builder.refuse(self.unit, node, refusal)
            converted = literal(None)
        return converted | {"at": node.get("at")}

    def _plain(self, node: Node, **given: Any) -> Node:
        return rebuilt(node, self.convert, self.block, given)

    # Names

    def meaning(self, node: Node) -> Meaning | None:
        """What a name or a dotted name refers to. None for anything known only at run time."""
        names = self.builder.names
        if node["op"] == "attr":
            base = self.meaning(node["value"])
            return names.attribute(base, node["name"]) if isinstance(base, Namespace) else None
        if node["op"] != "name":
            return None
        name = node["name"]
        for bindings, imports in reversed(self._open):
            if name in imports:
                if any(binder["op"] != "import" for binder in bindings[name]):
                    problem = f"{name} is both imported and assigned"
                    raise Refusal("unsupported", problem, "use two names")
                return [names.imported(self.unit.scope, each) for each in bindings[name]][-1]
            if name in bindings:
                return None
        if name == "__class__" or name in self.class_names and not self._open:
            return None
        for param in reversed(self.type_params):
            if param["name"] == name:
                return Written(name, self.unit.scope, param, UNKNOWN)
        return names.resolve(self.unit.scope, name)

    def _reference(self, meaning: Meaning) -> Node:
        if isinstance(meaning, Namespace):
            raise Refusal(
                "unsupported",
                f"{meaning.name} is a module, not a value",
                "name what you need from it",
            )
        if isinstance(meaning, Std):
            if meaning.name in _WAITS:
                raise Refusal(
                    "wait-type",
                    f"{meaning.name} must be called directly",
                    "wrap the call in a function",
                )
            if meaning.name == "builtins.hash" and "__hash__" not in self._functions:
                raise Refusal(
                    "outside-call", "hash differs between processes", "use hashlib or zlib.crc32"
                )
        if isinstance(meaning, Written) and aliases.contains_itself(meaning, self.builder.names):
            problem = f"the type alias {meaning.name} contains itself"
            raise Refusal("unsupported", problem, "use pydantic.JsonValue, or a recursive class")
        return self.builder.reference(meaning, self.unit, optional=self.in_annotation)

    def _name(self, node: Node) -> Node:
        meaning = self.meaning(node)
        if meaning is None and node["name"] in self.class_names:
            self.builder.use_attribute(node["name"], self.unit)
        return self._plain(node) if meaning is None else self._reference(meaning)

    def _attr(self, node: Node) -> Node:
        if node["name"] in REFUSED_ATTRIBUTES:
            raise Refusal("internals", f"{node['name']} shows the interpreter's insides")
        meaning = self.meaning(node)
        if meaning is not None:
            return self._reference(meaning)
        if node["name"] in ON_THE_DISK and self._is_path(node["value"]):
            raise Refusal("outside-call", f"Path.{node['name']} uses the disk")
        self.builder.use_attribute(node["name"], self.unit)
        return self._plain(node)

    def _is_path(self, node: Node) -> bool:
        """Whether the text shows it. Any other path is stopped when the Run gets there."""
        if node["op"] == "binary":
            return self._is_path(node["left"])
        meaning = self.meaning(node["function"] if node["op"] == "call" else node)
        live = getattr(meaning, "live", None)
        return live is Path or isinstance(live, Path)

    def _check_not_shared(self, changed: Node, change: Node) -> None:
        root, by_method = root_of(changed), change["op"] == "call"
        if root["op"] != "name":
            return
        meaning = self.meaning(root)
        is_class = root["name"] == "cls" and self.unit.member is not None
        if isinstance(meaning, Namespace):
            inner = self.meaning(changed)
            shared = not by_method or isinstance(inner, Written) and is_container(inner.live)
        elif is_class or isinstance(meaning, Written) and meaning.node["op"] == "class":
            # A class's own `update` or `add` is a method like any other.
            shared = (
                not (by_method and root is changed) and "__init_subclass__" not in self._functions
            )
        else:
            shared = isinstance(meaning, Written) and may_change(change, meaning.live)
        if shared:
            problem = f"this changes {root['name']}, which all Runs share and no Run stores"
            raise Refusal("module-state", problem, _STATE_HELP)

    # Scopes

    @contextmanager
    def _inside(self, bindings: dict[str, list[Node]], name: str) -> Iterator[None]:
        imports = {b["name"] for each in bindings.values() for b in each if b["op"] == "import"}
        self._open.append((bindings, imports))
        self._functions.append(name)
        try:
            yield
        finally:
            self._open.pop()
            self._functions.pop()

    def function(self, node: Node) -> Node:
        """A function's `params` and `body`."""
        params = self.block(node["params"])
        with self._inside(locals_of(node), node["name"]):
            return {"params": params, "body": self.block(node["body"])}

    def _def(self, node: Node) -> Node:
        decorators = [each for each in node["decorators"] if not self._is_override(each)]
        for decorator in decorators:
            self._check_not_a_companion(node["name"], decorator.get("function", decorator))
        return self._plain(node, decorators=self.block(decorators), **self.function(node))

    def _check_not_a_companion(self, name: str, decorator: Node) -> None:
        if decorator["op"] == "attr" and decorator["name"] in ("undo", "reconcile", "compensated"):
            if isinstance(owner := self.meaning(decorator["value"]), Live):
                raise Refusal(
                    "unsupported",
                    f"{name} is the {decorator['name']} function of {owner.live.name}, not a step",
                    "Perdure calls it when it is due; to call it from a flow as well, put"
                    " @effect(...) or @component beneath its decorator",
                )

    def _is_override(self, decorator: Node) -> bool:
        """`typing.override` does nothing, and is missing from Python 3.11."""
        if decorator.get("name") != "override":
            return False
        root = root_of(decorator)
        live = self.unit.scope.visible().get(root.get("name", ""))
        live = live if root is decorator else getattr(live, "override", None)
        return getattr(live, "__module__", "") in ("typing", "typing_extensions")

    def _lambda(self, node: Node) -> Node:
        params = self.block(node["params"])
        with self._inside(locals_of(node), "<lambda>"):
            return self._plain(node, params=params)

    def _comprehension(self, node: Node) -> Node:
        first, *others = node["clauses"]
        later = [first["target"], *first["tests"], *others, node["value"]]
        if node["kind"] == "generator" and any(part["op"] == "await" for part in walk(*later)):
            raise Refusal(
                "unsupported",
                "an `await` makes this an async generator",
                "use a list comprehension",
            )
        source = self.convert(first["source"])
        with self._inside(locals_of(node), "<comprehension>"):
            return self._plain(
                node, clauses=[self._plain(first, source=source), *self.block(others)]
            )

    # Statements that the IR spells differently, or not at all

    def _field(self, node: Node) -> Node:
        if node["value"] is None:
            return {"op": "declare", "name": node["name"]}
        target = {"op": "name", "name": node["name"]}
        return {"op": "assign", "targets": [target], "value": self.convert(node["value"])}

    def _global(self, node: Node) -> Node:
        raise Refusal(
            "module-state", "`global` state is shared by all Runs and stored by none", _STATE_HELP
        )

    def _nonlocal(self, node: Node) -> Node:
        if not any(node["name"] in bindings for bindings, _ in self._open):
            problem = f"{node['name']} belongs to a function outside the flow"
            raise Refusal("module-state", problem, _STATE_HELP)
        return self._plain(node)

    def _class(self, node: Node) -> Node:
        raise Refusal(
            "unsupported", "a class cannot be defined inside a flow", "move it out of the function"
        )

    def _unsupported(self, node: Node) -> Node:
        raise Refusal("unsupported", f"{node['what']} cannot be used in a flow", node["help"])

    # Uses of attributes that are not spelled as one

    def _instance(self, node: Node) -> Node:
        for name in node["names"]:
            self.builder.use_attribute(name, self.unit)
        return self._plain(node)

    def _const(self, node: Node) -> Node:
        if node["type"] == "str" and "{" in node["value"]:
            for name in _FORMAT_ATTRIBUTE.findall(node["value"]):
                self.builder.use_attribute(name, self.unit, surely=False)
        return self._plain(node)

    # Calls

    def _call(self, node: Node) -> Node:
        function = node["function"]
        try:
            meaning = self.meaning(function)
            owner = self.meaning(function["value"]) if function["op"] == "attr" else None
        except Refusal:
            return self._plain(node)  # which reports it at the name
        std = meaning.name if isinstance(meaning, Std) else ""
        is_clock = isinstance(owner, Std) and function["name"] in _CLOCKS
        if (std in NEED_A_RUN or is_clock) and not self._open:
            raise Refusal(
                "not-constant",
                f"{std or function['name']} gives another answer each time, so this is no constant",
                "call it inside the flow",
            )
        if std in _WAITS:
            return self._wait(node, std)
        if std == "typing.cast" and len(node["args"]) == 2:
            return self.convert(node["args"][1])  # its type need not be one that a flow can use
        if std == "logging.getLogger" and [a.get("name") for a in node["args"]] == ["__name__"]:
            return self._plain(node, args=[])  # the source map gives the name back
        if std in _BY_NAME:
            self._use_named_attributes(node["args"][_BY_NAME[std]])
        for each in (meaning, owner):
            if isinstance(each, Live) and isinstance(each.live, type):
                self.builder.check_callable(each.live)
        return self._plain(node)

    def _use_named_attributes(self, names: list[Node]) -> None:
        for node in names:
            for name in (text_of(node) or "*").split("."):
                self.builder.use_attribute(name, self.unit)

    def _wait(self, node: Node, std: str) -> Node:
        """The type becomes a contract, so that senders can be checked without the source."""
        given = dict(zip(("name", "type", "extra"), node["args"]))
        given |= {keyword["name"]: keyword["value"] for keyword in node["keywords"]}
        starred = any(arg["op"] == "star" for arg in node["args"])
        if starred or "name" not in given or given.keys() - {"name", "type", "within"}:
            raise Refusal(
                "wait-type",
                "these are not a wait's arguments",
                f"write {std[8:]}(name, Type, within=...)",
            )
        hint = wait_types.live_type(self, given["type"]) if "type" in given else Any
        name = self.convert(given["name"])
        message = {
            "op": "message",
            "kind": _WAITS[std],
            "name": text_of(name),
            "contract": contract_of(
                hint, self.builder.class_namer(self.unit), self.unit.scope.visible()
            ),
        }
        keywords = self.block([k for k in node["keywords"] if k["name"] == "within"])
        return {
            "op": "call",
            "function": {"op": "std", "name": std},
            "args": [name, message],
            "keywords": keywords,
        }
