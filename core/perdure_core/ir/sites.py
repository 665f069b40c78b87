"""Site ids: names for the places where a flow can stand.

An id is `function/label~digest`: the function that holds the site, what it awaits, and a digest
of that expression. So no edit elsewhere changes it. Only identical awaits in one function are
told apart by order, and `step.options(site=...)` names one outright.
"""

from __future__ import annotations

import hashlib
from collections import Counter

from perdure_core.ir.literals import text_of
from perdure_core.ir.nodes import Node, children
from perdure_core.ir.reading import spelled, without_options

_SUBJECT = {"await": "value", "with": "manager", "for": "source"}


def assign_sites(definitions: dict[str, Node]) -> None:
    for name, definition in definitions.items():
        used: Counter[str] = Counter()
        stack = [(name, definition)]
        while stack:
            path, node = stack.pop()
            if node["op"] in ("def", "class") and node is not definition:
                path = f"{path}.{node['name']}"
            if node.get("site") is not None:
                site = f"{path}/{_name(node[_SUBJECT[node['op']]])}"
                used[site] += 1
                node["site"] = site if used[site] == 1 else f"{site}#{used[site]}"
            stack += [(path, child) for child in reversed(children(node))]


def _name(subject: Node) -> str:
    callee = subject["function"] if subject["op"] == "call" else subject
    performer = without_options(callee)
    for keyword in callee["keywords"] if performer is not callee else ():
        if keyword["name"] == "site" and (chosen := text_of(keyword["value"])):
            return chosen
    callee = performer
    label = (callee.get("name") or callee["op"]).rpartition(".")[2]
    if callee["op"] == "std" and subject.get("args") and (message := text_of(subject["args"][0])):
        label = f"{label}:{message}"
    digest = hashlib.sha256(ascii(spelled(subject)).encode()).hexdigest()
    return f"{label}~{digest[:6]}"
