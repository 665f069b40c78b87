"""Site ids: names for the places where a flow can stand.

An id is `function/label~digest`: the function that holds the site, what it awaits, and a digest
of that expression. So no edit elsewhere changes it. Only identical awaits in one function are
told apart by order, and `step.options(site=...)` names one outright.
"""

from __future__ import annotations

import hashlib
from collections import Counter

from perdure_core.ir.literals import text_of
from perdure_core.ir.nodes import CHILD_FIELDS, FIELDS, Node, children, walk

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
    if callee["op"] == "call" and callee["function"].get("name") == "options":
        for keyword in callee["keywords"]:
            if keyword["name"] == "site" and (chosen := text_of(keyword["value"])):
                return chosen
        callee = callee["function"].get("value", callee)
    label = (callee.get("name") or callee["op"]).rpartition(".")[2]
    if callee["op"] == "std" and subject.get("args") and (message := text_of(subject["args"][0])):
        label = f"{label}:{message}"
    return f"{label}~{_digest(subject)}"


def _digest(subject: Node) -> str:
    shape = [
        [node["op"], len(children(node))]
        + [
            node[field]
            for field in FIELDS[node["op"]]
            if field not in (*CHILD_FIELDS[node["op"]], "site", "contract")
        ]
        for node in walk(subject)
    ]
    return hashlib.sha256(ascii(shape).encode()).hexdigest()[:6]
