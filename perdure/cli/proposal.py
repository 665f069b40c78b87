"""What `deploy` and `rollout start` share: a version, compared with the flow's head."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import typer

from perdure.cli import diff_views
from perdure.cli.comparison import Comparison
from perdure.cli.console import NO, Console
from perdure.cli.versions import Version, load_version, of_release
from perdure.transactions import has_store, transact
from perdure_core.errors import UsageError
from perdure_core.ir.plan import short_id
from perdure_core.link.linker import unlinked
from perdure_runtime.catalog import unfit_to_serve
from perdure_runtime.evolution import deploying
from perdure_runtime.evolution.deploying import Code
from perdure_runtime.machine.program import load_program
from perdure_runtime.starting import check_id
from perdure_runtime.store import heads, plans
from perdure_runtime.store.sqlite import Database


class Proposal:
    def __init__(self, target: str, location: str, app: str | None, build: str | None) -> None:
        if build is not None:
            check_id(build, "a build's label")
        self.version = version = load_version(target, location, app)
        load_program(version.plan)
        self.flow = version.plan.entry
        own = unlinked(version.plan).ir
        if version.offered is not None and (lacks := list(_lacks(own, version))):
            raise UsageError(f"{app or target} cannot serve this Plan: {'; '.join(lacks)}")
        self.code = Code(build or version.build, build is not None, version.code)
        self.head: heads.Head | None = None
        self.comparison: Comparison | None = None
        self.warnings = [
            f"its modules need {lack}; run a worker that has it"
            for lack in _lacks(version.plan.ir, version)
        ]
        self._has_failed = False
        if has_store(location):
            transact(location, self._survey)

    @property
    def verdict(self) -> str | None:
        return self.comparison.verdict if self.comparison else None

    def _survey(self, db: Database) -> None:
        self.head = heads.find(db, self.flow)
        if self.head is None:
            return
        deploying.check_no_rollout(self.flow, self.head)
        current = self.head.release
        if self.version.offered is None:  # no code is at hand, so the workers' is as it was
            known = Code(current.build, current.pinned, current.steps)
            self.code = self.code._replace(steps=known.steps) if self.code.pinned else known
        self.comparison = Comparison(of_release(db, "the head", current), self.version)
        self.comparison.count_runs(db)
        for key, count in heads.live_counts(db, self.flow).items():
            plan = plans.load(db, key)
            holders = f"{count} live Run{'s' * (count > 1)} on {short_id(plan.id)}"
            self.warnings += [
                f"{holders} may still need {lack}; keep it, or keep a worker that has it"
                for lack in _lacks(plan.ir, self.version)
            ]
        running = heads.worker_builds(db) - {self.code.build}
        for failed in deploying.failed_candidates(db, self.flow):
            is_same = (failed.plan_id, failed.steps) == (self.version.plan.id, self.code.steps)
            is_head = (failed.plan, failed.steps) == (current.plan, current.steps)
            if is_same and not is_head or failed.pin == self.code.build != current.build != "":
                self._has_failed = True
            if failed.pin in running and failed.pin != current.build:
                running.remove(failed.pin)
                self.warnings.append(
                    f"a worker of the rolled-back build {failed.pin!r} is up; stop it"
                )

    def require_approval(self, console: Console, approved: bool) -> None:
        """Without it, show why it is needed and exit."""
        for warning in self.warnings:
            console.remark(f"warning: {warning}")
        if approved or not (self._has_failed or self.comparison and self.comparison.needs_approval):
            return
        why = "was rolled back before" if self._has_failed else f"is `{self.verdict}`"
        refusal = f"Nothing was changed: this version {why}. To go on, add --approve."
        self.answer(console, {"needs_approval": True}, refusal)
        raise typer.Exit(NO)

    def answer(self, console: Console, data: dict[str, Any], text: str) -> None:
        def lines() -> Iterator[diff_views.Styled]:
            if self.comparison:
                yield from diff_views.text_of(self.comparison)
                yield "", None
            yield text, None

        found = self.comparison.to_json() if self.comparison else {"verdict": None, "changes": []}
        own = {"plan_id": self.version.plan.id, "flow": self.flow, "warnings": self.warnings}
        diff_views.answer(console, {**own, "needs_approval": False, **found, **data}, lines())


def _lacks(ir: dict[str, Any], version: Version) -> Iterator[str]:
    """What a Plan needs that this version's code does not give."""
    offered = version.plan.ir["steps"] if version.offered is None else version.offered
    for name, sealed in ir["steps"].items():
        has = offered.get(name)
        was, now = sealed["effect"] or {}, has and has["effect"] or {}
        lost = [part for part in ("undo", "reconcile") if was.get(part) and not now.get(part)]
        if has is None:
            yield f"step {name}{''.join(f' and its {part}' for part in lost)}, which the code lacks"
        elif problem := unfit_to_serve(sealed, has):
            yield f"step {name} as it was ({problem})"
        else:
            yield from (f"the {part} of {name}, which the code lacks" for part in lost)
