-- Format 1, for both SQLite and PostgreSQL.
CREATE TABLE IF NOT EXISTS leasehold_actor_store (
    single INTEGER PRIMARY KEY CHECK (single = 1),
    format INTEGER NOT NULL,
    id TEXT NOT NULL
);
CREATE TABLE IF NOT EXISTS leasehold_actor_fences (
    cluster TEXT, type TEXT, layout TEXT, shard BIGINT,
    token BIGINT NOT NULL,
    PRIMARY KEY (cluster, type, layout, shard)
);
-- A row stays when its entries are gone, so that no version is used twice, until the actor is deleted.
CREATE TABLE IF NOT EXISTS leasehold_actors (
    cluster TEXT, type TEXT, id TEXT,
    version BIGINT NOT NULL,
    PRIMARY KEY (cluster, type, id)
);
CREATE TABLE IF NOT EXISTS leasehold_actor_entries (
    cluster TEXT, type TEXT, id TEXT, kind TEXT, key TEXT,
    value TEXT NOT NULL,
    id_hash BIGINT NOT NULL,
    due_unix_ms BIGINT,
    PRIMARY KEY (cluster, type, id, kind, key)
);
CREATE INDEX IF NOT EXISTS leasehold_actor_reminders
    ON leasehold_actor_entries (cluster, type, id_hash) WHERE due_unix_ms IS NOT NULL;
