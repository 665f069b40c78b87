"""Published modules. A revision is a stored Plan, and each publication is a row that stays."""

from __future__ import annotations

import difflib
from typing import NamedTuple

import msgspec

from perdure_core.ir.plan import Plan
from perdure_core.link.linker import revisions_in
from perdure_runtime.store import plans
from perdure_runtime.store.sqlite import Database


class Publication(NamedTuple):
    module: str
    revision: str
    at: int
    actor: str


def names(db: Database) -> list[str]:
    return [name for (name,) in db.rows("SELECT DISTINCT module FROM publications ORDER BY module")]


def stamp(db: Database) -> int:
    """It rises with each publication."""
    return db.value("SELECT max(key) FROM publications") or 0


def history(db: Database, module: str) -> list[Publication]:
    """The last publication of each revision, newest first."""
    rows = db.rows(
        "SELECT module, plans.id, at, actor FROM publications JOIN plans ON plans.key = plan"
        " WHERE module = ? ORDER BY publications.key DESC",
        (module,),
    )
    newest: dict[str, Publication] = {}
    for publication in map(Publication._make, rows):
        newest.setdefault(publication.revision, publication)
    return list(newest.values())


def add(db: Database, module: str, revision: Plan, actor: str) -> None:
    """Make it the module's newest revision, even if it was published once before."""
    key = plans.save(db, revision)
    if [each.revision for each in history(db, module)[:1]] != [revision.id]:
        sql = "INSERT INTO publications (module, plan, at, actor) VALUES (?, ?, ?, ?)"
        db.execute(sql, (module, key, db.now, actor))


def dependants(db: Database, module: str) -> list[tuple[str, int]]:
    """The flows whose heads hold the module, with their Plans.

    A linked Plan has every stub of its closure, so this finds indirect users too.
    """
    sql = (
        "SELECT name, plan FROM flows JOIN plans ON plans.key = flows.plan WHERE instr(ir, ?)"
        " ORDER BY name"
    )
    return db.rows(sql, (b'"module":' + msgspec.json.encode(module),))


def users(db: Database, module: str) -> dict[str, list[str]]:
    """For each revision, the flows whose heads hold it."""
    found: dict[str, list[str]] = {}
    for flow, key in dependants(db, module):
        if revision := revisions_in(plans.load(db, key, validated=False)).get(module):
            found.setdefault(revision, []).append(flow)
    return found


class StoredLibrary:
    """The linker's view of the store, for the length of one transaction."""

    def __init__(self, db: Database) -> None:
        self._db = db
        self._revisions: dict[str, list[str]] = {}
        self._plans: dict[str, Plan] = {}

    def revisions(self, module: str) -> list[str]:
        if module not in self._revisions:
            self._revisions[module] = [each.revision for each in history(self._db, module)]
        return self._revisions[module]

    def plan(self, revision: str) -> Plan:
        if revision not in self._plans:
            (key,) = plans.with_prefix(self._db, revision)
            self._plans[revision] = plans.load(self._db, key)
        return self._plans[revision]

    def missing(self, module: str) -> str:
        close = difflib.get_close_matches(module, names(self._db), 1)
        fix = f"publish it with `perdure module publish TARGET --name {module}`"
        hint = f"did you mean {close[0]!r}? If not, " if close else ""
        return f"{self._db.label} has no module {module!r}; {hint}{fix}"
