"""libcst expressions to source-tree nodes."""

from __future__ import annotations

import ast
import unicodedata
import warnings
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import libcst as cst

from perdure_core.ir.literals import literal, text_of, value_of
from perdure_core.ir.nodes import Node, walk

OPERATORS = {
    **{"Add": "+", "Subtract": "-", "Multiply": "*", "Divide": "/", "FloorDivide": "//"},
    **{"Modulo": "%", "Power": "**", "MatrixMultiply": "@", "LeftShift": "<<", "RightShift": ">>"},
    **{"BitAnd": "&", "BitOr": "|", "BitXor": "^", "And": "and", "Or": "or"},
    **{"Plus": "+", "Minus": "-", "BitInvert": "~", "Not": "not"},
    **{"Equal": "==", "NotEqual": "!=", "LessThan": "<", "LessThanEqual": "<="},
    **{"GreaterThan": ">", "GreaterThanEqual": ">=", "Is": "is", "IsNot": "is not"},
    **{"In": "in", "NotIn": "not in"},
}
_KEYWORD_CONSTANTS = {"None": None, "True": True, "False": False}


def identifier(name: cst.Name) -> str:
    """Python compares names in this normal form."""
    return name.value if name.value.isascii() else unicodedata.normalize("NFKC", name.value)


def unsupported(what: str, help: str) -> Node:
    return {"op": "unsupported", "what": what, "help": help}


def _evaluate(spelling: str) -> Any:
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # Python has already warned of odd escapes
        return ast.literal_eval(spelling)


def _operator(node: cst.CSTNode) -> str:
    return OPERATORS[type(node).__name__]


class Expressions:
    def __init__(self, module: cst.Module, positions: Mapping[cst.CSTNode, Any]) -> None:
        self._module = module
        self._positions = positions

    def placed(self, node: Node, origin: cst.CSTNode) -> Node:
        """`at` is the line, the column, and the width on that line."""
        span = self._positions.get(origin)
        if span is not None:
            width = span.end.column - span.start.column if span.end.line == span.start.line else 200
            node["at"] = [span.start.line, span.start.column, width]
        return node

    def expression(self, node: cst.CSTNode) -> Node:
        return self.placed(self._convert(node), node)

    def optional(self, node: cst.CSTNode | None) -> Node | None:
        return None if node is None else self.expression(node)

    def _convert(self, node: cst.CSTNode) -> Node:
        convert = self.expression
        match node:
            case cst.Name():
                if node.value in _KEYWORD_CONSTANTS:
                    return literal(_KEYWORD_CONSTANTS[node.value])
                return {"op": "name", "name": identifier(node)}
            case cst.Attribute():
                return {"op": "attr", "value": convert(node.value), "name": identifier(node.attr)}
            case cst.Call():
                return {"op": "call", "function": convert(node.func), **self.arguments(node.args)}
            case cst.Integer() | cst.Float() | cst.Imaginary() | cst.SimpleString():
                return literal(_evaluate(node.value))
            case cst.Ellipsis():
                return literal(...)
            case cst.Await():
                return {"op": "await", "site": "", "value": convert(node.expression)}
            case cst.BinaryOperation():
                sides = {"left": convert(node.left), "right": convert(node.right)}
                return {"op": "binary", "operator": _operator(node.operator), **sides}
            case cst.UnaryOperation():
                operand = convert(node.expression)
                return {"op": "unary", "operator": _operator(node.operator), "value": operand}
            case cst.BooleanOperation():
                operator, left = _operator(node.operator), convert(node.left)
                chained = left["op"] == "logic" and left["operator"] == operator
                values = [*(left["values"] if chained else [left]), convert(node.right)]
                return {"op": "logic", "operator": operator, "values": values}
            case cst.Comparison():
                links = [
                    {
                        "op": "link",
                        "operator": _operator(c.operator),
                        "value": convert(c.comparator),
                    }
                    for c in node.comparisons
                ]
                return {"op": "compare", "left": convert(node.left), "links": links}
            case cst.IfExp():
                arms = {"then": convert(node.body), "otherwise": convert(node.orelse)}
                return {"op": "choose", "test": convert(node.test), **arms}
            case cst.Subscript():
                return {"op": "index", "value": convert(node.value), "index": self._subscript(node)}
            case cst.Index():
                return (
                    {"op": "star", "value": convert(node.value)}
                    if node.star
                    else convert(node.value)
                )
            case cst.Slice():
                lower, upper, stride = map(self.optional, (node.lower, node.upper, node.step))
                return {"op": "slice", "lower": lower, "upper": upper, "stride": stride}
            case cst.List() | cst.Tuple() | cst.Set():
                return {
                    "op": type(node).__name__.lower(),
                    "items": list(map(convert, node.elements)),
                }
            case cst.Element():
                return convert(node.value)
            case cst.StarredElement():
                return {"op": "star", "value": convert(node.value)}
            case cst.Dict():
                return {"op": "dict", "entries": list(map(convert, node.elements))}
            case cst.DictElement() | cst.StarredDictElement():
                key = self.optional(getattr(node, "key", None))
                return {"op": "entry", "key": key, "value": convert(node.value)}
            case cst.ListComp() | cst.SetComp() | cst.GeneratorExp():
                kind = {cst.ListComp: "list", cst.SetComp: "set"}.get(type(node), "generator")
                return self._comprehension(kind, node.for_in, None, node.elt)
            case cst.DictComp():
                return self._comprehension("dict", node.for_in, node.key, node.value)
            case cst.Lambda():
                return {
                    "op": "lambda",
                    "params": self.parameters(node.params),
                    "value": convert(node.body),
                }
            case cst.NamedExpr():
                return {
                    "op": "bind",
                    "name": convert(node.target)["name"],
                    "value": convert(node.value),
                }
            case cst.FormattedString():
                return _joined(self._template(node, node.parts), always=False)
            case cst.ConcatenatedString():
                return self._concatenation(node)
            case cst.Yield():
                return unsupported("`yield`", "return a list, or write a generator expression")
        return unsupported(f"this syntax ({type(node).__name__})", "write it as Python 3.11 would")

    def arguments(self, args: Sequence[cst.Arg]) -> dict[str, list[Node]]:
        found: dict[str, list[Node]] = {"args": [], "keywords": []}
        for arg in args:
            value = self.expression(arg.value)
            if arg.keyword or arg.star == "**":
                name = identifier(arg.keyword) if arg.keyword else None
                found["keywords"].append({"op": "keyword", "name": name, "value": value})
            else:
                found["args"].append({"op": "star", "value": value} if arg.star else value)
        return found

    def parameters(self, params: cst.Parameters) -> list[Node]:
        groups = {
            "positional": params.posonly_params,
            "either": params.params,
            "star": [params.star_arg],
            "keyword": params.kwonly_params,
            "double_star": [params.star_kwarg],
        }
        return [
            {
                "op": "param",
                "name": identifier(p.name),
                "kind": kind,
                "default": self.optional(p.default),
            }
            for kind, group in groups.items()
            for p in group
            if isinstance(p, cst.Param)
        ]

    def annotation(self, node: cst.BaseExpression) -> Node:
        return self._unquoted(self.expression(node))

    def _unquoted(self, node: Node) -> Node:
        """Read forward references, so that `"Order"` and `Order` are one annotation."""
        if (text := text_of(node)) is not None:
            try:
                inner = self._unquoted(self.expression(cst.parse_expression(text.strip())))
            except cst.ParserSyntaxError:
                return node
            for part in walk(inner):
                part["at"] = node.get("at")
            return inner
        if node["op"] == "binary":
            return node | {side: self._unquoted(node[side]) for side in ("left", "right")}
        if node["op"] in ("tuple", "list"):
            return node | {"items": list(map(self._unquoted, node["items"]))}
        if node["op"] == "index" and node["value"].get("name") == "Annotated":
            items = node["index"].get("items", [])
            items[:1] = map(self._unquoted, items[:1])
        elif node["op"] == "index" and node["value"].get("name") != "Literal":
            return node | {"index": self._unquoted(node["index"])}
        return node

    def _subscript(self, node: cst.Subscript) -> Node:
        items = [self.expression(element.slice) for element in node.slice]
        alone = len(items) == 1 and not isinstance(node.slice[0].comma, cst.Comma)
        return items[0] if alone and items[0]["op"] != "star" else {"op": "tuple", "items": items}

    def _comprehension(
        self, kind: str, clause: cst.CompFor | None, key: cst.CSTNode | None, value: cst.CSTNode
    ) -> Node:
        clauses = []
        while clause is not None:
            if clause.asynchronous:
                return unsupported("`async for` in a comprehension", "write it as a loop")
            source, target = self.expression(clause.iter), self.expression(clause.target)
            tests = [self.expression(condition.test) for condition in clause.ifs]
            clauses.append({"op": "clause", "source": source, "target": target, "tests": tests})
            clause = clause.inner_for_in
        results = {"key": self.optional(key), "value": self.expression(value)}
        return {"op": "comprehension", "kind": kind, "clauses": clauses, **results}

    def _concatenation(self, node: cst.BaseExpression) -> Node:
        pieces: list[Node] = []
        while isinstance(node, cst.ConcatenatedString):
            pieces.append(self.expression(node.left))
            node = node.right
        pieces.append(self.expression(node))
        if pieces[0].get("type") == "bytes":
            return literal(b"".join(map(value_of, pieces)))
        return _joined((part for p in pieces for part in p.get("parts", [p])), always=False)

    def _template(
        self, string: cst.FormattedString, parts: Sequence[cst.BaseFormattedStringContent]
    ) -> list[Node]:
        found: list[Node] = []
        text = ""
        for part in [*parts, None]:
            if isinstance(part, cst.FormattedStringText):
                text += part.value
                continue
            found.append(literal(_template_text(text, "r" in string.prefix.lower())))
            text = ""
            if isinstance(part, cst.FormattedStringExpression):
                found += self._field(string, part)
        return found

    def _field(
        self, string: cst.FormattedString, part: cst.FormattedStringExpression
    ) -> list[Node]:
        conversion, spec, label = part.conversion or "", None, []
        if part.format_spec is not None:
            spec = _joined(self._template(string, part.format_spec), always=True)
        if part.equal is not None:
            written = (
                part.whitespace_before_expression,
                part.expression,
                part.whitespace_after_expression,
                part.equal,
            )
            label = [literal("".join(map(self._module.code_for_node, written)))]
            conversion = conversion or ("r" if spec is None else "")
        value = self.expression(part.expression)
        return [*label, {"op": "format", "value": value, "conversion": conversion, "spec": spec}]


def _template_text(spelling: str, raw: bool) -> str:
    """What the text between two fields of an f-string means."""
    text = spelling.replace("{{", "{").replace("}}", "}")
    if raw or "\\" not in text:
        return text
    odd = (len(text) - len(text.rstrip("\\"))) % 2  # a backslash just before a field is itself
    escaped = "".join(
        "\\'" if piece == "'" else piece for piece in _escapes_and_characters(text + "\\" * odd)
    )
    return str(_evaluate(f"'''{escaped}'''"))


def _escapes_and_characters(text: str) -> Iterable[str]:
    characters = iter(text)
    return (c + next(characters) if c == "\\" else c for c in characters)


def _joined(parts: Iterable[Node], always: bool) -> Node:
    """A template with adjacent text merged, or a plain string when it has no field."""
    merged: list[Node] = []
    for part in parts:
        if part["op"] != "const":
            merged.append(part)
        elif merged and merged[-1]["op"] == "const":
            merged[-1] = literal(value_of(merged[-1]) + value_of(part))
        elif value_of(part):
            merged.append(part)
    if not always and all(part["op"] == "const" for part in merged):
        return merged[0] if merged else literal("")
    return {"op": "template", "parts": merged}
