"""Plans in the store."""

from __future__ import annotations

import msgspec

from perdure_core.errors import PlanError
from perdure_core.ir.plan import Plan
from perdure_runtime.store.sqlite import Database


def find(db: Database, plan: Plan) -> int | None:
    """The Plan's key, if `save` would have nothing to change."""
    key, source = db.row("SELECT key, source FROM plans WHERE id = ?", (plan.id,)) or (None, None)
    return key if source == msgspec.json.encode(plan.source) else None


def save(db: Database, plan: Plan) -> int:
    """The newest source map wins, since it describes the files as they now are."""
    key: int = db.value(
        "INSERT INTO plans (id, created_at, source, ir) VALUES (?, ?, ?, ?)"
        " ON CONFLICT (id) DO UPDATE SET source = excluded.source RETURNING key",
        (plan.id, db.now, msgspec.json.encode(plan.source), msgspec.json.encode(plan.ir)),
    )
    return key


def set_heads(db: Database, heads: dict[str, int]) -> None:
    db.many(
        "INSERT INTO flows (name, plan) VALUES (?, ?)"
        " ON CONFLICT (name) DO UPDATE SET plan = excluded.plan WHERE flows.plan <> excluded.plan",
        heads.items(),
    )


def load(db: Database, key: int) -> Plan:
    plan_id, source, ir = db.row("SELECT id, source, ir FROM plans WHERE key = ?", (key,))
    try:
        document = {
            **msgspec.json.decode(ir),
            "plan_id": plan_id,
            "source": msgspec.json.decode(source),
        }
    except (msgspec.DecodeError, TypeError):
        raise PlanError(
            f"the stored Plan {plan_id} is damaged; restore the store from a backup"
        ) from None
    return Plan.from_json(document)


def heads(db: Database) -> dict[str, int]:
    return dict(db.rows("SELECT name, plan FROM flows ORDER BY name"))
