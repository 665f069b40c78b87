"""Which names a block binds, and which it changes in place. For IR and for source trees."""

from __future__ import annotations

from collections.abc import Iterator

from perdure_core.ir.nodes import Node, children

MUTATORS = frozenset("""
    add append appendleft clear difference_update discard extend extendleft insert
    intersection_update move_to_end pop popitem popleft remove reverse rotate setdefault sort
    subtract symmetric_difference_update update
""".split())

_BIND_THEIR_NAME = (
    "def",
    "class",
    "import",
    "bind",
    "handler",
    "capture",
    "rest",
    "mapping",
    "field",
    "declare",
    "absent",
)


def target_names(target: Node | None) -> Iterator[str]:
    if target is None:
        return
    if target["op"] == "name":
        yield target["name"]
    elif target["op"] in ("tuple", "list", "star"):
        for item in children(target):
            yield from target_names(item)


def targets_of(node: Node) -> list[Node]:
    """What a node assigns to or deletes."""
    if node["op"] == "assign":
        return list(node["targets"])
    return (
        [node["target"]]
        if node["op"] in ("update", "delete", "for", "with") and node["target"]
        else []
    )


def own_nodes(body: list[Node]) -> Iterator[Node]:
    """A block's nodes in source order, without the insides of its functions and classes."""
    stack = body[::-1]
    while stack:
        node = stack.pop()
        yield node
        if node["op"] not in ("def", "class", "lambda"):
            stack += reversed(children(node))


def bindings_of(body: list[Node], params: list[Node] | None = None) -> dict[str, list[Node]]:
    """Each name that is local to a block, with the nodes that bind it."""
    found: dict[str, list[Node]] = {param["name"]: [param] for param in params or ()}
    outer = set()
    for node in own_nodes(body):
        op = node["op"]
        if op in ("global", "nonlocal"):
            outer.add(node["name"])
        elif op in _BIND_THEIR_NAME and node["name"]:
            binders = found.setdefault(node["name"], [])
            binders += [] if op == "field" and node["value"] is None else [node]
        for target in targets_of(node):
            for name in target_names(target):
                found.setdefault(name, []).append(node)
    return {name: nodes for name, nodes in found.items() if name not in outer}


def changed_in_place(node: Node) -> Iterator[Node]:
    """The objects that a node changes, as the expressions that lead to them."""
    stack = targets_of(node)
    while stack:
        target = stack.pop()
        if target["op"] in ("tuple", "list", "star"):
            stack += children(target)
        elif target["op"] in ("attr", "index"):
            yield target["value"]
    if node["op"] == "call" and node["function"]["op"] == "attr":
        if node["function"]["name"] in MUTATORS:
            yield node["function"]["value"]


def root_of(node: Node) -> Node:
    while node["op"] in ("attr", "index"):
        node = node["value"]
    return node


def changes_in(body: list[Node]) -> dict[str, list[Node]]:
    """For each name of a block, the nodes anywhere inside it that may change its value."""
    found: dict[str, list[Node]] = {}
    stack: list[tuple[Node, frozenset[str]]] = [(node, frozenset()) for node in reversed(body)]
    while stack:
        node, hidden = stack.pop()
        names = [r["name"] for r in map(root_of, changed_in_place(node)) if r["op"] == "name"]
        if node["op"] in ("global", "nonlocal"):
            names.append(node["name"])
        for name in set(names) - hidden:
            found.setdefault(name, []).append(node)
        if own := locals_of(node):
            hidden = hidden.union(own)
        stack += [(child, hidden) for child in reversed(children(node))]
    return found


def locals_of(node: Node) -> dict[str, list[Node]]:
    """The names that a function or a comprehension has to itself."""
    if node["op"] == "comprehension":
        return {name: [c] for c in node["clauses"] for name in target_names(c["target"])}
    if node["op"] in ("def", "flow", "lambda"):
        return bindings_of(node["body"] if "body" in node else [node["value"]], node["params"])
    return {}
