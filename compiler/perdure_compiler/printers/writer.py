"""The operators, collections and statements that `.flow` and Python write alike."""

from __future__ import annotations

import abc
from collections.abc import Iterable

from perdure_core.ir.literals import value_of
from perdure_core.ir.nodes import Node

# How tightly an expression holds together.
LOOSE, OR, AND, NOT, COMPARE, BITS = range(6)
SIGNED, POWER, AWAIT, ATOM = range(11, 15)
_BINARY = {"|": 5, "^": 6, "&": 7, "<<": 8, ">>": 8, "+": 9, "-": 9, "**": POWER}
_BINARY |= dict.fromkeys(("*", "/", "//", "%", "@"), 10)
_BRACKETS = {"list": ("[", "]"), "generator": ("(", ")")}

INDENT = "    "
#: An expression's text and how tightly it holds. Text alone is an atom.
Written = str | tuple[str, int]
Lines = list[str]
#: One part of a compound statement: its first line and the lines under it.
Clause = tuple[str, Lines]


def indented(lines: Lines) -> Lines:
    return [INDENT + part if part else "" for line in lines for part in line.split("\n")]


class Writer(abc.ABC):
    """A method named after an operation writes it."""

    #: The words that differ, by their Python spelling.
    WORDS: dict[str, str] = {}

    @abc.abstractmethod
    def identifier(self, name: str) -> str: ...

    @abc.abstractmethod
    def compound(self, *clauses: Clause) -> Lines: ...

    def word(self, python: str) -> str:
        return self.WORDS.get(python, python)

    def expression(self, node: Node, needs: int = LOOSE) -> str:
        written: Written = getattr(self, f"_{node['op']}")(node)
        if isinstance(written, str):
            return written
        return written[0] if written[1] >= needs else f"({written[0]})"

    def listed(self, nodes: Iterable[Node]) -> str:
        return ", ".join([self.expression(node) for node in nodes])

    def block(self, statements: list[Node]) -> Lines:
        lines: Lines = []
        for statement in statements:
            written = getattr(self, f"_{statement['op']}")(statement)
            lines += [written] if isinstance(written, str) else written
        return lines

    def _prefixed(self, prefix: str, node: Node | None) -> str:
        return prefix + self.expression(node) if node else ""

    # Expressions

    def _const(self, node: Node) -> Written:
        if node["type"] in ("none", "bool"):
            return self.word(repr(value_of(node)))
        if node["type"] in ("int", "float", "complex"):
            text = node["value"].replace("inf", "1e999")
            return text, SIGNED if text[0] == "-" else AWAIT
        return "..." if node["type"] == "ellipsis" else repr(value_of(node))

    def _name(self, node: Node) -> Written:
        return self.identifier(node["name"])

    def _attr(self, node: Node) -> Written:
        return f"{self.expression(node['value'], ATOM)}.{node['name']}"

    def _index(self, node: Node) -> Written:
        index = node["index"]
        items = index["items"] if index["op"] == "tuple" and index["items"] else [index]
        comma = "," * (len(items) == 1 and items[0] is not index)
        return f"{self.expression(node['value'], ATOM)}[{self.listed(items)}{comma}]"

    def _slice(self, node: Node) -> Written:
        parts = [node["lower"], node["upper"], *filter(None, [node["stride"]])]
        return ":".join(self.expression(part, OR) if part else "" for part in parts)

    def _binary(self, node: Node) -> Written:
        holds = _BINARY[node["operator"]]
        left, right = (AWAIT, SIGNED) if holds == POWER else (holds, holds + 1)
        sides = self.expression(node["left"], left), self.expression(node["right"], right)
        return f" {node['operator']} ".join(sides), holds

    def _unary(self, node: Node) -> Written:
        sign, holds = ("not ", NOT) if node["operator"] == "not" else (node["operator"], SIGNED)
        return sign + self.expression(node["value"], holds), holds

    def _logic(self, node: Node) -> Written:
        holds = OR if node["operator"] == "or" else AND
        values = [self.expression(value, holds + 1) for value in node["values"]]
        return f" {node['operator']} ".join(values), holds

    def _compare(self, node: Node) -> Written:
        links = map(self.expression, node["links"])
        return " ".join([self.expression(node["left"], BITS), *links]), COMPARE

    def _link(self, node: Node) -> Written:
        return f"{node['operator']} {self.expression(node['value'], BITS)}"

    def _call(self, node: Node) -> Written:
        return self.expression(node["function"], ATOM) + self.arguments(node)

    def arguments(self, call: Node) -> str:
        given = [*call["args"], *call["keywords"]]
        is_generator = len(given) == 1 and given[0].get("kind") == "generator"
        return self.listed(given) if is_generator else f"({self.listed(given)})"

    def _keyword(self, node: Node) -> Written:
        if node["name"] is None:
            return "**" + self.expression(node["value"], BITS)
        return self.identifier(node["name"]) + self.word("=") + self.expression(node["value"])

    def _star(self, node: Node) -> Written:
        return "*" + self.expression(node["value"], BITS)

    def _list(self, node: Node) -> Written:
        return f"[{self.listed(node['items'])}]"

    def _tuple(self, node: Node) -> Written:
        return f"({self.listed(node['items'])}{',' * (len(node['items']) == 1)})"

    def _set(self, node: Node) -> Written:
        return f"{{{self.listed(node['items']) or '*()'}}}"

    def _dict(self, node: Node) -> Written:
        return f"{{{self.listed(node['entries'])}}}"

    def _entry(self, node: Node) -> Written:
        if node["key"] is None:
            return "**" + self.expression(node["value"], BITS)
        return f"{self.expression(node['key'], OR)}: {self.expression(node['value'])}"

    def _comprehension(self, node: Node) -> Written:
        opener, closer = _BRACKETS.get(node["kind"], ("{", "}"))
        key = f"{self.expression(node['key'], OR)}: " if node["key"] else ""
        clauses = " ".join(map(self.expression, node["clauses"]))
        return f"{opener}{key}{self.expression(node['value'], OR)} {clauses}{closer}"

    def _clause(self, node: Node) -> Written:
        tests = "".join(f" if {self.expression(test, OR)}" for test in node["tests"])
        return f"for {self.target(node['target'])} in {self.expression(node['source'], OR)}{tests}"

    def _bind(self, node: Node) -> Written:
        return f"({self.identifier(node['name'])} := {self.expression(node['value'])})"

    def _await(self, node: Node) -> Written:
        return "await " + self.expression(node["value"], ATOM), AWAIT

    def target(self, node: Node) -> str:
        is_pair = node["op"] == "tuple" and len(node["items"]) > 1
        return self.listed(node["items"]) if is_pair else self.expression(node)

    def _param(self, node: Node) -> Written:
        """A parameter of a flow or a step may come with its `type`, already written."""
        stars = {"star": "*", "double_star": "**"}.get(node["kind"], "")
        annotation = f": {node['type']}" if node.get("type") else ""
        default = self._prefixed(" = ", node["default"])
        return stars + self.identifier(node["name"]) + annotation + default

    def parameters(self, params: list[Node]) -> str:
        written, previous = [], ""
        for param in params:
            written += ["/"] * (previous == "positional" != param["kind"])
            written += ["*"] * (param["kind"] == "keyword" and previous not in ("star", "keyword"))
            written.append(self.expression(param))
            previous = param["kind"]
        return ", ".join(written + ["/"] * (previous == "positional"))

    # Patterns

    def _equals(self, node: Node) -> Written:
        return self.expression(node["value"])

    def _sequence(self, node: Node) -> Written:
        return f"[{self.listed(node['patterns'])}]"

    def _mapping(self, node: Node) -> Written:
        pairs = zip(node["keys"], node["patterns"])
        entries = [f"{self.expression(key)}: {self.expression(value)}" for key, value in pairs]
        entries += ["**" + self.identifier(node["name"])] if node["name"] else []
        return f"{{{', '.join(entries)}}}"

    def _instance(self, node: Node) -> Written:
        pairs = zip(node["names"], node["named"])
        named = [{"op": "keyword", "name": name, "value": value} for name, value in pairs]
        return f"{self.expression(node['type'], ATOM)}({self.listed(node['patterns'] + named)})"

    def _rest(self, node: Node) -> Written:
        return "*" + self.identifier(node["name"] or "_")

    def _alternatives(self, node: Node) -> Written:
        return " | ".join(self.expression(each, BITS + 1) for each in node["patterns"]), BITS

    # Statements

    def _do(self, node: Node) -> str:
        return self.expression(node["value"])

    def _assign(self, node: Node) -> str:
        return " = ".join([*map(self.target, node["targets"]), self.expression(node["value"])])

    def _update(self, node: Node) -> str:
        target, value = self.expression(node["target"]), self.expression(node["value"])
        return f"{target} {node['operator']}= {value}"

    def _nonlocal(self, node: Node) -> str:
        return f"{self.word('nonlocal')} {self.identifier(node['name'])}"

    def _delete(self, node: Node) -> str:
        return f"{self.word('del')} {self.expression(node['target'])}"

    def _return(self, node: Node) -> str:
        return "return" + self._prefixed(" ", node["value"])

    def _raise(self, node: Node) -> str:
        return (
            "raise" + self._prefixed(" ", node["value"]) + self._prefixed(" from ", node["cause"])
        )

    def _assert(self, node: Node) -> str:
        return f"assert {self.expression(node['test'])}" + self._prefixed(", ", node["message"])

    def _break(self, node: Node) -> str:
        return str(node["op"])

    _continue = _break

    def header(self, node: Node) -> str:
        """The first line of a loop, a `with`, a branch, a handler or a case."""
        waits = "async " if node.get("site") is not None else ""
        match node["op"]:
            case "for":
                return (
                    f"{waits}for {self.target(node['target'])} in {self.expression(node['source'])}"
                )
            case "with":
                manager = self.expression(node["manager"], OR)
                return f"{waits}with {manager}" + self._prefixed(" as ", node["target"])
            case "handler":
                name = f" as {self.identifier(node['name'])}" if node["name"] else ""
                star = "*" if node.get("groups") else ""
                return self.word("except") + star + self._prefixed(" ", node["type"]) + name
            case "case":
                return f"case {self.expression(node['pattern'])}" + self._prefixed(
                    " if ", node["guard"]
                )
        return f"{'while' if node['op'] == 'while' else 'if'} {self.expression(node['test'])}"

    def _headed(self, node: Node) -> Clause:
        return self.header(node), self.block(node["body"])

    def _otherwise(self, node: Node) -> list[Clause]:
        return [("else", self.block(node["otherwise"]))] if node.get("otherwise") else []

    def _while(self, node: Node) -> Lines:
        return self.compound(self._headed(node), *self._otherwise(node))

    _for = _with = _branch = _handler = _case = _while

    def _if(self, node: Node) -> Lines:
        first, *others = map(self._headed, node["branches"])
        later = [(self.word("elif") + head.removeprefix("if"), body) for head, body in others]
        return self.compound(first, *later, *self._otherwise(node))

    def _try(self, node: Node) -> Lines:
        handlers = [self._headed(each | {"groups": node["groups"]}) for each in node["handlers"]]
        last = [("finally", self.block(node["finally"]))] if node["finally"] or not handlers else []
        body = self.block(node["body"])
        return self.compound(("try", body), *handlers, *self._otherwise(node), *last)

    def _match(self, node: Node) -> Lines:
        return self.compound(
            (f"match {self.expression(node['subject'])}", self.block(node["cases"]))
        )

    def declared_as(self, node: Node) -> str:
        """A top-level definition comes with the `key` that the Plan knows it by."""
        return self.identifier(node["name"])

    def _decorated(self, node: Node, header: str) -> Lines:
        decorators = ["@" + self.expression(decorator) for decorator in node["decorators"]]
        return decorators + self.compound((header, self.block(node["body"])))

    def _def(self, node: Node) -> Lines:
        signature = f"{self.declared_as(node)}({self.parameters(node['params'])})"
        return self._decorated(node, f"{'async ' * node['async']}{self.word('def')} {signature}")

    def _class(self, node: Node) -> Lines:
        given = self.listed([*node["bases"], *node["keywords"]])
        return self._decorated(node, f"class {self.declared_as(node)}{f'({given})' * bool(given)}")

    def annotation(self, node: Node) -> str:
        return self.expression(node)

    def _field(self, node: Node) -> str:
        typed = f"{self.identifier(node['name'])}: {self.annotation(node['annotation'])}"
        return typed + self._prefixed(" = ", node["value"])
