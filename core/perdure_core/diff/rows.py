"""One definition's old and new lines, side by side."""

from __future__ import annotations

from collections import defaultdict, deque
from collections.abc import Callable, Hashable
from dataclasses import dataclass

from perdure_core.diff.alignment import align, gaps
from perdure_core.diff.lines import Line

Acts = dict[Line, list[str]]


@dataclass(slots=True)
class Row:
    """A line that moved has two rows, one for each place."""

    old: Line | None
    new: Line | None
    moved: bool = False

    @property
    def mark(self) -> str:
        if self.moved:
            return "moved"
        if self.old is None or self.new is None:
            return "added" if self.old is None else "removed"
        return "same" if self.old.key == self.new.key else "changed"


def side_by_side(
    old: list[Line], new: list[Line], acts: Acts
) -> tuple[list[Row], dict[Line, Line]]:
    """The rows, and each old line's counterpart. Effects and waits are paired first."""

    def purpose(line: Line) -> Hashable | None:
        return tuple(acts[line]) if line in acts else None

    def likeness(line: Line) -> Hashable:
        target = line.variables[:1] if line.kind in ("assign", "update", "field") else []
        return line.kind, line.parent is None, *(line.named("step") or target)

    pairs = align(
        old,
        new,
        lambda line: line.action if line in acts else None,
        purpose,
        lambda line: line.key,
        likeness,
    )
    counterparts = {old[i]: new[j] for i, j in pairs}
    moved = _moves(old, new, counterparts, lambda line: line.key, purpose)
    arrived = set(moved.values())
    rows = []
    for olds, news in gaps(pairs, len(old), len(new)):
        rows += [Row(old[i], None, old[i] in moved) for i in olds]
        rows += [Row(None, new[j], new[j] in arrived) for j in news]
        if olds.stop < len(old):
            rows.append(Row(old[olds.stop], new[news.stop]))
    return rows, counterparts | moved


def _moves(
    old: list[Line],
    new: list[Line],
    paired: dict[Line, Line],
    *keys: Callable[[Line], Hashable | None],
) -> dict[Line, Line]:
    moved: dict[Line, Line] = {}
    for key in keys:
        taken = {*paired.values(), *moved.values()}
        free: defaultdict[Hashable, deque[Line]] = defaultdict(deque)
        for line in new:
            if line not in taken and line.nodes and key(line) is not None:
                free[key(line)].append(line)
        for line in old:
            if line not in paired and line not in moved and free.get(key(line)):
                moved[line] = free[key(line)].popleft()
    return moved
