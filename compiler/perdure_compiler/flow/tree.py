"""The grammar's rules for declarations and statements, as nodes.

Beyond the IR, a declaration has the `key` that it goes by and its `traits`, and a parameter has
an `annotation`. `component`, `effect`, `contract` and `keep` are declarations too.
"""

from __future__ import annotations

from typing import Any

from lark import Token, v_args

from perdure_compiler.flow import spelling
from perdure_compiler.flow.mistakes import Mistake
from perdure_compiler.flow.tree_expressions import Expressions, named, placed
from perdure_compiler.flow.tree_patterns import as_pattern
from perdure_core.ir import make
from perdure_core.ir.literals import literal
from perdure_core.ir.nodes import Node

Block = list[Node]


def _declared(op: str, name: Token, own_name: Token | None = None, **fields: Any) -> Node:
    key = named(name)
    own = named(own_name) if own_name else spelling.own_name(key)
    return placed(op, name, key=key, name=own, **fields)


def _target(node: Node, unpacks: bool = True) -> Node:
    stack = [node]
    while stack:
        part = stack.pop()
        if unpacks and part["op"] in ("tuple", "list"):
            stack += [item["value"] if item["op"] == "star" else item for item in part["items"]]
        elif part["op"] not in ("name", "attr", "index"):
            raise Mistake(part, "expected a name, a field or an item here", "`==` compares")
    return node


def _not_bare(members: Block) -> Block:
    for member in members:
        if member.get("bare"):
            raise Mistake(member, "expected this field's type", "write `name: Text`")
    return members


@v_args(inline=True)
class Tree(Expressions):
    def _listing(self, *nodes: Node) -> Block:
        return list(nodes)

    start = block = members = handlers = traits = _listing

    def _optional(self, node: Any) -> Any:
        return node

    result = own_name = annotation = default = _optional

    # Declarations

    def flow(self, name: Token, params: Block, result: Node, traits: Block, body: Block) -> Node:
        return _declared("flow", name, params=params, result=result, traits=traits, body=body)

    def component(self, name: Token, params: Block, result: Node | None, traits: Block) -> Node:
        return _declared("component", name, params=params, result=result, traits=traits)

    def effect(self, name: Token, params: Block, result: Node | None, traits: Block) -> Node:
        return _declared("effect", name, params=params, result=result, traits=traits)

    def use(self, name: Token, params: Block, result: Node, module: Node, traits: Block) -> Node:
        return _declared("use", name, params=params, result=result, module=module, traits=traits)

    def trait(self, name: Token, value: Node | None) -> Node:
        return placed("keyword", name, name=named(name), value=value)

    def constant(self, name: Token, value: Node) -> Node:
        return _declared("constant", name, value=value)

    def contract(self, name: Token, value: Node) -> Node:
        return _declared("contract", name, value=value)

    def data(self, name: Token, own_name: Token | None, given: Node) -> Node:
        return _declared("data", name, own_name, bases=given["args"], traits=given["keywords"])

    def keep(self, *names: Node) -> Node:
        return placed("keep", names[0], items=list(names))

    def function(self, name: Token, own: Token | None, params: Block, _: Any, body: Block) -> Node:
        return _declared("def", name, own, params=params, body=body) | {"async": False}

    def async_function(self, *parts: Any) -> Node:
        return self.function(*parts) | {"async": True}

    def decorated(self, decorator: Node, inner: Node) -> Node:
        return inner | {"decorators": [decorator, *inner["decorators"]]}

    def general_class(self, name: Token, own: Token | None, given: Any, body: Block) -> Node:
        parts = {"bases": given["args"], "keywords": given["keywords"]} if given else {}
        return _declared("class", name, own, body=_not_bare(body), **parts)

    def model(self, name: Token, own_name: Token | None, body: Block) -> Node:
        bases = [make.std(spelling.CLASS_WORDS["type"])]
        return _declared("class", name, own_name, bases=bases, body=_not_bare(body))

    def enumeration(self, name: Token, own_name: Token | None, body: Block) -> Node:
        bases = [make.std(spelling.CLASS_WORDS["enum"])]
        return _declared("class", name, own_name, bases=bases, body=body)

    def field(self, name: Token, annotation: Node, value: Node | None) -> Node:
        return placed("field", name, name=named(name), annotation=annotation, value=value)

    def member_value(self, *parts: Any) -> Node:
        return placed("assign", parts[0], targets=list(map(self.name, parts[:-1])), value=parts[-1])

    def bare_member(self, name: Token) -> Node:
        """In an `enum`, `open` is short for `open = "open"`."""
        return self.member_value(name, literal(named(name))) | {"bare": True}

    def absent(self, name: Token) -> Node:
        return placed("absent", name, name=named(name))

    # Statements

    def do(self, value: Node) -> Node:
        return placed("do", value, value=value)

    def assign(self, *parts: Node) -> Node:
        return placed("assign", parts[0], targets=list(map(_target, parts[:-1])), value=parts[-1])

    def update(self, target: Node, operator: Token, value: Node) -> Node:
        target = _target(target, unpacks=False)
        return placed("update", target, target=target, operator=operator[:-1], value=value)

    def declare(self, name: Token) -> Node:
        return placed("field", name, name=named(name))  # which is how `bindings` knows it

    def outer(self, name: Token) -> Node:
        return placed("nonlocal", name, name=named(name))

    def delete(self, target: Node) -> Node:
        return placed("delete", target, target=_target(target, unpacks=False))

    def return_(self, word: Token, value: Node | None) -> Node:
        return placed("return", word, value=value)

    def raise_(self, word: Token, value: Node | None, _: Token | None, cause: Node | None) -> Node:
        if cause and not value:
            raise Mistake(word, "expected an error before `from`", "write `raise Error from cause`")
        return placed("raise", word, value=value, cause=cause)

    def assert_(self, test: Node, message: Node | None) -> Node:
        return placed("assert", test, test=test, message=message)

    def jump(self, word: Token) -> Node:
        return placed(str(word), word)

    def if_(self, *parts: Any) -> Node:
        return placed("if", parts[0], branches=list(parts[:-1]), otherwise=parts[-1] or [])

    def branch(self, test: Node, body: Block) -> Node:
        return placed("branch", test, test=test, body=body)

    def while_(self, test: Node, body: Block, otherwise: Block | None) -> Node:
        return placed("while", test, test=test, body=body, otherwise=otherwise or [])

    def for_(self, target: Node, source: Node, body: Block, otherwise: Block | None) -> Node:
        blocks = {"body": body, "otherwise": otherwise or []}
        return placed("for", target, target=_target(target), source=source, **blocks)

    def with_(self, manager: Node, target: Node | None, body: Block) -> Node:
        return placed(
            "with", manager, manager=manager, target=target and _target(target), body=body
        )

    def async_for(self, *parts: Any) -> Node:
        return self.for_(*parts) | {"site": ""}

    def async_with(self, *parts: Any) -> Node:
        return self.with_(*parts) | {"site": ""}

    def scope(self, word: Token, *parts: Any) -> Node:
        for trait in parts[:-1]:
            if trait not in spelling.SCOPE_TRAITS:
                message = f"expected `final`, `speculative` or `{{`, found `{trait}`"
                raise Mistake(trait, message, "a scope has no name")
        flags = {str(trait): literal(True) for trait in parts[:-1]}
        manager = make.call(make.std("perdure.scope"), **flags)
        return placed("with", word, site="", manager=manager, body=parts[-1])

    def try_(self, body: Block, handlers: Block, otherwise: Any, last: Block | None) -> Node:
        kinds = {handler["groups"] for handler in handlers}
        if len(kinds) > 1:
            raise Mistake(handlers[-1], "`catch` and `catch*` cannot be mixed", "nest two `try`s")
        first = next(iter([*body, *handlers, *(last or [])]), {})
        if not handlers and (last is None or otherwise is not None):
            raise Mistake(first, "expected `catch` after this `try`", "add `catch Error { ... }`")
        blocks = {"body": body, "otherwise": otherwise or [], "finally": last or []}
        return placed("try", first, groups=True in kinds, handlers=handlers, **blocks)

    def handler(self, word: Token, kind: Any, _: Any, name: Token | None, body: Block) -> Node:
        if kind is None and (name or word != "catch"):
            raise Mistake(word, "expected the kind of error to catch", "any error is an Exception")
        bound = name and named(name)
        return placed("handler", word, groups=word != "catch", type=kind, name=bound, body=body)

    def match_(self, subject: Node, *cases: Node) -> Node:
        return placed("match", subject, subject=subject, cases=list(cases))

    def case(self, pattern: Node, guard: Node | None, body: Block) -> Node:
        return placed("case", pattern, pattern=as_pattern(pattern), guard=guard, body=body)
