"""Two Plans to a list of changes and a verdict."""

from __future__ import annotations

import bisect
import functools
from collections.abc import Iterator

from perdure_core.diff import boundaries
from perdure_core.diff.changes import VERDICTS, Change, Verdict
from perdure_core.diff.influence import Edits, Influence, follow
from perdure_core.diff.lines import Line, Names, lines_of
from perdure_core.diff.renames import renamed_definitions, renamed_variables
from perdure_core.diff.roles import Roles
from perdure_core.diff.rows import Row, side_by_side
from perdure_core.ir.nodes import Node, deep_recursion, walk_definitions
from perdure_core.ir.plan import Plan

_NOUNS = {"def": "function", "data": "class", "use": "module stub"}


def verdict(old: Plan, new: Plan) -> Verdict:
    """Only `identical` and `compatible` may take over without a person's approval."""
    return "identical" if old.id == new.id else Diff(old, new).verdict


class Side:
    """One of the two Plans."""

    influence: Influence

    def __init__(self, plan: Plan, lines: dict[str, list[Line]]) -> None:
        self.plan, self.lines = plan, lines
        self.roles = Roles(plan, lines)
        self.edits = Edits()
        self.owners = {line: name for name, own in lines.items() for line in own}

    @functools.cached_property
    def _places(self) -> dict[int, int]:
        nodes = walk_definitions(self.plan.ir["definitions"])
        return {id(node): place for place, (_, node) in enumerate(nodes, 1)}

    def place(self, node: Node) -> int:
        return self._places[id(node)]

    def position(self, line: Line) -> tuple[str, int] | tuple[None, None]:
        return self.plan.source.position(self.place(line.node))


class Diff:
    def __init__(self, old: Plan, new: Plan) -> None:
        olds, news = old.ir["definitions"], new.ir["definitions"]
        self._renamed: dict[str, dict[str, str]] = {}
        old_lines, new_lines = {}, {}
        with deep_recursion():
            now_called = renamed_definitions(olds, news)
            names = sorted({*olds, *news} - now_called.keys(), key=lambda n: (n != new.entry, n))
            #: Each definition's name in the old Plan.
            self.was_called = {n: n for n in names} | {now: was for was, now in now_called.items()}
            for name, was in self.was_called.items():
                old_lines[was] = lines_of(olds.get(was), Names({}, now_called, old.ir["steps"]))
                new_lines[name] = lines_of(news.get(name), Names(steps=new.ir["steps"]))
                if renamed := renamed_variables(old_lines[was], new_lines[name]):
                    self._renamed[name] = renamed
                    old_lines[was] = lines_of(
                        olds[was], Names(renamed, now_called, old.ir["steps"])
                    )
        self.old, self.new = Side(old, old_lines), Side(new, new_lines)
        self.acts = self.old.roles.acts | self.new.roles.acts
        #: Each definition's lines, the entry's first.
        self.rows: dict[str, list[Row]] = {}
        self._counterparts: dict[Line, Line] = {}
        for name, was in self.was_called.items():
            self.rows[name], paired = side_by_side(old_lines[was], new_lines[name], self.acts)
            self._counterparts |= paired
            self._note_edits(self.rows[name])
        for side in (self.old, self.new):
            side.influence = follow(side.plan, side.lines, side.roles, side.edits)
        #: The gravest first.
        self.changes = sorted(self._changes(), key=lambda each: -VERDICTS.index(each.verdict))
        self.verdict: Verdict = "identical" if old.id == new.id else "compatible"
        if self.changes:
            self.verdict = self.changes[0].verdict

    def side_of(self, line: Line) -> Side:
        return self.new if line in self.new.owners else self.old

    def _note_edits(self, rows: list[Row]) -> None:
        for row in rows:
            old, new = row.old, row.new
            if old and new and self._guards_match(old, new) and old.key == new.key:
                continue
            for line, edits in ((old, self.old.edits), (new, self.new.edits)):
                if line and old and new and self._guards_match(old, new):
                    edits.rewritten.add(line)
                    if old.kind != new.kind:
                        edits.recast.add(line)
                elif line:
                    edits.displaced.add(line)

    def _guards_match(self, old: Line, new: Line) -> bool:
        if old.guard is None or new.guard is None:
            return old.guard is new.guard
        # An `else` that became part of its `if` keeps its guard, but not its header.
        return self._counterparts.get(old.guard) is new.guard and old.depth == new.depth

    def _changes(self) -> Iterator[Change]:
        old, new = self.old.plan, self.new.plan
        yield from boundaries.for_callers(old, new)
        yield from boundaries.of_steps(old, new)
        yield from boundaries.of_flows(old, new)
        yield from boundaries.of_modules(old, new)
        yield from boundaries.of_cymule(old, new)
        yield from boundaries.of_needs(list(self.old.owners), list(self.new.owners))
        found = [change for name in self.rows for change in self._in_definition(name)]
        yield from found
        if all(change.verdict == "compatible" for change in found):
            yield from self._in_undoing()

    def _in_definition(self, name: str) -> Iterator[Change]:
        rows = self.rows[name]
        fixed = [(r.old, r.new) for r in rows if r.old and r.new and r.old in self.acts]
        old_fixed, new_fixed = ([pair[side].index for pair in fixed] for side in (0, 1))
        other_edits = []
        for row in rows:
            old = row.old
            if row.moved and old is None:
                continue  # its other row speaks for it
            new = self._counterparts.get(old) if old else row.new
            if old in self.acts or new in self.acts:
                found = list(self._in_act(name, old, new, row.moved))
            elif row.moved and old and new and old.named("step"):
                passed = bisect.bisect(old_fixed, old.index) != bisect.bisect(new_fixed, new.index)
                message = f"{_calls(old)} moved" + " past an effect or a wait" * passed
                found = [
                    Change("review" if passed else "compatible", "moved", name, message, old, new)
                ]
            elif row.mark != "same" and (line := new or old) and line.named("step"):
                what = "changed" if row.mark == "changed" else f"was {row.mark}"
                found = [Change("compatible", row.mark, name, f"{_calls(line)} {what}", old, new)]
            else:
                found = []
            yield from found
            is_edited = row.mark != "same" or old in self.old.edits.displaced
            if is_edited and not found:
                other_edits.append((old, new))
        if other_edits:
            before, after = self.old.lines[self.was_called[name]], self.new.lines[name]
            kind = "changed" if before and after else "added" if after else "removed"
            op = (after or before)[0].kind
            message = f"{_NOUNS.get(op, op)} {name} {'was ' * (kind != 'changed')}{kind}"
            if op in ("flow", "def") and kind == "changed":
                count = len(other_edits)
                message = f"{count} line{'s' * (count > 1)} of logic changed in {name}"
            yield Change("compatible", kind, name, message, *other_edits[0])
        if (was := self.was_called[name]) != name:
            header = self.new.lines[name][0]
            message = f"{_NOUNS.get(header.kind, header.kind)} {was} is now named {name}"
            yield Change("compatible", "changed", name, message, new=header)
        for was, now in self._renamed.get(name, {}).items():
            yield Change("compatible", "changed", name, f"variable {was} is now named {now}")

    def _in_act(
        self, name: str, old: Line | None, new: Line | None, moved: bool
    ) -> Iterator[Change]:
        was, now = (self.acts.get(line, []) if line else [] for line in (old, new))
        if old is None or new is None:
            kind = "added" if old is None else "removed"
            yield from (
                Change("review", kind, name, f"{act} was {kind}", old, new) for act in was + now
            )
            return
        subject = " and ".join(dict.fromkeys(now or was))

        def change(kind: str, what: str, cause: Line | None = None) -> Change:
            return Change("review", kind, name, f"{subject} {what}", old, new, cause)

        if moved:
            yield change("moved", "was reordered")
        elif not self._guards_match(old, new):
            yield change("guard", "has another guard")
        elif cause := self.new.influence.guards.get(new) or self.old.influence.guards.get(old):
            yield change("guard", f"has another guard, through {self._origin(cause)}", cause)
        if old.action != new.action:
            yield change("arguments", "has other arguments" if len(now) == 1 else "changed")
        elif cause := self.new.influence.values.get(new) or self.old.influence.values.get(old):
            yield change("arguments", f"may get other values, through {self._origin(cause)}", cause)

    def _in_undoing(self) -> Iterator[Change]:
        """A failure undoes what was applied and drops what was staged, so it guards those too."""
        entry, steps = self.new.plan.entry, self.new.plan.ir["steps"]
        cause = self.new.influence.raises.get(entry) or self.old.influence.raises.get(entry)
        undone = [name for name, step in steps.items() if step["effect"] and step["effect"]["undo"]]
        if cause and (undone or any("stage" in line.named("attr") for line in self.new.roles.acts)):
            what = f"undoes {', '.join(undone)}" if undone else "drops its staged effects"
            message = (
                f"{entry} may fail at other times, which {what}, through {self._origin(cause)}"
            )
            yield Change("review", "guard", entry, message, cause=cause)

    def _origin(self, cause: Line) -> str:
        side = self.side_of(cause)
        name = side.owners[cause]
        op = side.lines[name][0].kind
        if op not in ("flow", "def"):
            return f"{_NOUNS.get(op, op)} {name}"
        if cause.kind in ("assign", "update") and cause.variables:
            return f"`{cause.variables[0]}` in {name}"
        keyword = {"handler": "except", "branch": "if"}.get(cause.kind, cause.kind)
        is_plain = keyword in ("do", "assign", "update", "flow", "def")
        return f"an edit of {name}" if is_plain else f"the `{keyword}` in {name}"


def _calls(line: Line) -> str:
    return f"a call of {' and '.join(dict.fromkeys(line.named('step')))}"
