"""Publishing a module, and moving the heads that use it. All inside the caller's transaction."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import NamedTuple

from perdure_core.diff.changes import Change
from perdure_core.diff.compare import Diff
from perdure_core.errors import Conflict, LinkError, UsageError
from perdure_core.ir import make
from perdure_core.ir.plan import Plan, SourceMap, short_id
from perdure_core.link.choosing import choose, stubs_of
from perdure_core.link.linker import Linker, revisions_in, unlinked
from perdure_core.link.names import check_module_name, namespace_of
from perdure_runtime.evolution.deploying import check_no_rollout, failed_candidates, move_head
from perdure_runtime.store import heads, modules, plans
from perdure_runtime.store.sqlite import Database

_REASONS_SHOWN = 3
_NO_FLOW = make.node("flow", input={}, output={})


class Relinked(NamedTuple):
    flow: str
    plan_id: str
    previous_plan_id: str


class Blocked(NamedTuple):
    flow: str
    reason: str


@dataclass(frozen=True)
class Published:
    """A new revision, the deployed flows that moved to it, and those that could not."""

    module: str
    revision: str
    relinked: list[Relinked] = field(default_factory=list)
    blocked: list[Blocked] = field(default_factory=list)


def link(db: Database, plan: Plan) -> Plan:
    """With the newest revisions that fit. Any other Plan is returned as it is."""
    return Linker(modules.StoredLibrary(db)).link(plan)


def link_for_runs(db: Database, plan: Plan) -> Plan:
    """As `link`, but code that is deployed keeps the revisions that its head has."""
    head = heads.find(db, plan.entry)
    if head is not None and head.deployed:
        deployed = plans.load(db, head.release.plan)
        if unlinked(deployed).id == plan.id:
            return deployed
    return link(db, plan)


def publish(db: Database, module: str, plan: Plan, actor: str) -> Published:
    check_module_name(module)
    if "cymule" in plan.ir:
        raise UsageError("a Cymule Plan cannot be a module; print it with `perdure show` first")
    revision = unlinked(plan)
    Linker(modules.StoredLibrary(db)).link(revision, publishing=module)  # or nobody could use it
    modules.add(db, module, revision, actor)
    relinker = _Relinker(db, Published(module, revision.id), actor)
    for flow, _ in modules.dependants(db, module):
        relinker.relink(flow)
    return relinker.outcome


class _Relinker:
    def __init__(self, db: Database, outcome: Published, actor: str) -> None:
        self.outcome = outcome
        self._db, self._actor = db, actor
        self._linker = Linker(modules.StoredLibrary(db))
        self._module_diffs: dict[object, Diff] = {}

    def relink(self, flow: str) -> None:
        db, outcome = self._db, self.outcome
        head = heads.find(db, flow)
        assert head is not None
        old = plans.load(db, head.release.plan, validated=False)
        try:
            if (new := self._with_new_revision(old)) is None:
                return
            if not head.deployed:  # nothing was approved, and its workers would do the same
                return heads.offer(db, {flow: plans.save(db, new)})
            check_no_rollout(flow, head)
            self._check_may_take_over(old, new)
        except (Conflict, LinkError) as refusal:
            if head.deployed:
                outcome.blocked.append(Blocked(flow, str(refusal)))
            return
        cause = f"relink {outcome.module} {short_id(outcome.revision)}"
        move_head(db, new, self._actor, cause, "compatible")
        outcome.relinked.append(Relinked(flow, new.id, old.id))

    def _with_new_revision(self, old: Plan) -> Plan | None:
        """None if the Plan has it, or pins another. Its other modules stay where they can."""
        module, revision, held = self.outcome.module, self.outcome.revision, revisions_in(old)
        if held.get(module, revision) == revision:
            return None
        source, library = unlinked(old), self._linker.library
        chosen = choose(source, library, held | {module: revision})
        if module not in chosen:
            return None
        if chosen[module].revision.id == revision:
            return self._linker.join(source, chosen)
        demands = chosen[module].demands
        if any(demand.stub["pin"] for demand in demands):
            return None
        objections = filter(None, (demand.objection(revision, library) for demand in demands))
        raise LinkError("; ".join(objections) or "it conflicts with the flow's other modules")

    def _check_may_take_over(self, old: Plan, new: Plan) -> None:
        if any(each.plan_id == new.id for each in failed_candidates(self._db, new.entry)):
            raise Conflict("the result is a Plan that was rolled back")
        reasons = [each.message for each in self._changes(old, new) if each.verdict != "compatible"]
        if reasons:
            more = len(reasons) - _REASONS_SHOWN
            raise Conflict(
                f"it needs review: {'; '.join(reasons[:_REASONS_SHOWN])}"
                + f"; and {more} more" * (more > 0)
            )

    def _changes(self, old: Plan, new: Plan) -> list[Change]:
        """Most dependants make the same move, so its modules are compared once for them all.

        A flow's own code is the same in both Plans. It matters only if an edit can reach it, and
        of all that a module does, only a new exception can.
        """
        key = (
            tuple(revisions_in(old).items()),
            tuple(revisions_in(new).items()),
            frozenset(old.ir["steps"].keys() ^ new.ir["steps"].keys()),
        )
        if key not in self._module_diffs:
            self._module_diffs[key] = Diff(_modules_alone(old), _modules_alone(new))
        shared = self._module_diffs[key]
        may_raise = any(
            stub["flow"]["name"] in side.influence.raises
            for side, plan in ((shared.old, old), (shared.new, new))
            for stub in stubs_of(plan).values()
        )
        return Diff(old, new).changes if may_raise else shared.changes


def _modules_alone(plan: Plan) -> Plan:
    kept = {name: node for name, node in plan.ir["definitions"].items() if namespace_of(name)}
    return Plan(plan.id, plan.ir | {"definitions": {plan.entry: _NO_FLOW, **kept}}, SourceMap())
