"""Names to references. A name is a variable, else a declaration, else part of the library."""

from __future__ import annotations

import difflib
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from datetime import datetime
from typing import Any

from perdure_compiler.diagnostics import INTO_A_STEP, Diagnostic, Refusal
from perdure_compiler.flow import spelling
from perdure_compiler.flow.contracts import SCHEMA_WORDS, written_schema
from perdure_compiler.flow.spelling import WAITS
from perdure_compiler.flow.standard import Borrowed
from perdure_compiler.python.sources import Source
from perdure_core.ir import make
from perdure_core.ir.allowlist import ALLOWED, NEED_A_RUN, REFUSED_ATTRIBUTES
from perdure_core.ir.bindings import bindings_of, changed_in_place, locals_of, root_of
from perdure_core.ir.literals import text_of
from perdure_core.ir.nodes import Node, rebuilt, walk
from perdure_core.ir.reading import without_options

_HABITS = {"True": "true", "False": "false", "None": "none", "null": "none"}
_HABITS |= {"String": "Text", "string": "Text", "Int": "Integer", "Bool": "Boolean"}
_HABITS |= {"Float": "Number", "Dict": "Map", "Optional": "`Type | none`"}


class Resolver:
    """The three tables hold a file's declarations, as the parser gave them."""

    def __init__(
        self,
        source: Source,
        definitions: dict[str, Node],
        steps: dict[str, Node],
        contracts: dict[str, Node],
        borrowed: Borrowed,
    ) -> None:
        self.problems: list[Diagnostic] = []
        #: Each wait's `message` node, with the type that its contract will be made from.
        self.messages: list[tuple[Node, Node | None]] = []
        self._source = source
        self._definitions = definitions
        self._steps = steps
        self._contracts = contracts
        self._borrowed = borrowed
        #: The variables of the functions that are open, innermost last.
        self._open: list[Collection[str]] = []
        #: In a class body, the names that it has bound so far.
        self._members: dict[str, Node] = {}
        self._in_type = False
        self._in_hash = False
        self._loops = 0
        self._may_wait = False

    def refuse(self, node: Node, refusal: Refusal, severity: str = "error") -> None:
        said = refusal.code, refusal.message, refusal.help
        self.problems.append(self._source.diagnostic(node, *said, severity))

    def convert(self, node: Node) -> Node:
        try:
            converted: Node = getattr(self, f"_{node['op']}", self._plain)(node)
            self._check_changes(converted)
            if converted["op"] == "module":
                problem = f"{converted['name']} is a module, not a value"
                raise Refusal("unsupported", problem, self._help_for(converted["name"]))
        except Refusal as refusal:
            self.refuse(node, refusal)
            converted = make.std("typing.Any")
        return converted | {"at": node.get("at")}

    def each(self, nodes: list[Node]) -> list[Node]:
        return [self.convert(node) for node in nodes]

    def type(self, node: Node | None) -> Node | None:
        """A type sees no variable, and may name a `contract`."""
        outer = self._open, self._members, self._in_type
        self._open, self._members, self._in_type = [], {}, True
        try:
            return node and self.convert(node)
        finally:
            self._open, self._members, self._in_type = outer

    def _plain(self, node: Node, **given: Any) -> Node:
        return rebuilt(node, self.convert, self.each, given)

    def _check_changes(self, node: Node) -> None:
        for root in map(root_of, changed_in_place(node)):
            if root["op"] == "ref" and self._is_plain_data(self._definitions[root["name"]]):
                problem = f"this changes {root['name']}, which all Runs share and no Run stores"
                raise Refusal("module-state", problem, "copy it into a variable first")

    def _is_plain_data(self, definition: Node) -> bool:
        changeable = ("list", "dict", "set", "comprehension")
        return definition["op"] == "constant" and definition["value"]["op"] in changeable

    # Names

    def _is_variable(self, name: str) -> bool:
        scopes = self._open or [self._members]
        return name == "__class__" or any(name in scope for scope in scopes)

    def _name(self, node: Node) -> Node:
        name: str = node["name"]
        if self._is_variable(name):
            return make.name(name)
        if self._in_type and name in self._contracts:
            return {"op": "contract", "name": name}
        if name in self._definitions or name in self._steps:
            return {"op": "ref" if name in self._definitions else "step", "name": name}
        if name in spelling.PRELUDE or name in spelling.MODULES:
            return self._library(spelling.PRELUDE.get(name, name))
        if key := self._borrowed.key_of(node):
            return {"op": "ref", "name": key}
        raise Refusal("unknown-name", f"{name} is not defined", self._help_for(name))

    def _help_for(self, name: str) -> str:
        if name in self._contracts:
            return "a contract describes arguments and messages; for a field, declare a `type`"
        if name == "pass":
            return "leave it out: a block may be empty"
        known = [*self._definitions, *self._steps, *spelling.PRELUDE]
        known += [variable for scope in self._open for variable in scope]
        close = [_HABITS[name]] if name in _HABITS else []
        # Finding a near miss reads every name, which a file full of mistakes cannot afford.
        if len(self.problems) < 20:
            close += sorted(each for each in ALLOWED if each.endswith(f".{name}"))
            close += difflib.get_close_matches(name[:100], known, 1)
        return f"did you mean {close[0]}?" if close else "declare it, or give it a value first"

    def _home(self, node: Node) -> Node:
        home, name = node["home"], node["name"]
        if home == "std":
            return self._library(name)
        if home == "local":
            return make.name(name)
        if name not in (self._steps if home == "step" else self._definitions):
            raise Refusal("unknown-name", f"${home}.{name} is not declared", "declare it")
        return {"op": "step" if home == "step" else "ref", "name": name}

    def _library(self, dotted: str) -> Node:
        if dotted in spelling.MODULES:
            return {"op": "module", "name": dotted}
        if dotted not in ALLOWED:
            module, _, member = dotted.partition(".")
            if module == "datetime" and hasattr(datetime, member):
                help = f"did you mean DateTime.{member}?"
                raise Refusal("unknown-name", f"{dotted} is not defined", help)
            raise Refusal("outside-call", f"{dotted} cannot be used in a flow", INTO_A_STEP)
        if dotted == "builtins.hash" and not self._in_hash:
            raise Refusal("outside-call", "hash differs between processes", "use zlib.crc32")
        return make.std(dotted)

    def _dotted(self, node: Node) -> Node | None:
        """What a name, or a module's member, refers to. None for anything else."""
        if node["op"] in ("name", "home"):
            return self._name(node) if node["op"] == "name" else self._home(node)
        owner = self._dotted(node["value"]) if node["op"] == "attr" else None
        if owner and owner["op"] == "module":
            return self._library(f"{owner['name']}.{node['name']}")
        return None

    def _attr(self, node: Node) -> Node:
        if node["name"] in REFUSED_ATTRIBUTES:
            raise Refusal("internals", f"{node['name']} shows the interpreter's insides")
        return self._dotted(node) or self._plain(node)

    def _capture(self, node: Node) -> Node:
        if node["pattern"] is None and node["name"] in self._definitions:
            problem = f"this matches anything, and names it {node['name']}"
            help = f"to compare with it, write $def.{node['name']}"
            self.refuse(node, Refusal("matches-anything", problem, help), "warning")
        return self._plain(node)

    # Scopes

    @contextmanager
    def _inside(self, node: Node) -> Iterator[None]:
        outer = self._in_hash, self._loops, self._may_wait
        if node["op"] != "comprehension":
            self._may_wait = node["op"] == "flow" or bool(node.get("async"))
        self._in_hash, self._loops = self._in_hash or node.get("name") == "__hash__", 0
        self._open.append(locals_of(node))
        try:
            yield
        finally:
            self._open.pop()
            self._in_hash, self._loops, self._may_wait = outer

    def _function(self, node: Node, **given: Any) -> Node:
        params = self.each(node["params"])
        with self._inside(node):
            return self._plain(node, params=params, **given)

    _lambda = _flow = _function

    def _def(self, node: Node) -> Node:
        return self._function(node, decorators=self.each(node["decorators"]))

    def _nonlocal(self, node: Node) -> Node:
        if not any(node["name"] in scope for scope in self._open[:-1]):
            problem = f"no function around it has a variable {node['name']}"
            raise Refusal("syntax", problem, "`outer` belongs in a nested function")
        return self._plain(node)

    def _while(self, node: Node) -> Node:
        self._loops += 1
        body = self.each(node["body"])
        self._loops -= 1
        return self._plain(node, body=body)

    _for = _while

    def _break(self, node: Node) -> Node:
        if not self._loops:
            raise Refusal("syntax", f"`{node['op']}` is outside any loop", "use `return`")
        return self._plain(node)

    _continue = _break

    def _comprehension(self, node: Node) -> Node:
        first, *others = node["clauses"]
        later = walk(*first["tests"], *others, node["value"])
        if node["kind"] == "generator" and any(part.get("site") is not None for part in later):
            raise Refusal("unsupported", "a generator cannot wait", "put it in [ ] instead")
        source = self.convert(first["source"])
        with self._inside(node):
            clauses = [self._plain(first, source=source), *self.each(others)]
            return self._plain(node, clauses=clauses)

    def _class(self, node: Node) -> Node:
        head, outer = self._plain(node, body=[]), self._members
        self._members = {}
        for member in node["body"]:
            own = [name for name, binders in bindings_of([member]).items() if binders]
            if member["op"] == "assign":
                targets = [make.name(target["name"]) for target in member["targets"]]
                converted = self._plain(member, targets=targets) | {"at": member["at"]}
            else:
                converted = self.convert(member)
            head["body"].append(converted)
            for name in [member["name"]] if member["op"] == "absent" else own:
                self._members.setdefault(name, member)
        self._members = outer
        return head

    def _field(self, node: Node) -> Node:
        if node["annotation"] is None:
            return {"op": "declare", "name": node["name"]}
        # `Date: Date | none` means the type, even below a field of that name.
        members = self._members
        self._members = {name: each for name, each in members.items() if each["op"] != "field"}
        annotation = self.convert(node["annotation"])
        self._members = members
        return self._plain(node, annotation=annotation)

    # Calls

    def _await(self, node: Node) -> Node:
        word, value = node.get("word", "await"), node["value"]
        if word != "stage" and not self._may_wait:
            problem = "only a flow or an `async function` can call a step or wait"
            raise Refusal("syntax", problem, "move this into one")
        if value["op"] != "call":
            return self._plain(node)
        written = without_options(value["function"])
        if word != "await" and written["op"] == "name" and written["name"] in self._steps:
            written |= {"op": "home", "home": "step"}  # even where a variable has its name
        known = len(self.problems)
        call = self.convert(value)
        if call["op"] != "call":
            return call
        if len(self.problems) == known:
            self._check_word(word, without_options(call["function"]))
        if word == "stage":
            return call | {"function": make.node("attr", value=call["function"], name="stage")}
        return self._plain(node, value=call)

    def _check_word(self, word: str, callee: Node) -> None:
        """A reviewer can rely on `effect` marking each effect that is called by name."""
        declared = self._steps[callee["name"]]["op"] if callee["op"] == "step" else None
        if word == "stage":
            if declared is None:
                problem = "`stage` must be followed by the name of a declared step"
                raise Refusal("wrong-word", problem, "declare it as an effect")
            return
        wanted = {"effect": "effect", "component": "call", None: word}[declared]
        if word != wanted:
            problem = f"{callee['name']} is {'an' if wanted == 'effect' else 'a'} {declared}"
            raise Refusal("wrong-word", problem, f"write `{wanted} {callee['name']}(...)`")
        if word == "effect" and declared is None:
            problem = "`effect` must be followed by the name of a declared effect"
            raise Refusal("wrong-word", problem, "write `call` or `await`")

    def _call(self, node: Node) -> Node:
        written = node["function"]
        if self._in_type and written["op"] == "name" and written["name"] in SCHEMA_WORDS:
            return {"op": "schema", "value": written_schema(node)}
        function = self.convert(written)
        std = function["name"] if function["op"] == "std" else ""
        is_clock = function["op"] == "attr" and function["name"] in ("now", "utcnow", "today")
        if not self._open and (std in NEED_A_RUN or is_clock and function["value"]["op"] == "std"):
            problem = f"{function['name']} gives another answer each time, so this is no constant"
            raise Refusal("not-constant", problem, "call it inside the flow")
        return self._wait(node, function) if std in WAITS else self._plain(node, function=function)

    def _wait(self, node: Node, function: Node) -> Node:
        args, keywords = node["args"], node["keywords"]
        is_spread = any(arg["op"] == "star" for arg in args)
        if is_spread or len(args) not in (1, 2) or any(k["name"] != "within" for k in keywords):
            help = 'write `wait signal "name" of Type within 2d`'
            raise Refusal("wait-type", "these are not a wait's arguments", help)
        name = self.convert(args[0])
        message = make.node("message", kind=WAITS[function["name"]], name=text_of(name))
        self.messages.append((message, self.type(args[1] if args[1:] else None)))
        return self._plain(node, function=function, args=[name, message])
