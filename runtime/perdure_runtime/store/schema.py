"""The tables. Each entry of `MIGRATIONS` takes a store from one version to the next."""

from __future__ import annotations

#: A Run that has not finished. The second term lets SQLite use the partial index on `state`.
LIVE = "state IN ('running', 'waiting', 'suspended', 'compensating') AND state <> 'completed'"

MIGRATIONS = ["""
    CREATE TABLE plans (
        key INTEGER PRIMARY KEY,
        id TEXT NOT NULL UNIQUE,
        created_at INTEGER NOT NULL,
        source BLOB NOT NULL,
        ir BLOB NOT NULL
    );
    -- Each flow's head: where its new Runs go.
    CREATE TABLE flows (
        name TEXT PRIMARY KEY,
        plan INTEGER NOT NULL,
        deployment INTEGER,                 -- NULL while the code in hand decides
        rollout INTEGER,                    -- the one under way
        revision INTEGER NOT NULL DEFAULT 0 -- rises when new Runs must go elsewhere
    );
    -- The lineage: one row for each move of a head.
    CREATE TABLE deployments (
        key INTEGER PRIMARY KEY,
        flow TEXT NOT NULL,
        at INTEGER NOT NULL,
        actor TEXT NOT NULL,
        cause TEXT NOT NULL,
        verdict TEXT,
        previous INTEGER,                   -- the Plan that was the head before
        release BLOB NOT NULL
    );
    CREATE INDEX deployments_by_flow ON deployments (flow, key);

    -- A module's revisions are Plans. Its newest is that of its last row.
    CREATE TABLE publications (
        key INTEGER PRIMARY KEY,
        module TEXT NOT NULL,
        plan INTEGER NOT NULL,
        at INTEGER NOT NULL,
        actor TEXT NOT NULL
    );
    CREATE INDEX publications_by_module ON publications (module, key);

    CREATE TABLE rollouts (
        key INTEGER PRIMARY KEY,
        flow TEXT NOT NULL,
        state TEXT NOT NULL,
        stage INTEGER NOT NULL,
        stage_began_at INTEGER NOT NULL,
        paused INTEGER NOT NULL,
        terms BLOB NOT NULL
    );
    CREATE INDEX rollouts_by_flow ON rollouts (flow, key);
    -- Each side of a rollout, at each stage.
    CREATE TABLE arms (
        key INTEGER PRIMARY KEY,
        rollout INTEGER NOT NULL,
        stage INTEGER NOT NULL,
        side TEXT NOT NULL,
        started INTEGER NOT NULL,
        tally BLOB NOT NULL,
        UNIQUE (rollout, stage, side)
    );
    CREATE TABLE decisions (
        key INTEGER PRIMARY KEY, rollout INTEGER NOT NULL, receipt BLOB NOT NULL
    );
    CREATE INDEX decisions_by_rollout ON decisions (rollout, key);
    CREATE TRIGGER decisions_stand BEFORE UPDATE ON decisions
        BEGIN SELECT RAISE(ABORT, 'a decision cannot be changed'); END;
    CREATE TRIGGER decisions_stay BEFORE DELETE ON decisions
        BEGIN SELECT RAISE(ABORT, 'a decision cannot be deleted'); END;

    CREATE TABLE runs (
        key INTEGER PRIMARY KEY,
        id TEXT NOT NULL,
        generation INTEGER NOT NULL,     -- an id can be started anew
        flow TEXT NOT NULL,
        plan INTEGER NOT NULL,
        root INTEGER,                    -- for a child, the Run at the top of its family
        given BLOB,                      -- a digest of the input, if that came as JSON
        created_at INTEGER NOT NULL,
        updated_at INTEGER NOT NULL,
        version INTEGER NOT NULL,        -- rises with whatever a client might wait for
        state TEXT NOT NULL,
        owner INTEGER,
        epoch INTEGER NOT NULL,          -- rises with each change of owner, and fences commits
        orphaned INTEGER NOT NULL DEFAULT 0,
        lane TEXT NOT NULL DEFAULT '',   -- what a worker must have to take it; '' for nothing
        build TEXT NOT NULL DEFAULT '',  -- the only build that may take it; '' for any
        arm INTEGER,                     -- set if a rollout placed it
        tallied INTEGER NOT NULL DEFAULT 0, -- its arm has counted its outcome
        wake_at INTEGER,
        mail INTEGER NOT NULL DEFAULT 0, -- the last number given out in its inbox
        standing BLOB NOT NULL
    );
    CREATE UNIQUE INDEX runs_by_id ON runs (id, generation);
    CREATE INDEX runs_due ON runs (build, lane, wake_at)
        WHERE owner IS NULL AND wake_at IS NOT NULL;
    CREATE INDEX runs_owned ON runs (owner, wake_at) WHERE owner IS NOT NULL;
    CREATE INDEX runs_by_state ON runs (state) WHERE state <> 'completed';
    CREATE INDEX runs_to_tally ON runs (arm) WHERE arm IS NOT NULL AND tallied = 0
        AND state IN ('completed', 'failed', 'suspended', 'cancelled');
    CREATE INDEX runs_by_root ON runs (root) WHERE root IS NOT NULL;

    -- One row for each commit of a Run, with the events of that commit.
    CREATE TABLE events (
        run INTEGER NOT NULL, seq INTEGER NOT NULL, data BLOB NOT NULL, PRIMARY KEY (run, seq)
    ) WITHOUT ROWID;
    CREATE TABLE checkpoints (run INTEGER PRIMARY KEY, seq INTEGER NOT NULL, data BLOB NOT NULL);

    -- Events from outside, until a worker commits them.
    CREATE TABLE inbox (
        run INTEGER NOT NULL, seq INTEGER NOT NULL, data BLOB NOT NULL, PRIMARY KEY (run, seq)
    ) WITHOUT ROWID;
    CREATE TABLE receipts (
        run INTEGER NOT NULL, key TEXT NOT NULL, digest BLOB NOT NULL, PRIMARY KEY (run, key)
    ) WITHOUT ROWID;
    CREATE TABLE watchers (
        run INTEGER NOT NULL, watcher INTEGER NOT NULL, handle INTEGER NOT NULL,
        PRIMARY KEY (run, watcher, handle)
    ) WITHOUT ROWID;

    CREATE TABLE outputs (
        key INTEGER PRIMARY KEY AUTOINCREMENT,
        run INTEGER NOT NULL,
        at INTEGER NOT NULL,
        kind TEXT NOT NULL,
        name TEXT NOT NULL,
        value BLOB NOT NULL
    );
    CREATE INDEX outputs_in_order ON outputs (run);
    CREATE INDEX outputs_by_name ON outputs (run, kind, name);

    CREATE TABLE workers (
        key INTEGER PRIMARY KEY AUTOINCREMENT,
        token TEXT NOT NULL,
        build TEXT NOT NULL,
        expires_at INTEGER NOT NULL
    );
    """]
