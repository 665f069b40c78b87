"""Each flow's head, which says where its new Runs go, and the lineage of its moves."""

from __future__ import annotations

from typing import NamedTuple

import msgspec

from perdure_runtime.machine.standing import Standing
from perdure_runtime.store.schema import LIVE
from perdure_runtime.store.sqlite import Database

# The second term lets SQLite use the partial index.


class Release(msgspec.Struct, frozen=True):
    """A Plan, with the code that serves its steps."""

    plan: int
    plan_id: str
    #: The workers' label for that code, or "" if it is not known.
    build: str = ""
    #: Whether only workers of that build take its Runs.
    pinned: bool = False
    #: See `builds.code_of`. Empty if the steps were not at hand.
    steps: dict[str, dict[str, str]] = {}

    @property
    def pin(self) -> str:
        return self.build if self.pinned else ""


class Head(NamedTuple):
    release: Release
    #: False while the code in hand decides.
    deployed: bool
    rollout: int | None
    revision: int


class Deployment(NamedTuple):
    flow: str
    at: int
    actor: str
    cause: str
    verdict: str | None
    previous_plan_id: str | None
    release: Release


_decode = msgspec.json.Decoder(Release).decode


def names(db: Database) -> list[str]:
    return [name for (name,) in db.rows("SELECT name FROM flows ORDER BY name")]


def revision(db: Database, flow: str) -> int:
    return db.value("SELECT revision FROM flows WHERE name = ?", (flow,)) or 0


def find(db: Database, flow: str) -> Head | None:
    found = db.row(
        "SELECT flows.plan, plans.id, release, rollout, revision FROM flows"
        " JOIN plans ON plans.key = flows.plan"
        " LEFT JOIN deployments ON deployments.key = deployment WHERE name = ?",
        (flow,),
    )
    if found is None:
        return None
    plan, plan_id, release, *rest = found
    return Head(_decode(release) if release else Release(plan, plan_id), bool(release), *rest)


def offer(db: Database, plans: dict[str, int]) -> None:
    """The code in hand becomes the head of each flow that has never been deployed."""
    db.many(
        "INSERT INTO flows (name, plan) VALUES (?, ?) ON CONFLICT (name) DO UPDATE"
        " SET plan = excluded.plan WHERE flows.plan <> excluded.plan AND flows.deployment IS NULL",
        plans.items(),
    )


def move(
    db: Database, flow: str, release: Release, actor: str, cause: str, verdict: str | None
) -> None:
    deployment = db.value(
        "INSERT INTO deployments (flow, at, actor, cause, verdict, previous, release)"
        " VALUES (?1, ?2, ?3, ?4, ?5, (SELECT plan FROM flows WHERE name = ?1), ?6) RETURNING key",
        (flow, db.now, actor, cause, verdict, msgspec.json.encode(release)),
    )
    db.execute(
        "INSERT INTO flows (name, plan, deployment, revision) VALUES (?, ?, ?, 1)"
        " ON CONFLICT (name) DO UPDATE SET plan = excluded.plan,"
        " deployment = excluded.deployment, revision = flows.revision + 1",
        (flow, release.plan, deployment),
    )


def reroute(db: Database, flow: str, rollout: int | None) -> None:
    """Clients notice the new revision in the transaction of their next start."""
    sql = "UPDATE flows SET rollout = ?, revision = revision + 1 WHERE name = ?"
    db.execute(sql, (rollout, flow))


def lineage(db: Database, flow: str | None = None) -> list[Deployment]:
    """Newest first."""
    rows = db.rows(
        "SELECT flow, at, actor, cause, verdict, plans.id, release FROM deployments"
        " LEFT JOIN plans ON plans.key = previous WHERE flow = coalesce(?, flow)"
        " ORDER BY deployments.key DESC",
        (flow,),
    )
    return [Deployment._make([*row[:-1], _decode(row[-1])]) for row in rows]


def live_counts(db: Database, flow: str | None = None) -> dict[int, int]:
    """How many unfinished Runs each Plan holds."""
    sql = f"SELECT plan, count(*) FROM runs WHERE {LIVE} AND flow = coalesce(?, flow) GROUP BY plan"
    return dict(db.rows(sql, (flow,)))


def live_places(db: Database, plan: int) -> list[int]:
    """Where each unfinished Run of a Plan stands. 0 for one that is at work."""
    decode = msgspec.msgpack.Decoder(Standing).decode
    rows = db.execute(f"SELECT standing FROM runs WHERE {LIVE} AND plan = ?", (plan,))
    return [decode(standing).place for (standing,) in rows]


def unpin_runs(db: Database, flow: str) -> int:
    """Of the flow's unfinished Runs, and of the children of any of its Runs."""
    sql = (
        f"UPDATE runs SET build = '', version = version + 1 WHERE {LIVE} AND build <> '' AND"
        " ? IN (flow, (SELECT top.flow FROM runs AS top WHERE top.key = runs.root)) RETURNING key"
    )
    return len(db.rows(sql, (flow,)))


def worker_builds(db: Database) -> set[str]:
    return {build for (build,) in db.rows("SELECT build FROM workers")}
