"""IR to Python syntax. A node's line number is its place in the Plan."""

from __future__ import annotations

import ast
from collections.abc import Callable
from typing import Any

from perdure_core.ir.literals import value_of
from perdure_core.ir.nodes import BINARY, COMPARISONS, Node, children, walk
from perdure_runtime.machine.code.patterns import Patterns
from perdure_runtime.machine.code.syntax import (
    at,
    call,
    const,
    declare,
    filled,
    function,
    load,
    make,
)
from perdure_runtime.machine.library.attributes import GUARDED, VIEWS

_BINARY = dict(
    zip(
        BINARY,
        (ast.Add, ast.Sub, ast.Mult, ast.Div, ast.FloorDiv, ast.Mod, ast.Pow, ast.MatMult)
        + (ast.LShift, ast.RShift, ast.BitAnd, ast.BitOr, ast.BitXor),
    )
)
_COMPARISONS = dict(
    zip(
        COMPARISONS,
        (ast.Eq, ast.NotEq, ast.Lt, ast.LtE, ast.Gt, ast.GtE, ast.Is, ast.IsNot, ast.In, ast.NotIn),
    )
)
_UNARY = {"+": ast.UAdd, "-": ast.USub, "~": ast.Invert, "not": ast.Not}
_PLACED = frozenset({"call", "await", "lambda", "comprehension", "index", "attr", "binary"})

#: These use up an iterator before they return, so it need not be one that can be stored.
_CONSUMERS = frozenset(
    {
        f"builtins.{name}"
        for name in "all any dict frozenset list max min next set sorted sum tuple".split()
    }
    | {"collections.Counter", "collections.deque", "math.fsum", "math.prod"}
)
_PASS_THROUGH = (
    "builtins.enumerate",
    "builtins.zip",
    "builtins.map",
    "builtins.filter",
    "hashlib.",
    "itertools.",
)


class Emitter:
    """`outside(node)` gives the global name for a `ref`, `std`, `step` or `message` node.

    `native(name)` gives that of the standard library's own version of a name, if there is one.
    `class_state` names the attributes that a class of the Plan gives a value.
    """

    def __init__(
        self,
        places: dict[int, int],
        outside: Callable[[Node], str],
        native: Callable[[str], str | None],
        class_state: frozenset[str],
    ) -> None:
        self._places = places
        self._outside = outside
        self._native = native
        self._class_state = class_state
        self._receiver: str | None = None
        self._awaits: dict[int, bool] = {}
        self.annotate: Callable[[Node], ast.expr] = self.expression

    def _waits(self, node: Node) -> bool:
        if id(node) not in self._awaits:
            inner = () if node["op"] == "def" else children(node)
            self._awaits[id(node)] = node.get("site") is not None or any(map(self._waits, inner))
        return self._awaits[id(node)]

    def block(self, statements: list[Node]) -> list[ast.stmt]:
        return [at(self._places[id(node)], self._statement(node)) for node in statements]

    def _optional(self, node: Node | None) -> Any:
        return None if node is None else self.expression(node)

    def _all(self, nodes: list[Node]) -> list[ast.expr]:
        return [self.expression(node) for node in nodes]

    def _statement(self, node: Node) -> ast.stmt:
        emit, block = self.expression, self.block
        match node["op"]:
            case "do":
                return ast.Expr(emit(node["value"]))
            case "assign":
                targets = [self._target(target) for target in node["targets"]]
                return make(ast.Assign, targets=targets, value=emit(node["value"]))  # type: ignore[no-any-return]
            case "update":
                return ast.AugAssign(
                    self._target(node["target"]), _BINARY[node["operator"]](), emit(node["value"])
                )
            case "declare":
                return declare(node["name"])
            case "nonlocal":
                return ast.Nonlocal([node["name"]])
            case "delete":
                return ast.Delete([self._target(node["target"], ast.Del)])
            case "return":
                return ast.Return(self._optional(node["value"]))
            case "raise":
                place = const(self._places[id(node)])
                if node["value"] is None:
                    marked = ast.Expr(call(".deliberate", call(".exception"), place))
                    return ast.If(const(True), [marked, ast.Raise(None, None)], [])
                return ast.Raise(
                    call(".deliberate", emit(node["value"]), place), self._optional(node["cause"])
                )
            case "assert":
                return ast.Assert(emit(node["test"]), self._optional(node["message"]))
            case "break":
                return ast.Break()
            case "continue":
                return ast.Continue()
            case "if":
                rest = block(node["otherwise"])
                for branch in reversed(node["branches"]):
                    chosen = ast.If(emit(branch["test"]), filled(block(branch["body"])), rest)
                    rest = [at(self._places[id(branch)], chosen)]
                return rest[0]
            case "while":
                return ast.While(
                    emit(node["test"]), filled(block(node["body"])), block(node["otherwise"])
                )
            case "for":
                return make(  # type: ignore[no-any-return]
                    ast.For if node["site"] is None else ast.AsyncFor,
                    target=self._target(node["target"]),
                    iter=emit(node["source"], consumed=not self._waits(node)),
                    body=filled(block(node["body"])),
                    orelse=block(node["otherwise"]),
                    site=node["site"],
                )
            case "with":
                item = ast.withitem(
                    emit(node["manager"]), node["target"] and self._target(node["target"])
                )
                cls = ast.With if node["site"] is None else ast.AsyncWith
                return make(cls, items=[item], body=filled(block(node["body"])), site=node["site"])  # type: ignore[no-any-return]
            case "try":
                cleanup = block(node["finally"])
                if cleanup or not node["handlers"]:
                    cleanup.insert(0, _pass_halt())
                return (ast.TryStar if node["groups"] else ast.Try)(
                    filled(block(node["body"])),
                    list(map(self._handler, node["handlers"])),
                    block(node["otherwise"]),
                    cleanup,
                )
            case "match":
                cases = [
                    ast.match_case(
                        Patterns(emit, self._outside).pattern(c["pattern"]),
                        self._optional(c["guard"]),
                        filled(block(c["body"])),
                    )
                    for c in node["cases"]
                ]
                return ast.Match(emit(node["subject"]), cases)
            case "def":
                return self.function(node["name"], node, node["async"])
            case "class":
                return self._class(node)
            case "field":
                target = ast.Name(node["name"], ast.Store())
                return ast.AnnAssign(
                    target, self.annotate(node["annotation"]), self._optional(node["value"]), 1
                )
        absent = call(".absent", const(node["name"]))
        return make(ast.Assign, targets=[ast.Name(node["name"], ast.Store())], value=absent)  # type: ignore[no-any-return]

    def function(self, name: str, node: Node, is_async: bool) -> ast.stmt:
        cls = ast.AsyncFunctionDef if is_async else ast.FunctionDef
        body = self.block(node["body"])
        if name == "__exit__":
            body.insert(0, _pass_halt())
        made = function(name, self._parameters(node["params"]), body, cls)
        made.decorator_list = [
            at(self._places[id(node)], each) for each in self._all(node.get("decorators", []))
        ]
        return at(self._places[id(node)], made)  # type: ignore[no-any-return]

    def _class(self, node: Node) -> ast.stmt:
        body: list[ast.stmt] = []
        for member in node["body"]:
            self._receiver = member["params"][0]["name"] if member.get("params") else None
            body += self.block([member])
            if member.get("name") in ("__exit__", "__aexit__") and _may_return_true(member):
                swallows = ast.Name("__perdure_swallows__", ast.Store())
                body.append(make(ast.Assign, targets=[swallows], value=load(".BaseException")))
        self._receiver = None
        return make(  # type: ignore[no-any-return]
            ast.ClassDef,
            name=node["name"],
            bases=self._all(node["bases"]),
            keywords=self._keywords(node),
            body=filled(body),
            decorator_list=[
                at(self._places[id(node)], load(".class_made")),
                *self._all(node["decorators"]),
            ],
            type_params=[],
        )

    def _handler(self, node: Node) -> ast.ExceptHandler:
        body, caught = self.block(node["body"]), node["type"]
        if caught is None or caught["op"] != "std" or caught["name"] == "builtins.BaseException":
            body.insert(0, _pass_halt())
        handler = ast.ExceptHandler(self._optional(caught), node["name"], filled(body))
        return at(self._places[id(node)], handler)  # type: ignore[no-any-return]

    def _parameters(self, params: list[Node]) -> ast.arguments:
        def named(kind: str) -> list[ast.arg]:
            return [ast.arg(param["name"]) for param in params if param["kind"] == kind]

        positional = [p["default"] for p in params if p["kind"] in ("positional", "either")]
        return ast.arguments(
            posonlyargs=named("positional"),
            args=named("either"),
            vararg=next(iter(named("star")), None),
            kwonlyargs=named("keyword"),
            kw_defaults=[self._optional(p["default"]) for p in params if p["kind"] == "keyword"],
            kwarg=next(iter(named("double_star")), None),
            defaults=self._all(list(filter(None, positional))),
        )

    def _keywords(self, node: Node) -> list[ast.keyword]:
        return [
            ast.keyword(each["name"], self.expression(each["value"])) for each in node["keywords"]
        ]

    def _target(self, node: Node, context: Any = ast.Store) -> Any:
        match node["op"]:
            case "attr":
                owner = self.expression(node["value"])
                may_be_class = getattr(owner, "id", "") != "self"
                if context is not ast.Load and may_be_class and node["name"] in self._class_state:
                    owner = call(".changeable", owner)
                return ast.Attribute(owner, node["name"], context())
            case "index":
                return ast.Subscript(
                    self.expression(node["value"]), self.expression(node["index"]), context()
                )
            case "tuple" | "list":
                return ast.Tuple([self._target(item, context) for item in node["items"]], context())
            case "star":
                return ast.Starred(self._target(node["value"], context), context())
            case "name":
                return ast.Name(node["name"], context())
        raise SyntaxError(f"cannot assign to a {node['op']}")

    def expression(self, node: Node, consumed: bool = False) -> ast.expr:
        """`consumed` says that the value is iterated at once, and never outlives an `await`."""
        made = self._expression(node, consumed)
        return at(self._places[id(node)], made) if node["op"] in _PLACED else made

    def _expression(self, node: Node, consumed: bool) -> ast.expr:
        emit = self.expression
        match node["op"]:
            case "name":
                return load(node["name"])
            case "const":
                return const(value_of(node))
            case "ref" | "std" | "step" | "message":
                return load(self._outside(node))
            case "call":
                return self._call(node, consumed)
            case "attr" if node["name"] in GUARDED and not (consumed and node["name"] in VIEWS):
                return call(".attribute", emit(node["value"]), const(node["name"]))
            case "attr" if node["name"] in ("digest", "hexdigest") and consumed:
                return ast.Attribute(emit(node["value"], consumed), node["name"], ast.Load())
            case "attr" | "index":
                return self._target(node, ast.Load)  # type: ignore[no-any-return]
            case "await":
                return make(ast.Await, value=emit(node["value"]), site=node["site"])  # type: ignore[no-any-return]
            case "slice":
                return ast.Slice(
                    *(self._optional(node[part]) for part in ("lower", "upper", "stride"))
                )
            case "binary":
                return ast.BinOp(
                    emit(node["left"]), _BINARY[node["operator"]](), emit(node["right"])
                )
            case "unary":
                return ast.UnaryOp(_UNARY[node["operator"]](), emit(node["value"]))
            case "logic":
                return ast.BoolOp(
                    ast.And() if node["operator"] == "and" else ast.Or(), self._all(node["values"])
                )
            case "compare":
                return self._compare(node)
            case "choose":
                return ast.IfExp(emit(node["test"]), emit(node["then"]), emit(node["otherwise"]))
            case "star":
                return ast.Starred(emit(node["value"], consumed=True), ast.Load())
            case "list":
                return ast.List(self._all(node["items"]), ast.Load())
            case "tuple":
                return ast.Tuple(self._all(node["items"]), ast.Load())
            case "set":
                return call(".set", ast.Tuple(self._all(node["items"]), ast.Load()))
            case "dict":
                keys = [self._optional(entry["key"]) for entry in node["entries"]]
                return ast.Dict(keys, [emit(entry["value"]) for entry in node["entries"]])
            case "template":
                return ast.JoinedStr(self._all(node["parts"]))
            case "format":
                conversion = ord(node["conversion"]) if node["conversion"] else -1
                return ast.FormattedValue(
                    emit(node["value"]), conversion, self._optional(node["spec"])
                )
            case "lambda":
                return ast.Lambda(self._parameters(node["params"]), emit(node["value"]))
            case "bind":
                return ast.NamedExpr(ast.Name(node["name"], ast.Store()), emit(node["value"]))
        return self._comprehension(node, consumed)

    def _compare(self, node: Node) -> ast.expr:
        links = node["links"]
        values = [self.expression(link["value"]) for link in links]
        if links[-1]["operator"] in ("in", "not in") and links[-1]["value"]["op"] == "set":
            values[-1] = ast.Set(values[-1].args[0].elts)  # type: ignore[attr-defined]
        operators = [_COMPARISONS[link["operator"]]() for link in links]
        return ast.Compare(self.expression(node["left"]), operators, values)

    def _comprehension(self, node: Node, consumed: bool) -> ast.expr:
        lazy = node["kind"] == "generator" and not consumed
        at_once = not lazy and not self._waits(node)
        clauses = [
            ast.comprehension(
                self._target(c["target"]),
                self.expression(c["source"], at_once),
                self._all(c["tests"]),
                0,
            )
            for c in node["clauses"]
        ]
        value = self.expression(node["value"])
        if node["kind"] == "dict":
            return ast.DictComp(self.expression(node["key"]), value, clauses)
        if node["kind"] == "generator":
            return make(ast.GeneratorExp, elt=value, generators=clauses, lazy=lazy)  # type: ignore[no-any-return]
        listed = at(self._places[id(node)], ast.ListComp(value, clauses))
        return call(".set", listed) if node["kind"] == "set" else listed

    def _call(self, node: Node, consumed: bool) -> ast.expr:
        callee, args = node["function"], node["args"]
        std = callee["name"] if callee["op"] == "std" else ""
        if std == "builtins.super" and not args and self._receiver:
            return call(self.expression(callee), load("__class__"), load(self._receiver))
        if std == "builtins.type" and len(args) == 1:
            return call(".type", self.expression(args[0]))
        at_once = not self._waits(node)
        passes_through = consumed and at_once and std.startswith(_PASS_THROUGH)
        native = self._native(std) if passes_through else None
        method = callee["name"] if callee["op"] == "attr" else ""
        is_join = method == "join" and callee["value"]["op"] == "const"
        consumes = at_once and (std in _CONSUMERS or is_join)
        return ast.Call(
            (
                load(native)
                if native
                else self.expression(callee, bool(method) and (consumed or "digest" in method))
            ),
            [
                self.expression(arg, passes_through or consumes and not index)
                for index, arg in enumerate(args)
            ],
            self._keywords(node),
        )


def _pass_halt() -> ast.stmt:
    return ast.Expr(call(".pass_halt"))


def _may_return_true(method: Node) -> bool:
    values = [node["value"] for node in walk(method) if node["op"] == "return" and node["value"]]
    return any(value["op"] != "const" or value_of(value) for value in values)
