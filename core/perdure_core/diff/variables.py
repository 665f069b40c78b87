"""What one line does to variables: which it reads, binds, changes in place, or makes share."""

from __future__ import annotations

from collections.abc import Iterator

from perdure_core.diff.lines import NAMING, Line, callee_of, last_name
from perdure_core.ir.bindings import target_names, targets_of
from perdure_core.ir.nodes import Node, children

_READING_METHODS = frozenset("""
    copy count debug endswith error exception format get index info isoformat items join keys lower
    model_dump quantize replace split startswith strip title upper values warning
""".split())
_READING_NAMES = frozenset("""
    builtins.abs builtins.bool builtins.float builtins.int builtins.isinstance builtins.len
    builtins.print builtins.repr builtins.round builtins.str decimal.Decimal json.dumps
    logging.debug logging.error logging.exception logging.info logging.warning perdure.publish
""".split())
_SPEAKING = frozenset("print publish debug error exception info warning".split())
#: With all of `itertools`, these make objects that merely reading can change.
_FRAGILE = frozenset("""
    aiter as_completed defaultdict enumerate filter finditer iter LifoQueue map PriorityQueue Queue
    reversed zip
""".split())
#: These use an iterator up, and leave none behind.
_CONSUMING = frozenset("all any dict frozenset join list max min set sorted sum tuple".split())
_CONSTRUCTORS = ("__init__", "__new__", "__post_init__", "model_post_init")


def is_lazy(node: Node) -> bool:
    return bool(node["op"] == "lambda" or node.get("kind") == "generator")


def _targets(line: Line) -> list[Node]:
    """What it assigns to outright. An update or a `del` also reads its target."""
    return targets_of(line.node) if line.kind in ("assign", "for", "with") else []


def _plain_targets(target: Node) -> Iterator[Node]:
    if target["op"] == "name":
        yield target
    elif target["op"] in ("tuple", "list", "star"):
        for part in children(target):
            yield from _plain_targets(part)


def read(line: Line) -> Iterator[str]:
    stored = {id(node) for target in _targets(line) for node in _plain_targets(target)}
    for node in line.nodes:
        if node["op"] in ("name", "nonlocal") and id(node) not in stored:
            yield node["name"]


def bound(line: Line) -> Iterator[str]:
    targets = targets_of(line.node) if line.nodes else []  # an `else` shares its loop's node
    yield from (name for target in targets for name in target_names(target))
    for node in line.nodes:
        if node["op"] in NAMING and node["op"] != "name" and node["name"]:
            yield node["name"]


def _only_reads(call: Node) -> bool:
    callee = callee_of(call)
    if callee["op"] == "attr":
        return callee["name"] in _READING_METHODS
    return bool(
        callee["op"] == "step" or callee["op"] == "std" and callee["name"] in _READING_NAMES
    )


def only_speaks(line: Line) -> bool:
    """A `print`, a log or a `publish`."""
    calls = [node for node in line.nodes if node["op"] == "call"]
    if line.kind != "do" or line.sites or not calls or calls[0] is not line.node["value"]:
        return False
    return last_name(callee_of(calls[0])) in _SPEAKING and all(map(_only_reads, calls))


def keeps_fragile(line: Line) -> bool:
    """Whether it may leave behind an object that reading changes, such as an iterator."""
    stack = [node for node in line.nodes if node["op"] in ("bind", "param")]
    if line.kind in ("assign", "update", "return", "do", "field", "constant"):
        stack.append(line.node)
    while stack:
        node = stack.pop()
        if node.get("kind") == "generator" or _makes_fragile(node):
            return True
        if node["op"] == "comprehension":
            stack.append(node["value"])
        elif node["op"] != "call" or last_name(node["function"]) not in _CONSUMING:
            stack += children(node)
    return False


def _makes_fragile(node: Node) -> bool:
    return last_name(node) in _FRAGILE or node["op"] == "std" and "itertools." in node["name"]


def changes_when_read(line: Line) -> bool:
    """Whether it changes its object from within a member whose use looks like mere reading."""
    member = line
    while member.parent and member.parent.kind != "class":
        member = member.parent
    if member is line or member.kind != "def" or member.parent is None:
        return False
    name = member.node["name"]
    is_unseen = name in _READING_METHODS or name.startswith("__") or member.node["decorators"]
    is_own = not set(member.named("param")[:1]).isdisjoint(mutated(line))
    return bool(is_unseen) and name not in _CONSTRUCTORS and is_own


def _reachable(node: Node) -> Iterator[str]:
    """The variables whose objects a value may hold. Values cross a step as copies."""
    stack = [node]
    while stack:
        node = stack.pop()
        if node["op"] in ("name", "bind"):
            yield node["name"]
        is_fresh = node["op"] in ("template", "compare") or (
            node["op"] == "call" and _only_reads(node) and callee_of(node)["op"] != "attr"
        )
        stack += () if is_fresh else children(node)


def mutated(line: Line) -> Iterator[str]:
    """The variables whose objects the line may change in place."""
    if line.kind in ("update", "delete"):
        yield from _reachable(line.node["target"])
    for target in _targets(line):
        plain = set(target_names(target))
        yield from (name for name in _reachable(target) if name not in plain)
        if target["op"] in ("tuple", "list") and len(plain) < len(target["items"]):
            yield from sorted(plain)  # `a, a.b = ...`
    for node in line.nodes:
        if node["op"] == "call" and not _only_reads(node):
            yield from _reachable(node)


def shared(line: Line) -> Iterator[str]:
    """The variables that may share an object once the line has run."""
    if line.kind == "case" and line.parent:
        yield from (*bound(line), *_reachable(line.parent.node["subject"]))
    elif line.kind in ("assign", "update"):
        yield from _reachable(line.node)
    elif line.kind in ("for", "with"):
        source = line.node["source" if line.kind == "for" else "manager"]
        yield from (*bound(line), *_reachable(source))
    for node in line.nodes:
        if node["op"] == "bind" or node["op"] == "call" and not _only_reads(node):
            yield from _reachable(node)
