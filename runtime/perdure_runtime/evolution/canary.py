"""A rollout's decisions. Each runs inside the caller's transaction, and leaves a receipt."""

from __future__ import annotations

import math
from typing import Any

import msgspec

from perdure_core.errors import Conflict, UsageError
from perdure_core.ir.plan import Plan
from perdure_runtime.evolution import deploying
from perdure_runtime.evolution.deploying import Code
from perdure_runtime.evolution.gates import Judgement, Stage, judge
from perdure_runtime.machine.loop import SECOND
from perdure_runtime.store import heads, plans, rollouts
from perdure_runtime.store.heads import Release
from perdure_runtime.store.rollouts import Gates, Receipt, Rollout, Terms
from perdure_runtime.store.sqlite import Database

#: The actor of the decisions that no person made.
GATES = "gates"
MAX_STAGES = 20


def checked_stages(percents: list[float]) -> tuple[float, ...]:
    """The stages before the last. That is 100, whether or not it is listed."""
    stages = percents[:-1] if percents[-1:] == [100] else percents
    is_rising = all(a < b for a, b in zip([0.001, *stages], [*stages, 100]))
    if not is_rising or not 0 < len(stages) < MAX_STAGES:
        raise UsageError(
            f"stages are up to {MAX_STAGES} rising percentages above 0.001, the first below 100,"
            " such as 5,25,100; to switch at once, use `perdure deploy`"
        )
    return tuple(stages)


def check_gates(gates: Gates) -> None:
    if not 0 < gates.tolerance < 100:
        raise UsageError("the tolerance is in percentage points, above 0 and below 100")
    if gates.min_runs < 1 or gates.metric and not math.isfinite(gates.metric.bound):
        raise UsageError("a stage needs at least 1 Run, and a metric a finite bound")


def start(
    db: Database,
    plan: Plan,
    code: Code,
    stages: tuple[float, ...],
    gates: Gates,
    verdict: str,
    actor: str,
    baseline_build: str | None = None,
) -> Rollout:
    """`code.pinned` says that the candidate's build was named outright."""
    flow = plan.entry
    head = deploying.existing_head(db, flow)
    deploying.check_no_rollout(flow, head)
    baseline, code = _arms(db, flow, head.release, code, baseline_build)
    if baseline.plan_id == plan.id and baseline.pin == (code.build if code.pinned else ""):
        hint = "" if head.deployed else "; `perdure deploy` the old code first, as the baseline"
        raise UsageError(
            f"the candidate has the head's Plan and build, so there is nothing to compare{hint}"
        )
    if not head.deployed or baseline != head.release:
        heads.move(db, flow, baseline, actor, "baseline", None)
    candidate = Release(plans.save(db, plan), plan.id, *code)
    rollout = rollouts.create(db, flow, Terms(baseline, candidate, stages, gates, verdict))
    return _decide(db, rollout, rollout, "start", actor, f"the diff is {verdict}")


def _arms(
    db: Database, flow: str, head: Release, code: Code, baseline_build: str | None
) -> tuple[Release, Code]:
    """Arms that differ in their steps' code are each kept to the workers of one build."""
    if not code.pinned and not deploying.step_changes(head.steps, code.steps):
        if not head.pinned and baseline_build is None:
            return head, code
        if code.steps.keys() <= head.steps.keys():  # the baseline's workers serve both
            code = code._replace(build=baseline_build or head.build)
    build = baseline_build or head.pin or _running_build(db, flow, head, code)
    if not build:
        raise UsageError("the baseline's build is not known; name it with --baseline-build")
    running = heads.worker_builds(db)
    if baseline_build is None and running and build not in running:
        raise UsageError(
            f"no worker that is up has the baseline's build, {build!r}, so its Runs would wait;"
            " start one, or name the build with --baseline-build"
        )
    if build == code.build and deploying.step_changes(head.steps, code.steps):
        raise UsageError(f"the arms' steps differ, so they cannot both be build {build!r}")
    return msgspec.structs.replace(head, build=build, pinned=True), code._replace(pinned=True)


def _running_build(db: Database, flow: str, head: Release, code: Code) -> str:
    """The deployed build, unless its workers evidently go by another label."""
    failed = {each.pin for each in deploying.failed_candidates(db, flow)}
    running = heads.worker_builds(db) - failed - {code.build}
    return running.pop() if len(running) == 1 and head.build != code.build else head.build


def latest(db: Database, flow: str) -> Rollout:
    found = rollouts.of_flow(db, flow, limit=1)
    if not found:
        deploying.existing_head(db, flow)
        raise UsageError(f"{flow} has had no rollout; begin one with `perdure rollout start`")
    return found[0]


def stages_of(db: Database, rollout: Rollout) -> list[Stage]:
    arms = rollouts.arms(db, rollout)
    return [
        Stage(percent, baseline.tally, candidate.tally)
        for percent, baseline, candidate in zip(rollout.terms.stages, arms[::2], arms[1::2])
    ]


def judgement_of(db: Database, rollout: Rollout) -> Judgement:
    seconds = (db.now - rollout.stage_began_at) / SECOND
    return judge(rollout.terms.gates, stages_of(db, rollout), seconds)


def awaits_approval(rollout: Rollout, judgement: Judgement) -> bool:
    is_last = rollout.stage == len(rollout.terms.stages) - 1
    return judgement.answer == "promote" and is_last and rollout.terms.gates.manual


def is_actionable(rollout: Rollout, judgement: Judgement) -> bool:
    """A pause holds a rollout back from more traffic, never from rolling back."""
    if judgement.answer == "promote":
        return not rollout.paused and not awaits_approval(rollout, judgement)
    return judgement.answer == "roll back"


def follow_gates(db: Database, key: int, may_advance: bool) -> Rollout | None:
    """Act on the counts as they stand. None if they call for nothing."""
    rollout = rollouts.by_key(db, key)
    judgement = judgement_of(db, rollout)
    if rollout.state != "canary" or not is_actionable(rollout, judgement):
        return None
    if judgement.answer == "roll back":
        return roll_back(db, rollout, GATES, judgement.reason)
    return advance(db, rollout, GATES, judgement.reason) if may_advance else None


def advance(db: Database, rollout: Rollout, actor: str, reason: str) -> Rollout:
    if rollout.state != "canary" or rollout.stage == len(rollout.terms.stages) - 1:
        return promote(db, rollout, actor, reason)
    after = rollout._replace(stage=rollout.stage + 1, stage_began_at=db.now)
    return _decide(db, rollout, after, "advance", actor, reason)


def promote(db: Database, rollout: Rollout, actor: str, reason: str) -> Rollout:
    """A rollout that was rolled back stays so."""
    if rollout.state != "canary":
        return rollout
    terms = rollout.terms
    heads.move(db, rollout.flow, terms.candidate, actor, "promote", terms.verdict)
    return _decide(db, rollout, rollout._replace(state="promoted"), "promote", actor, reason)


def roll_back(db: Database, rollout: Rollout, actor: str, reason: str) -> Rollout:
    """The head moves only on promotion, so it is always the fallback."""
    if rollout.state == "rolled_back":
        return rollout
    if rollout.state == "promoted":
        head, candidate = deploying.existing_head(db, rollout.flow).release, rollout.terms.candidate
        if (head.plan, head.build) != (candidate.plan, candidate.build):
            raise Conflict(
                f"{rollout.flow} has been deployed again since that rollout; go back with"
                " `perdure deploy` and a Plan from `perdure plans log`"
            )
        heads.move(db, rollout.flow, rollout.terms.baseline, actor, "rollback", None)
    return _decide(db, rollout, rollout._replace(state="rolled_back"), "rollback", actor, reason)


def set_paused(db: Database, rollout: Rollout, paused: bool, actor: str, reason: str) -> Rollout:
    if rollout.state != "canary" or rollout.paused == paused:
        return rollout
    action = "pause" if paused else "resume"
    return _decide(db, rollout, rollout._replace(paused=paused), action, actor, reason)


def evidence_of(db: Database, rollout: Rollout) -> dict[str, Any]:
    judgement = judgement_of(db, rollout)
    return {
        "answer": judgement.answer,
        "gates": [reading._asdict() for reading in judgement.readings],
        "stages": [msgspec.to_builtins(stage._asdict()) for stage in stages_of(db, rollout)],
    }


def _decide(
    db: Database, before: Rollout, after: Rollout, action: str, actor: str, reason: str
) -> Rollout:
    receipt = Receipt(db.now, actor, action, after.percent, reason, evidence_of(db, before))
    rollouts.add_receipt(db, after.key, receipt)
    rollouts.update(db, after)
    heads.reroute(db, after.flow, after.key if after.state == "canary" else None)
    return after
