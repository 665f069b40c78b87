"""The expressions that `.flow` writes its own way, and the shortest name that is not ambiguous."""

from __future__ import annotations

import contextlib
import functools
import json
from collections.abc import Iterator
from typing import Any

from perdure_compiler.flow import spelling
from perdure_compiler.flow.contracts import SCHEMA_WORDS
from perdure_compiler.flow.spelling import write_name
from perdure_compiler.printers.types import Types
from perdure_compiler.printers.writer import (
    ATOM,
    AWAIT,
    BITS,
    INDENT,
    LOOSE,
    OR,
    Writer,
    Written,
)
from perdure_core.ir.bindings import locals_of
from perdure_core.ir.literals import value_of
from perdure_core.ir.nodes import Node, walk
from perdure_core.ir.reading import without_options

_TYPE_NAMES = {std: name for name, std in spelling.TYPE_NAMES.items()}
_SHORT_NAMES = {std: name for name, std in spelling.SHORT_NAMES.items() if write_name(name) == name}


def _json(value: Any, depth: int = 0) -> str:
    """On one line if that is short, and otherwise with a line for each part."""
    if isinstance(value, str):
        return f'"{spelling.write_text(value)}"'
    if isinstance(value, dict):
        ends, parts = "{}", [f"{_json(k)}: {_json(v, depth + 1)}" for k, v in value.items()]
    elif isinstance(value, list):
        ends, parts = "[]", [_json(item, depth + 1) for item in value]
    else:
        return json.dumps(value)
    if len(line := ", ".join(parts)) < 70:
        return ends[0] + line + ends[1]
    lines = "".join(f"{INDENT * (depth + 1)}{part},\n" for part in parts)
    return f"{ends[0]}\n{lines}{INDENT * depth}{ends[1]}"


class FlowExpressions(Writer):
    WORDS = {
        **{"None": "none", "True": "true", "False": "false", "=": ": ", "def": "function"},
        **{"elif": "else if", "except": "catch", "del": "delete", "nonlocal": "outer"},
    }

    def __init__(self, ir: Node) -> None:
        self.ir = ir
        self._variables: set[str] = set()
        self._in_type = False

    @functools.cached_property
    def types(self) -> Types:
        return Types(self.ir)

    @contextlib.contextmanager
    def within(self, root: Node) -> Iterator[None]:
        """Any variable or member anywhere in a definition counts as hiding its name."""
        for node in walk(root):
            self._variables.update(locals_of(node))
            if node["op"] in ("name", "declare", "def", "class", "absent") and node is not root:
                self._variables.add(node["name"])
            elif node["op"] == "field" and node["value"]:
                self._variables.add(node["name"])
        try:
            yield
        finally:
            self._variables = set()

    def identifier(self, name: str) -> str:
        return write_name(name)

    def annotation(self, node: Node) -> str:
        outer, self._in_type = self._in_type, True
        written = self.expression(node, OR)
        self._in_type = outer
        return written

    # Names

    def _is_free(self, name: str) -> bool:
        tables = self._variables, self.ir["definitions"], self.ir["steps"]
        return not any(name in table for table in (*tables, self.types.named))

    def _ref(self, node: Node) -> str:
        return "$def." * (node["name"] in self._variables) + write_name(node["name"])

    def _step(self, node: Node) -> str:
        name = node["name"]
        is_hidden = name in self._variables or name in self.ir["definitions"]
        return "$step." * is_hidden + write_name(name)

    def _std(self, node: Node) -> str:
        name = node["name"]
        for short in (self._in_type and _TYPE_NAMES.get(name), _SHORT_NAMES.get(name)):
            if short and self._is_free(short):
                return short
        return self._in_full(name)

    def _in_full(self, std: str) -> str:
        return std if self._is_free(std.partition(".")[0]) else f"$std.{std}"

    _contract = Writer._name

    def _attr(self, node: Node) -> Written:
        return f"{self.expression(node['value'], ATOM)}.{write_name(node['name'], after_dot=True)}"

    def _equals(self, node: Node) -> Written:
        """In a case, a name alone would match anything."""
        value = node["value"]
        if value["op"] in ("ref", "step"):
            return f"${'def' if value['op'] == 'ref' else 'step'}.{write_name(value['name'])}"
        return self._in_full(value["name"]) if value["op"] == "std" else super()._equals(node)

    def _capture(self, node: Node) -> Written:
        name = write_name(node["name"] or "_")
        return f"({name} := {self.expression(node['pattern'])})" if node["pattern"] else name

    # Literals

    def _const(self, node: Node) -> Written:
        if node["type"] in ("str", "surrogates"):
            return f'"{spelling.write_text(value_of(node))}"'
        if node["type"] == "bytes":
            return spelling.write_bytes(value_of(node))
        return super()._const(node)

    def _template(self, node: Node) -> str:
        parts = [
            spelling.write_text(value_of(part)) if part["op"] == "const" else self.expression(part)
            for part in node["parts"]
        ]
        return f'"{"".join(parts)}"'

    def _format(self, node: Node) -> str:
        conversion = f"!{node['conversion']}" if node["conversion"] else ""
        spec = self._prefixed(":", node["spec"])
        return f"${{{self.expression(node['value'], OR)}{conversion}{spec}}}"

    def _schema(self, node: Node) -> str:
        schema = node["value"]
        word = next(word for word, mark in SCHEMA_WORDS.items() if mark.items() <= schema.items())
        return f"{word}({_json({k: v for k, v in schema.items() if k not in SCHEMA_WORDS[word]})})"

    def _message(self, node: Node) -> str:
        return self.annotation(self.types.of_contract(node["contract"]))

    # Functions, steps and waits

    def _choose(self, node: Node) -> Written:
        test, then = (self.expression(node[part], OR) for part in ("test", "then"))
        return f"if {test} then {then} else {self.expression(node['otherwise'])}", LOOSE

    def _lambda(self, node: Node) -> Written:
        params = self.parameters(node["params"])
        return f"function({params}) => {self.expression(node['value'])}", LOOSE

    def _call(self, node: Node) -> Written:
        function = node["function"]
        if function["op"] == "attr" and function["name"] == "stage":
            staged = node | {"function": function["value"]}
            if without_options(staged["function"])["op"] == "step":
                return self._performed("stage", staged)
        return spelling.write_duration(node) or super()._call(node)

    def _performed(self, word: str, call: Node) -> Written:
        written = self.expression(call["function"], ATOM).removeprefix("$step.")
        return f"{word} {written}{self.arguments(call)}", AWAIT

    def _await(self, node: Node) -> Written:
        call = node["value"]
        callee = without_options(call["function"]) if call["op"] == "call" else {"op": ""}
        if callee["op"] == "step":
            is_effect = self.ir["steps"].get(callee["name"], {}).get("effect")
            return self._performed("effect" if is_effect else "call", call)
        if callee["op"] == "ref" and callee["name"] not in self.ir["steps"]:
            return self._performed("call", call)
        is_wait = callee["op"] == "std" and callee is call["function"]
        wait = self._wait(callee["name"], call["args"], call["keywords"]) if is_wait else None
        return (f"wait {wait}", LOOSE) if wait else super()._await(node)

    def _wait(self, std: str, args: list[Node], keywords: list[Node]) -> str | None:
        match std, args, keywords:
            case "asyncio.sleep", [delay], [] if delay["op"] != "star":
                return f"for {self.expression(delay, BITS)}"
            case _, _, [] | [{"name": "within"}]:
                deadline = "".join(self._deadline(keyword["value"]) for keyword in keywords)
            case _:
                return None
        match std, args:
            case "perdure.wait.until", [{"op": "lambda", "params": [], "value": condition}]:
                return f"until {self.expression(condition, OR)}{deadline}"
            case _, [name, {"op": "message", "kind": kind} as message]:
                of = f" of {self._message(message)}" if message["contract"] else ""
                return f"{kind} {self.expression(name, BITS)}{of}{deadline}"
        return None

    def _deadline(self, limit: Node) -> str:
        if limit.get("type") == "none":
            return " forever"
        return f" within {self.expression(limit, BITS)}"
