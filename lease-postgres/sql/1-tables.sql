-- Leasehold's tables. Run the files of this folder in their order, with `search_path` set to the schema
-- that is to have them. They can be run again.
--
-- Processes of several releases share the functions. So a release that needs one to act differently
-- must give it a new name.

-- The counter of tokens, revisions and places. It starts from the time in microseconds, and so above the
-- tokens of a store that was wiped.
DO $$ BEGIN
    EXECUTE format(
        'CREATE SEQUENCE IF NOT EXISTS leasehold_counter START %s',
        (extract(epoch FROM now()) * 1000000)::bigint
    );
END $$;

-- A row stays when its lease is released. The usual writes change no indexed column, and half of each page
-- is kept empty, so the server can reuse a page's space without a vacuum.
CREATE TABLE IF NOT EXISTS leasehold_leases (
    name bytea PRIMARY KEY,
    -- NULL if the lease is free.
    grant_id uuid,
    -- The holder, as JSON in UTF-8.
    occupant bytea,
    token bigint,
    -- The holder's `token-offset`, which the fence needs.
    token_offset bigint,
    -- It changes with each heartbeat.
    revision bigint NOT NULL,
    -- The TTL of a grant that a release has handed over, until its first heartbeat.
    provisional_ms bigint,
    -- No waiter has a lower place, so that no search passes the rows that await a vacuum. A release sets it
    -- to NULL if nobody waits.
    queue_start bigint,
    -- The latest claims that were given up unanswered, and must fail if they still arrive.
    abandoned uuid[] NOT NULL DEFAULT '{}',
    -- Wall-clock times, for people and for sweeps.
    abandoned_at timestamptz,
    granted_at timestamptz,
    written_at timestamptz NOT NULL DEFAULT now(),
    -- Part of a key, so that a change of it conflicts with every fence. See `leasehold_exclude_fences`.
    generation bigint NOT NULL DEFAULT 0,
    UNIQUE (generation, name)
) WITH (fillfactor = 50, vacuum_truncate = false);

-- An entry expires by the wall clock. A step of that costs waiters their places, and no more.
CREATE TABLE IF NOT EXISTS leasehold_waiters (
    name bytea,
    place bigint,
    id uuid NOT NULL UNIQUE,
    occupant bytea NOT NULL,
    token_offset bigint NOT NULL,
    timeout_ms bigint NOT NULL,
    joined_at timestamptz NOT NULL DEFAULT now(),
    renewed_at timestamptz NOT NULL DEFAULT now(),
    PRIMARY KEY (name, place)
) WITH (fillfactor = 50, vacuum_truncate = false);

-- The holders who share a name or have a permit, and the last ticks of jobs.
CREATE TABLE IF NOT EXISTS leasehold_side_records (
    name bytea,
    label text COLLATE "C",
    version uuid NOT NULL,
    occupant bytea NOT NULL,
    token bigint NOT NULL,
    token_offset bigint NOT NULL,
    -- Its holder has expired or was evicted. It stays until the fences on it end, and passes no new one.
    -- A heartbeat that comes before its removal undoes that.
    is_over boolean NOT NULL DEFAULT false,
    PRIMARY KEY (name, label)
) WITH (fillfactor = 50, vacuum_truncate = false);

-- The prefixes of the names that some client follows, or waits for outside their queues.
CREATE TABLE IF NOT EXISTS leasehold_watches (
    prefix bytea PRIMARY KEY,
    expires_at timestamptz NOT NULL
) WITH (vacuum_truncate = false);

-- When the last of those expires, in seconds since 1970. A look at this costs far less than one at the table.
CREATE SEQUENCE IF NOT EXISTS leasehold_watched_until;
