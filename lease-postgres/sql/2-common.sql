-- What the other functions build on.
--
-- Those that clients call fix their own settings: the schema, plans that stay good as the tables grow,
-- and a limit on the wait for a row that somebody has locked by hand.

-- Makes this transaction wait for the disk, and for any synchronous standby, whatever the server's
-- default is. It returns the setting, because an assignment costs much less than a PERFORM.
CREATE OR REPLACE FUNCTION leasehold_make_durable() RETURNS text LANGUAGE sql AS $$
    SELECT CASE WHEN current_setting('synchronous_commit') IN ('off', 'local')
        THEN set_config('synchronous_commit', 'on', true) END
$$;

-- Returns a text that changes whenever grants may have been lost: with a failover, a restore or a wipe.
CREATE OR REPLACE FUNCTION leasehold_epoch() RETURNS text LANGUAGE plpgsql STABLE AS $$
BEGIN
    RETURN concat_ws(
        ' ',
        (pg_sequence_parameters('leasehold_counter'::regclass)).start_value,
        'leasehold_leases'::regclass::oid,
        -- The timeline.
        CASE WHEN NOT pg_is_in_recovery() THEN left(pg_walfile_name(pg_current_wal_insert_lsn()), 8) END
    );
END $$;

-- Returns a lease's row as clients read it.
CREATE OR REPLACE FUNCTION leasehold_describe(lease leasehold_leases) RETURNS json LANGUAGE plpgsql STABLE
SET search_path FROM CURRENT AS $$
BEGIN
    RETURN json_build_object(
        'epoch', leasehold_epoch(),
        'occupant_hex', CASE WHEN lease.grant_id IS NOT NULL THEN coalesce(encode(lease.occupant, 'hex'), '') END,
        'token', lease.token,
        'revision', lease.revision,
        'provisional_ms', lease.provisional_ms,
        'granted_unix_ms', (date_part('epoch', lease.granted_at) * 1000)::bigint,
        'written_unix_ms', (date_part('epoch', lease.written_at) * 1000)::bigint,
        'now_unix_ms', (date_part('epoch', clock_timestamp()) * 1000)::bigint
    );
END $$;

-- Locks a lease's row, which it makes if need be. This lock does not conflict with a fence.
--
-- A statement that locks several rows does so in the order of their names, so none deadlocks.
CREATE OR REPLACE FUNCTION leasehold_lock(the_name bytea, OUT lease leasehold_leases)
LANGUAGE plpgsql AS $$
BEGIN
    LOOP
        SELECT * INTO lease FROM leasehold_leases WHERE name = the_name FOR NO KEY UPDATE;
        EXIT WHEN FOUND;
        INSERT INTO leasehold_leases (name, revision) VALUES (the_name, nextval('leasehold_counter'))
        ON CONFLICT DO NOTHING RETURNING * INTO lease;
        EXIT WHEN FOUND;
    END LOOP;
END $$;

-- Keeps fences off a row that this transaction has locked. It returns false if one is there.
--
-- A fence with an older snapshot must fail too, and does so only if it finds that a key was updated since.
-- An update counts as that if the strongest lock was the row's only one. Here there may have been others.
CREATE OR REPLACE FUNCTION leasehold_exclude_fences(the_name bytea) RETURNS boolean
LANGUAGE plpgsql AS $$
BEGIN
    PERFORM FROM leasehold_leases WHERE name = the_name FOR UPDATE SKIP LOCKED;
    IF FOUND THEN
        UPDATE leasehold_leases SET generation = generation + 1 WHERE name = the_name;
    END IF;
    RETURN FOUND;
END $$;

-- Commits before the answer is sent. A client that does not read a long one would otherwise keep rows locked.
CREATE OR REPLACE PROCEDURE leasehold_commit(INOUT answer json) LANGUAGE plpgsql AS $$
BEGIN
    COMMIT;
END $$;

-- Tells the listeners of a change. The commits that do so take turns across the whole server, so this is
-- only for a name that has a queue, or is watched.
CREATE OR REPLACE FUNCTION leasehold_notify(the_name bytea, change text) RETURNS void LANGUAGE sql AS $$
    SELECT pg_notify(('leasehold_' || current_schema())::name, encode(the_name, 'hex') || ' ' || change)
$$;

-- Says whether some client has asked for notifications about a name.
CREATE OR REPLACE FUNCTION leasehold_is_watched(the_name bytea) RETURNS boolean LANGUAGE plpgsql AS $$
BEGIN
    IF pg_sequence_last_value('leasehold_watched_until') > date_part('epoch', now()) THEN
        RETURN EXISTS (
            SELECT FROM leasehold_watches
            WHERE prefix <= the_name AND prefix = substr(the_name, 1, length(prefix)) AND expires_at > now()
        );
    END IF;
    RETURN false;
END $$;

-- Asks for notifications about the names with a prefix, for some time.
CREATE OR REPLACE FUNCTION leasehold_watch(the_prefix bytea, for_ms bigint) RETURNS void
LANGUAGE plpgsql SET search_path FROM CURRENT SET lock_timeout = '2s' AS $$
BEGIN
    INSERT INTO leasehold_watches VALUES (the_prefix, now() + for_ms * interval '1ms')
    ON CONFLICT (prefix) DO UPDATE SET expires_at = excluded.expires_at;
    PERFORM setval('leasehold_watched_until', date_part('epoch', max(expires_at))::bigint) FROM leasehold_watches;
    DELETE FROM leasehold_watches WHERE prefix IN (
        SELECT prefix FROM leasehold_watches WHERE expires_at < now() FOR UPDATE SKIP LOCKED
    );
END $$;

-- Returns the milliseconds until an entry expires. One from the future does not stay for ever.
CREATE OR REPLACE FUNCTION leasehold_time_left(timeout_ms bigint, renewed_at timestamptz) RETURNS bigint
LANGUAGE sql STABLE AS $$
    SELECT timeout_ms - abs(date_part('epoch', now() - renewed_at) * 1000)::bigint
$$;
