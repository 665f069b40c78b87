"""Which function, class, constant and wait of one Plan is which of another."""

from __future__ import annotations

from collections import defaultdict
from typing import Any

from perdure_core.diff.sites import match_sites
from perdure_core.errors import UnstorableValue
from perdure_core.ir.nodes import Node, children, walk
from perdure_core.ir.reading import Spelling, listed, spelled
from perdure_core.link.names import class_path
from perdure_core.values.classes import family_of, fields_of
from perdure_runtime.evolution.migration import Blocked
from perdure_runtime.evolution.migration.outline import Outline
from perdure_runtime.machine.code.build import Code
from perdure_runtime.machine.frames import Halt

_CODE = ("def", "lambda", "comprehension", "class")


class Counterparts:
    def __init__(self, old: Outline, new: Outline) -> None:
        self.old, self.new = old, new
        self.sites = match_sites(old.plan, new.plan)
        self._new_code: defaultdict[tuple[int, str], list[Code]] = defaultdict(list)
        for code in new.program.code.by_name.values():
            self._new_code[_place_and_kind(code)].append(code)

    # Functions

    def code(self, name: str) -> Code:
        """Lambdas and comprehensions are stored by number, which an edit nearby can shift."""
        owner, was = name.partition("/")[0], self.old.program.code.by_name[name]
        if owner not in self.new.definitions:
            raise Blocked(f"it is inside {owner}, which the new Plan lacks")
        place, kind = _place_and_kind(was)
        node = self._node(self.old.nodes[place - 1], owner)
        found = self._new_code[self.new.places[id(node)], kind] if node else []
        found = [each for each in found if each.name == name] or found
        if len(found) != 1:
            what = {"<lambda>": "a lambda", "<genexpr>": "a generator", "": "a comprehension"}
            title = what.get(kind, f"the function {kind}")
            raise Blocked(f"it holds {title} of {owner} that has no sure match in the new Plan")
        return found[0]

    def _node(self, node: Node, owner: str) -> Node | None:
        if node is self.old.definitions[owner]:
            found = self.new.definitions[owner]
            return found if found["op"] == node["op"] else None
        outer = _outer(self.old, node)
        new_outer = self._node(outer, owner)
        if new_outer is None:
            return None
        olds, news = _code_in(outer), _code_in(new_outer)
        for key in (_as_written, _by_role):
            wanted = key(self.old, node)
            was = [id(each) for each in olds if key(self.old, each) == wanted]
            now = [each for each in news if key(self.new, each) == wanted]
            if wanted and len(was) == len(now):
                return now[was.index(id(node))]
        return None

    def place(self, place: int) -> int:
        """For the line of an error: the same place if its definition is as it was, or the top."""
        origin = self.old.plan.source.origin_at(place)
        if origin is None or origin.name not in self.new.definitions:
            return 0
        was, now = self.old.definitions[origin.name], self.new.definitions[origin.name]
        return self.new.places[id(now)] + (place - origin.first) * (was == now)

    # What a checkpoint refers to by name

    def shared(self, name: str) -> str:
        kind, _, own = name.partition(" ")
        if kind == "message":
            return self._message(name)
        if kind == "step" and name not in self.new.program.shared:
            raise Blocked(f"it holds the step {own}, which the new Plan lacks")
        if kind != "ref":
            return name
        owner = class_path(own.partition("/")[0])[0]
        if name not in self.new.program.shared:
            raise Blocked(f"it holds {own.partition('/')[0]}, which the new Plan lacks")
        was, now = self.old.definitions[owner], self.new.definitions[owner]
        if was["op"] == "flow" and was["compensated"] != now.get("compensated"):
            raise Blocked(f"it is inside {owner}, whose `compensated` step has changed")
        is_named = was["op"] != "constant" and "/" not in own
        is_named = is_named and callable(self.old.program.shared[name])
        if not is_named and self._content(self.old, name, owner) != self._content(
            self.new, name, owner
        ):
            raise Blocked(f"it holds the constant {own.partition('/')[0]}, which has changed")
        return name

    def _content(self, side: Outline, name: str, owner: str) -> Any:
        try:
            return side.program.codec.encode(side.program.shared[name])
        except (UnstorableValue, Halt):  # it holds functions, say
            return side.with_needs(side.definitions[owner])

    def _message(self, name: str) -> str:
        """A wait's contract is stored under a digest of it."""
        old, new = self.old.program, self.new.program
        if name in new.shared:
            return name
        kind, wanted, _ = next(each for each in old.messages if each[2] is old.shared[name])
        found = [contract for *key, contract in new.messages if key == [kind, wanted]]
        if len(found) != 1:
            raise Blocked(f"its wait for {kind} {wanted!r} has no sure match in the new Plan")
        return next(key for key, value in new.shared.items() if value is found[0])

    # Classes

    def check_class(self, name: str) -> None:
        """Whether the instances of the old class are whole instances of the new one."""
        was, now = self.old.program.class_named(name), self.new.program.class_named(name)
        problem = None
        if not isinstance(now, type) or family_of(was) != family_of(now):
            problem = "is another kind of class"
        elif set(fields_of(was)) - set(fields_of(now)) and set(fields_of(now)) - set(
            fields_of(was)
        ):
            problem = "has lost one field and gained another" if family_of(was) != "enum" else None
        if problem is None:
            before, after = _members(self.old, name), _members(self.new, name)
            for member, annotation in after.items():
                if member not in before and not annotation:
                    problem = f"now sets {member!r} when it is made"
                elif before.get(member, annotation) != annotation:
                    problem = f"has another type for {member!r}"
        if problem:
            raise Blocked(f"it holds a {name}, which {problem}")


def _members(side: Outline, name: str) -> dict[str, Spelling]:
    """A class's fields with their types, and with no type what its constructor sets."""
    found: dict[str, Spelling] = {}
    pending = [side.definitions[class_path(name)[0]]]
    seen: set[str] = set()
    while pending:
        for node in walk(pending.pop()):
            if node["op"] == "class":
                bases = {b["name"] for b in walk(*node["bases"]) if b["op"] == "ref"} - seen
                seen |= bases
                pending += [side.definitions[base] for base in bases]
            elif node["op"] == "field":
                found[node["name"]] = spelled(node["annotation"])
            elif node["op"] == "def" and node["name"] in ("__init__", "__post_init__"):
                targets = (t for each in walk(node) for t in walk(*each.get("targets", ())))
                for target in targets:
                    if target["op"] == "attr":
                        found.setdefault(target["name"], ())
    return found


def _place_and_kind(code: Code) -> tuple[int, str]:
    """The functions made from comprehensions are numbered, and the number means nothing."""
    name = code.code.co_name
    return code.code.co_firstlineno, "" if name[:2] == ".c" else name


def _outer(side: Outline, node: Node) -> Node:
    """The nearest function, class or comprehension around a node, or else its definition."""
    while parent := side.parent(node):
        node = parent
        if node["op"] in _CODE:
            break
    return node


def _code_in(outer: Node) -> list[Node]:
    found, stack = [], children(outer)[::-1]
    while stack:
        node = stack.pop()
        if node["op"] in _CODE:
            found.append(node)
        else:
            stack += children(node)[::-1]
    return found


def _as_written(side: Outline, node: Node) -> Spelling:
    return spelled(node)


def _by_role(side: Outline, node: Node) -> Spelling:
    """The same name and parameters or, for a lambda, the same use. Its body may differ."""
    if node["op"] in ("def", "class"):
        return node["op"], node["name"], node.get("async"), spelled(*node.get("params", ()))
    user = side.parent(node)
    if node["op"] != "lambda" or user is None:
        return ()
    if user["op"] == "keyword":
        return user["name"], spelled(*node["params"])
    beside = listed(user.get("function")) or user.get("targets") or []
    return spelled(*beside, *node["params"]) if beside else ()
