"""Constants that other code has changed, which no reading of their own source would show.

A Plan computes each constant from its source. If the process holds another value, the flow would
not mean what it means in Python.
"""

from __future__ import annotations

import enum
import marshal
import math
import sys
from collections import deque
from collections.abc import Iterator, Mapping, Sized
from pathlib import Path
from typing import Any

from perdure_core.contracts.formats import format_of
from perdure_core.ir.nodes import Node, children, deep_recursion, walk
from perdure_core.ir.plan import Origin, Plan
from perdure_core.values.classes import family_of, fields_of
from perdure_core.values.instances import attributes_of
from perdure_core.values.kinds import PathInFlow

_SCALARS = (type(None), bool, int, str, bytes, bytearray, complex)
_DISPLAYS = ("dict", "entry", "list", "tuple", "set", "constant")
_PYC_HEADER = 16


def patched_constants(
    plan: Plan, live: dict[str, Any], computed: dict[str, Any]
) -> list[tuple[str, int]]:
    """Each one's name, and its place in the Plan."""
    definitions, found = plan.ir["definitions"], []
    with deep_recursion():
        for origin in (origin for origin in plan.source.origins if origin.name in live):
            for name, node, *values in _values(origin, definitions, live, computed):
                if _same(*values):
                    continue
                if _follows_set_order(node, definitions) and _same_size(*values):
                    continue
                found.append((name, origin.first))
    # Then the source is newer than the live values, and it is what the Plan is made from.
    is_stale = found and any(map(_ran_old_bytecode, {o.module for o in plan.source.origins}))
    return [] if is_stale else found


def _values(
    origin: Origin, definitions: dict[str, Node], live: dict[str, Any], computed: dict[str, Any]
) -> Iterator[tuple[str, Node, Any, Any]]:
    node, ours, theirs = definitions[origin.name], live[origin.name], computed[origin.name]
    if node["op"] == "constant":
        yield origin.qualname, node, ours, theirs
    elif node["op"] == "class" and isinstance(ours, type) and isinstance(theirs, type):
        for member in node["body"]:
            if member["op"] in ("assign", "field") and member["value"]:
                name = member["targets"][0]["name"] if "targets" in member else member["name"]
                if name in vars(ours) and name in vars(theirs) and not name.startswith("__"):
                    label = f"{origin.qualname}.{name}"
                    yield label, member["value"], vars(ours)[name], vars(theirs)[name]


def _same(live: Any, computed: Any, seen: set[int] | None = None) -> bool:
    """As far as they are data. The Plan's functions and classes are never the live ones."""
    seen = set() if seen is None else seen
    if isinstance(live, enum.Enum) and isinstance(computed, enum.Enum):
        return live.name == computed.name
    if isinstance(live, float) and isinstance(computed, float):
        # A Plan's `sum` rounds as that of Python 3.12 does.
        return repr(live) == repr(computed) or math.isclose(live, computed, abs_tol=1e-300)
    if isinstance(computed, PathInFlow):
        return isinstance(live, Path) and live.as_posix() == computed.as_posix()
    if any(
        type(value) in (*_SCALARS, float) or format_of(type(value)) for value in (live, computed)
    ):
        return type(live).__name__ == type(computed).__name__ and bool(live == computed)
    if id(live) in seen:
        return True
    if isinstance(live, set | frozenset) and isinstance(computed, set | frozenset):
        scalars = [{item for item in each if type(item) in _SCALARS} for each in (live, computed)]
        return len(live) == len(computed) and scalars[0] == scalars[1]
    seen.add(id(live))
    ours, theirs = _parts(live), _parts(computed)
    if ours is None or theirs is None:
        return ours is theirs or callable(live) and callable(computed)
    return len(ours) == len(theirs) and all(_same(a, b, seen) for a, b in zip(ours, theirs))


def _parts(value: Any) -> list[Any] | None:
    if isinstance(value, Mapping):
        return [*value.keys(), *value.values()]
    if isinstance(value, list | tuple | deque):
        return list(value)
    if family_of(type(value)) in ("dataclass", "model"):
        return [getattr(value, name, None) for name in fields_of(type(value))]
    module = sys.modules.get(type(value).__module__)
    is_library = module is None or module.__name__.partition(".")[0] in _LIBRARIES
    return None if is_library or callable(value) else list(attributes_of(value).values())


_LIBRARIES = sys.stdlib_module_names - {"types", "__main__"} | {
    "pydantic",
    "pydantic_core",
    "perdure_core",
    "perdure_runtime",
}


def _same_size(live: Any, computed: Any) -> bool:
    both_sized = isinstance(live, Sized) and isinstance(computed, Sized)
    return len(live) == len(computed) if both_sized else type(live) is type(computed)


def _follows_set_order(node: Node, definitions: dict[str, Node]) -> bool:
    """Whether a value may be worked out from a set, which has another order in a Plan."""
    if node["op"] in _DISPLAYS:
        return any(_follows_set_order(child, definitions) for child in children(node))
    pending, seen = [node], set()
    for root in pending:
        for part in walk(root):
            makes_set = part.get("name") in ("builtins.set", "builtins.frozenset")
            if makes_set or "set" in (part["op"], part.get("kind")):
                return True
            if part["op"] == "ref" and part["name"] not in seen:
                seen.add(part["name"])
                pending.append(definitions[part["name"]])
    return False


def _ran_old_bytecode(module_name: str) -> bool:
    """Python trusts bytecode by its source's size and second, which an edit can leave alone."""
    module: Any = sys.modules.get(module_name)
    try:
        cached = marshal.loads(Path(module.__cached__).read_bytes()[_PYC_HEADER:])
        source = Path(module.__file__).read_bytes()
        return bool(cached != compile(source, module.__file__, "exec", dont_inherit=True))
    except (AttributeError, TypeError, OSError, EOFError, ValueError, SyntaxError):
        return False
