"""The grammar's rules for expressions, as nodes.

Beyond the IR there is `home`, a name that says where it lives, and an `await` has the `word` that
it was written with: `call`, `effect`, `stage` or `await`.
"""

from __future__ import annotations

import ast
from typing import Any

from lark import Token, Transformer, v_args

from perdure_compiler.flow import spelling
from perdure_compiler.flow.mistakes import Mistake, position
from perdure_core.ir import make
from perdure_core.ir.literals import literal
from perdure_core.ir.nodes import FIELDS, PARAMETER_KINDS, Node

Nodes = list[Node]
WORDS = {"true": True, "false": False, "none": None, "...": ...}


def placed(op: str, where: Token | Node, /, **fields: Any) -> Node:
    node = make.node(op, **fields) if op in FIELDS else {"op": op, **fields}
    node["at"] = position(where)
    return node


def named(token: Token) -> str:
    return spelling.read_name(str(token))


def _constant(value: Any, where: Token) -> Node:
    return literal(value) | {"at": position(where)}


def _unescaped(token: Token, written: str) -> str:
    try:
        return spelling.read_text(written)
    except ValueError as error:
        raise Mistake(
            token, f"{error} means nothing in a text", "write a backslash as \\\\"
        ) from None


def _awaited(std: str, where: Token | Node, /, *args: Node, **keywords: Node) -> Node:
    call = make.call(make.std(std), *args, **keywords) | {"at": position(where)}
    return placed("await", where, site="", value=call)


def _gathered(op: str, items: tuple[Node, ...]) -> Node:
    return placed(op, items[0] if items else {}, **{next(iter(FIELDS[op])): list(items)})


def _comprehension(kind: str, key: Node | None, value: Node, *clauses: Node) -> Node:
    return placed("comprehension", value, kind=kind, key=key, value=value, clauses=list(clauses))


@v_args(inline=True)
class Expressions(Transformer[Token, Any]):
    # Literals and names

    def name(self, token: Token) -> Node:
        return placed("name", token, name=named(token))

    def home(self, home: Token, name: Token) -> Node:
        return placed("home", name, home=home[1:], name=named(name))

    def word(self, token: Token) -> Node:
        return _constant(WORDS[token], token)

    def number(self, token: Token) -> Node:
        try:
            return _constant(ast.literal_eval(str(token)), token)
        except (SyntaxError, ValueError):
            help = "drop any leading zero or stray _, and write a huge number in hex"
            raise Mistake(token, "this is not a number", help) from None

    def duration(self, token: Token) -> Node:
        try:
            return spelling.read_duration(token) | {"at": position(token)}
        except ValueError:
            raise Mistake(token, "this is not a duration", "use each unit once: 1h30m") from None

    def bytes(self, token: Token) -> Node:
        text = _unescaped(token, token[2:-1])
        if not token.isascii() or max(text, default="") > "\xff":
            raise Mistake(token, "bytes are written in ASCII", "write any other byte as \\xNN")
        return _constant(text.encode("latin-1"), token)

    def string(self, quote: Token, *pieces: Any) -> Node:
        parts: Nodes = []
        texts: list[str] = []
        for piece in pieces:
            if isinstance(piece, Token) and piece.type == "TEXT":
                texts.append(_unescaped(piece, piece.value))
                continue
            parts += [_constant("".join(texts), quote)] if texts else []
            parts += [] if isinstance(piece, Token) else [piece]
            texts = []
        if any(part["op"] == "format" for part in parts):
            return placed("template", quote, parts=parts)
        return parts[0] if parts else _constant("", quote)

    def placeholder(self, value: Node, conversion: Token | None, spec: Node | None) -> Node:
        if conversion is not None and conversion not in ("r", "s", "a"):
            raise Mistake(conversion, "expected `r`, `s` or `a` after `!`", "or leave the `!` out")
        if spec is not None and spec["op"] == "const":
            spec = placed("template", spec, parts=[spec] if spec["value"] else [])
        return placed("format", value, value=value, conversion=str(conversion or ""), spec=spec)

    # Operators

    def group(self, inner: Node) -> Node:
        return inner | {"grouped": True}

    def binary(self, left: Node, operator: Token, right: Node) -> Node:
        return placed("binary", left, operator=str(operator), left=left, right=right)

    def unary(self, operator: Token, value: Node) -> Node:
        return placed("unary", operator, operator=str(operator), value=value)

    def any_of(self, *values: Node) -> Node:
        return placed("logic", values[0], operator="or", values=list(values))

    def all_of(self, *values: Node) -> Node:
        return placed("logic", values[0], operator="and", values=list(values))

    def compare(self, left: Node, *links: Node) -> Node:
        return placed("compare", left, left=left, links=list(links))

    def link(self, *parts: Any) -> Node:
        return placed("link", parts[0], operator=" ".join(parts[:-1]), value=parts[-1])

    def choose(self, test: Node, then: Node, otherwise: Node) -> Node:
        return placed("choose", test, test=test, then=then, otherwise=otherwise)

    def bind(self, name: Token, value: Node) -> Node:
        return placed("bind", name, name=named(name), value=value)

    def star(self, value: Node) -> Node:
        return placed("star", value, value=value)

    # Steps and waits

    def perform(self, word: Token, value: Node) -> Node:
        if word != "await" and value["op"] != "call":
            raise Mistake(value, "expected `(` after this", f"write `{word} name(arguments)`")
        return placed("await", word, site="", word=str(word), value=value)

    def message_kind(self, word: Token) -> Token:
        return word

    def deadline(self, word: Token | None = None, limit: Node | None = None) -> dict[str, Node]:
        return {} if word is None else {"within": limit or _constant(None, word)}

    def wait_message(self, kind: Token, name: Node, of: Node | None, deadline: Node) -> Node:
        return _awaited(f"perdure.wait.{kind}", kind, name, *filter(None, [of]), **deadline)

    def wait_until(self, condition: Node, deadline: Node) -> Node:
        return _awaited("perdure.wait.until", condition, self.lambda_([], condition), **deadline)

    def wait_for(self, delay: Node) -> Node:
        return _awaited("asyncio.sleep", delay, delay)

    # Calls and functions

    def attribute(self, value: Node, name: Token) -> Node:
        return placed("attr", name, value=value, name=named(name))

    def call(self, function: Node, arguments: Node) -> Node:
        return placed("call", function, function=function, **arguments)

    def arguments(self, *given: Node) -> Node:
        args: Nodes = []
        keywords: Nodes = []
        names = set()
        for node in given:
            if node["op"] != "keyword":
                if keywords and node["op"] != "star":
                    raise Mistake(node, "expected a named argument", "put the unnamed ones first")
                args.append(node)
            elif node["name"] and node["name"] in names:
                raise Mistake(node, f"{node['name']} is given twice", "keep one")
            else:
                keywords.append(node)
                names.add(node["name"])
        return {"args": args, "keywords": keywords}

    def keyword(self, name: Token, value: Node) -> Node:
        return placed("keyword", name, name=named(name), value=value)

    def keyword_spread(self, value: Node) -> Node:
        return placed("keyword", value, value=value)

    def lambda_(self, params: Nodes, value: Node) -> Node:
        return placed("lambda", value, params=params, value=value)

    def parameter(self, name: Token, annotation: Node | None, default: Node | None = None) -> Node:
        given = {"kind": "either", "annotation": annotation, "default": default}
        return placed("param", name, name=named(name), **given)

    def rest_parameter(self, name: Token, annotation: Node | None) -> Node:
        return self.parameter(name, annotation) | {"kind": "star"}

    def named_rest_parameter(self, name: Token, annotation: Node | None) -> Node:
        return self.parameter(name, annotation) | {"kind": "double_star"}

    def keywords_follow(self) -> Node:
        return {"kind": "star"}

    def positions_end(self) -> Node:
        return {"kind": "/"}

    def parameters(self, *given: Node) -> Nodes:
        params: dict[str, Node] = {}
        after_star, last = False, None
        for param in given:
            if param["kind"] == "/":
                for earlier in params.values():
                    earlier["kind"] = (
                        "positional" if earlier["kind"] == "either" else earlier["kind"]
                    )
            elif "name" in param:
                if after_star and param["kind"] == "either":
                    param["kind"] = "keyword"
                if params.setdefault(param["name"], param) is not param:
                    raise Mistake(param, f"two parameters are named {param['name']}", "rename one")
                if last is not None and not _may_follow(last, param):
                    help = "write the required ones, those with defaults, *rest and then **named"
                    raise Mistake(param, f"{param['name']} cannot follow {last['name']}", help)
                last = param
            after_star = after_star or param["kind"] == "star"
        return list(params.values())

    # Collections

    def index(self, value: Node, index: Node) -> Node:
        index = _gathered("tuple", (index,)) if index["op"] == "star" else index
        return placed("index", value, value=value, index=index)

    def index_by_tuple(self, value: Node, *items: Node) -> Node:
        return self.index(value, _gathered("tuple", items))

    def stride(self, value: Node | None = None) -> Node | None:
        return value

    def slice(self, lower: Node | None, upper: Node | None, stride: Node | None) -> Node:
        return placed("slice", lower or upper or {}, lower=lower, upper=upper, stride=stride)

    def entry(self, key: Node, value: Node) -> Node:
        return placed("entry", key, key=key, value=value)

    def entry_spread(self, value: Node) -> Node:
        return placed("entry", value, value=value)

    def clause(self, target: Node, source: Node, *tests: Node) -> Node:
        return placed("clause", target, target=target, source=source, tests=list(tests))

    def generator(self, *parts: Node) -> Node:
        return _comprehension("generator", None, *parts)

    def list_comprehension(self, *parts: Node) -> Node:
        return _comprehension("list", None, *parts)

    def set_comprehension(self, *parts: Node) -> Node:
        return _comprehension("set", None, *parts)

    def dict_comprehension(self, *parts: Node) -> Node:
        return _comprehension("dict", *parts)

    def tuple_(self, *items: Node) -> Node:
        return _gathered("tuple", items)

    def list_(self, *items: Node) -> Node:
        return _gathered("list", items)

    def set_(self, *items: Node) -> Node:
        return _gathered("set", items)

    def dict_(self, *entries: Node) -> Node:
        return _gathered("dict", entries)


def _may_follow(last: Node, param: Node) -> bool:
    if last["kind"] == param["kind"] and "star" in param["kind"]:
        return False
    if param["kind"] == "either" and last["default"] and not param["default"]:
        return False
    return PARAMETER_KINDS.index(last["kind"]) <= PARAMETER_KINDS.index(param["kind"])
