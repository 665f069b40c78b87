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


def ensure(db: Database, plan: Plan) -> int:
    return find(db, plan) or save(db, plan)


def with_prefix(db: Database, prefix: str) -> list[int]:
    """Two at most, which is enough to tell that a prefix is ambiguous."""
    sql = "SELECT key FROM plans WHERE id >= ?1 AND id < ?1 || 'g' LIMIT 2"
    return [key for (key,) in db.rows(sql, (prefix,))]


def listed(db: Database) -> list[tuple[int, str, str, int]]:
    """Each Plan's key, id, flow and time of creation, newest first."""
    entry = "json_extract(CAST(ir AS TEXT), '$.entry')"
    return db.rows(f"SELECT key, id, {entry}, created_at FROM plans ORDER BY key DESC")


def load(db: Database, key: int, validated: bool = True) -> Plan:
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
    return Plan.from_json(document, validated)
