"""Two versions compared: as JSON, and as the rows that the terminal and the page both show."""

from __future__ import annotations

import functools
import os
from collections import Counter
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

from perdure.cli.versions import Version
from perdure_compiler.printers.flow import FlowPrinter
from perdure_compiler.printers.python import PythonPrinter
from perdure_core.diff.changes import Change
from perdure_core.diff.compare import Diff, Side
from perdure_core.diff.lines import Line
from perdure_core.diff.rows import Row
from perdure_core.ir.nodes import Node
from perdure_core.ir.plan import Plan
from perdure_runtime.evolution.deploying import step_changes
from perdure_runtime.evolution.migration.moving import count_movable
from perdure_runtime.store import heads, plans
from perdure_runtime.store.sqlite import Database

#: So that a diff stays quick however many Runs are live.
_PROVED_RUNS = 2000
MEANINGS = {
    "identical": "The Plans are the same.",
    "compatible": "No effect, wait or contract is touched.",
    "review": "A person should approve this.",
    "breaking": "Callers may have to change.",
}


class Cell(NamedTuple):
    """One side of a row."""

    text: str
    depth: int
    number: int | None
    #: `effect`, `wait`, `step`, `branch`, `exit`, `header` or `logic`.
    role: str
    live_runs: int


class Shown(NamedTuple):
    #: A `Row`'s mark, `affected` for an unchanged line that an edit reaches, or `fold`.
    mark: str
    old: Cell | None = None
    new: Cell | None = None
    changes: list[Change] = []
    folded: int = 0


class Comparison:
    def __init__(self, old: Version, new: Version) -> None:
        self.old, self.new = old, new
        self.diff = Diff(old.plan, new.plan)
        self.verdict = self.diff.verdict
        self.step_changes = step_changes(old.code, new.code)
        #: How many unfinished Runs of the old Plan stand at each place. None without a store.
        self.places: Counter[int] | None = None
        #: How many of them could migrate, and how many were looked at.
        self.movable = self.proved = 0

    @property
    def needs_approval(self) -> bool:
        return self.verdict in ("review", "breaking")

    def count_runs(self, db: Database) -> None:
        keys = plans.with_prefix(db, self.old.plan.id)
        self.places = Counter(heads.live_places(db, keys[0]) if keys else ())
        if self.places and self.verdict != "identical":
            self.movable, self.proved = count_movable(db, keys[0], self.new.plan, _PROVED_RUNS)

    def live_at(self, line: Line | None) -> int:
        if not self.places or line not in self.diff.old.owners or line is None:
            return 0
        return sum(self.places[self.diff.old.place(node)] for node in line.sites)

    @functools.cached_property
    def affected_runs(self) -> int:
        return sum(map(self.live_at, {change.old for change in self.diff.changes}))

    def impact(self) -> str:
        if not self.places:
            return ""
        total = self.places.total()
        sample = f" of the oldest {self.proved}" * (self.proved == _PROVED_RUNS < total)
        migration = f", unless `perdure migrate` moves it: {self.movable}{sample} could move"
        return (
            f"{total} live Run{'s' * (total > 1)} on the old Plan, {self.affected_runs} of them at"
            f" an affected site. A Run stays on its Plan{migration * bool(self.proved)}."
        )

    def position(self, change: Change) -> tuple[str, int] | tuple[None, None]:
        line = change.new or change.old or change.cause
        return self.diff.side_of(line).position(line) if line else (None, None)

    def where(self, change: Change) -> str:
        file, line = self.position(change)
        is_gone = change.old is not None and change.new is None
        parts = [f"{'was ' * is_gone}{os.path.basename(file)}:{line}"] if file else []
        if count := self.live_at(change.old):
            parts.append(f"{count} live Run{'s' * (count > 1)} here")
        return ", ".join(parts)

    def to_json(self) -> dict[str, Any]:
        impact = None
        if self.places is not None:
            impact = {"live_runs": self.places.total(), "at_affected_sites": self.affected_runs}
            impact |= {"could_migrate": self.movable, "tried_to_migrate": self.proved}
        return {
            "verdict": self.verdict,
            "old": self.old.plan.id,
            "new": self.new.plan.id,
            "changes": list(map(self._change_json, self.diff.changes)),
            "steps": [each._asdict() for each in self.step_changes],
            "impact": impact,
        }

    def _change_json(self, change: Change) -> dict[str, Any]:
        file, line = self.position(change)
        old, new = (
            [n["site"] for n in each.sites] if each else [] for each in (change.old, change.new)
        )
        return {
            **{key: getattr(change, key) for key in ("kind", "name", "message", "pointer")},
            "grade": grade_of(change),
            "file": file,
            "line": line,
            "old_sites": old,
            "new_sites": new,
            "live_runs": None if self.places is None else self.live_at(change.old),
        }

    def definitions(self, context: int, entry: bool = False) -> Iterator[tuple[str, list[Shown]]]:
        """Those that differ, and the `entry` if asked, with `context` rows around each change."""
        as_flow = any(each.file.endswith(".flow") for each in self.new.plan.source.origins)
        printers = {side: _printer(side.plan, as_flow) for side in (self.diff.old, self.diff.new)}
        at: dict[Line | None, list[Change]] = {}
        for change in self.diff.changes:
            if change.verdict != "compatible" and (change.old or change.new):
                at.setdefault(change.new or change.old, []).append(change)

        def cell(side: Side, line: Line | None) -> Cell | None:
            if line is None:
                return None
            text = _text(printers[side], side.owners[line], line, as_flow)
            number = side.position(line)[1] if line.nodes else None
            return Cell(text, line.depth, number, _role(side, line), self.live_at(line))

        def mark(row: Row) -> str:
            if row.mark == "same" and row.old and row.new and row.old.depth != row.new.depth:
                return "changed"
            return "affected" if row.mark == "same" and row.new in at else row.mark

        for name, rows in self.diff.rows.items():
            marks = list(map(mark, rows))
            marked = [index for index, each in enumerate(marks) if each != "same"]
            if not marked and not (entry and name == self.new.plan.entry):
                continue
            near = {
                n for index in [0, *marked] for n in range(index - context, index + context + 1)
            }
            shown: list[Shown] = []
            for index, row in enumerate(rows):
                if index in near or {index - 1, index + 1} <= near:
                    sides = cell(self.diff.old, row.old), cell(self.diff.new, row.new)
                    shown.append(Shown(marks[index], *sides, at.get(row.new or row.old, [])))
                else:
                    earlier = shown.pop().folded if shown[-1].folded else 0
                    shown.append(Shown("fold", folded=earlier + 1))
            yield name, shown


def grade_of(change: Change) -> str:
    """An edit is not called compatible, since the diff may be `review` through it."""
    return "edit" if change.verdict == "compatible" else change.verdict


def _printer(plan: Plan, as_flow: bool) -> Callable[[Node], list[str]]:
    if as_flow:
        flow = FlowPrinter(plan.ir)
        return lambda node: flow.node(node).split("\n")
    python = PythonPrinter(plan.ir)
    return lambda node: python.block([node])


def _text(write: Callable[[Node], list[str]], definition: str, line: Line, as_flow: bool) -> str:
    if line.kind in ("else", "finally", "try"):
        return line.kind + ":" * (not as_flow)
    blocks: Node = {name: [] for name in ("body", "cases", "otherwise") if name in line.node}
    own = {} if line.parent else {"key": definition, "compensated": None}
    written = write(line.node | blocks | own)
    text = " ".join(part.strip() for part in written if not part.startswith("#"))
    if blocks:
        text = text.removesuffix(" {}").removesuffix(" pass")
    return ("else " if as_flow else "el") + text if line.kind == "elif" else text


def _role(side: Side, line: Line) -> str:
    if line.kind in ("flow", "def", "class"):
        return "header"
    if acts := side.roles.acts.get(line):
        if any(each.startswith("effect ") for each in acts):
            return "effect"
        if any(name.startswith(("perdure.wait", "asyncio.sleep")) for name in line.named("std")):
            return "wait"
    if line.named("step") or line.sites and line.kind not in ("with", "for"):
        return "step"
    if line.kind in ("return", "raise", "break", "continue", "assert"):
        return "exit"
    return "branch" if {"body", "cases", "branches"} & line.node.keys() else "logic"
