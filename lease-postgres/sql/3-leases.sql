-- Claims, heartbeats and releases.
--
-- Each locks the lease's row before it decides, and before it draws a token. So of two rivals only one
-- succeeds, and tokens grow in the order of the grants. No grant is written while a fence is on the row.

-- Writes a grant in a row that has no fence, and returns its token. A waiter gives its place, and leaves
-- the queue together with the dead entries ahead of it.
CREATE OR REPLACE FUNCTION leasehold_grant(
    lease leasehold_leases, the_id uuid, the_occupant bytea, the_offset bigint,
    the_provisional_ms bigint, the_place bigint
) RETURNS bigint LANGUAGE plpgsql AS $$
DECLARE
    new_token bigint := nextval('leasehold_counter');
    commit_mode text := leasehold_make_durable();
BEGIN
    IF the_place IS NOT NULL THEN
        DELETE FROM leasehold_waiters WHERE name = lease.name AND place BETWEEN lease.queue_start AND the_place;
    END IF;
    UPDATE leasehold_leases
    SET grant_id = the_id, occupant = the_occupant, token = new_token, token_offset = the_offset,
        revision = new_token, provisional_ms = the_provisional_ms, granted_at = now(), written_at = now(),
        queue_start = coalesce(the_place + 1, queue_start)
    WHERE name = lease.name;
    IF the_place IS NULL AND leasehold_is_watched(lease.name) THEN
        PERFORM leasehold_notify(lease.name, 'taken');
    END IF;
    RETURN new_token;
END $$;

-- Grants a lease if it is free, or has the grant `replaces`. With `replaces_revision`, that grant must have
-- had no heartbeat since. A waiter gives `entry_ms`, and gets no grant ahead of a live entry.
--
-- The answer's outcome is 'granted', 'taken', 'fenced', 'queued' or 'abandoned'. A waiter that is refused is
-- told of the entry ahead, and how long that has left.
CREATE OR REPLACE FUNCTION leasehold_claim(
    the_name bytea, the_id uuid, the_occupant bytea, the_offset bigint,
    replaces uuid, replaces_revision bigint, entry_ms bigint, is_in_batch boolean
) RETURNS json LANGUAGE plpgsql
SET search_path FROM CURRENT SET enable_seqscan = off SET lock_timeout = '2s' AS $$
DECLARE
    lease leasehold_leases;
    excludes_fences boolean;
    is_held boolean;
    outcome text;
    new_token bigint;
    ahead uuid;
    ahead_ms bigint;
    own_place bigint;
    kept_place bigint;
    last_place constant bigint := 9223372036854775807;
BEGIN
    -- The usual claim gets both locks in one step.
    SELECT * INTO lease FROM leasehold_leases WHERE name = the_name AND grant_id IS NULL
    FOR UPDATE SKIP LOCKED;
    excludes_fences := FOUND;
    IF NOT FOUND THEN
        lease := leasehold_lock(the_name);
    END IF;

    IF the_id = ANY (lease.abandoned) THEN
        RETURN json_build_object('outcome', 'abandoned');
    ELSIF lease.grant_id = the_id THEN
        PERFORM leasehold_renew(ARRAY[the_name], ARRAY[the_id]);
        RETURN json_build_object('outcome', 'granted', 'token', lease.token, 'epoch', leasehold_epoch());
    END IF;

    is_held := lease.grant_id IS NOT NULL AND (
        lease.grant_id IS DISTINCT FROM replaces OR lease.revision <> coalesce(replaces_revision, lease.revision)
    );
    IF entry_ms IS NOT NULL AND lease.queue_start IS NOT NULL THEN
        SELECT place INTO own_place FROM leasehold_waiters WHERE id = the_id;
        SELECT id, leasehold_time_left(timeout_ms, renewed_at) INTO ahead, ahead_ms FROM leasehold_waiters
        WHERE name = the_name AND place >= lease.queue_start AND place < coalesce(own_place, last_place)
            AND leasehold_time_left(timeout_ms, renewed_at) > 0
        ORDER BY place DESC LIMIT 1;
    END IF;

    IF is_held OR ahead IS NOT NULL THEN
        outcome := CASE WHEN entry_ms IS NULL THEN 'taken' ELSE 'queued' END;
    ELSIF NOT excludes_fences AND NOT leasehold_exclude_fences(the_name) THEN
        outcome := 'fenced';
        -- Otherwise new fences of an expired holder could keep its successor out for ever.
        IF replaces_revision IS NOT NULL THEN
            PERFORM leasehold_free(the_name, replaces, true);
            lease.grant_id := NULL;
        END IF;
    ELSE
        new_token := leasehold_grant(lease, the_id, the_occupant, the_offset, NULL, own_place);
        IF own_place IS NOT NULL THEN
            PERFORM leasehold_notify(the_name, 'served ' || the_id);
        END IF;
        RETURN json_build_object('outcome', 'granted', 'token', new_token, 'epoch', leasehold_epoch());
    END IF;

    IF entry_ms IS NOT NULL THEN
        INSERT INTO leasehold_waiters
        VALUES (the_name, nextval('leasehold_counter'), the_id, the_occupant, the_offset, entry_ms)
        ON CONFLICT (id) DO UPDATE SET renewed_at = now()
        RETURNING place INTO kept_place;
        -- Each new entry writes the row, so that a release with an older snapshot fails, and is sent again.
        IF own_place IS NULL OR kept_place < lease.queue_start THEN
            UPDATE leasehold_leases SET queue_start = least(queue_start, kept_place) WHERE name = the_name;
        END IF;
    END IF;
    IF NOT is_in_batch THEN
        -- A crash may cost a waiter its place, so a refusal need not wait for the disk.
        PERFORM set_config('synchronous_commit', 'off', true);
    END IF;
    RETURN json_build_object(
        'outcome', outcome, 'lease', leasehold_describe(lease), 'ahead', ahead, 'ahead_ms', ahead_ms
    );
END $$;

-- Ends a grant of a lease that may have waiters, and says whether it was there. It writes the first live
-- waiter's grant, or else tells the waiters.
--
-- That grant lasts only for as long as the waiter's entry would have, in case the waiter is dead. The
-- waiter is told how long that is, so the wall clock cannot make it hold for too long.
CREATE OR REPLACE FUNCTION leasehold_hand_over(the_name bytea, the_id uuid) RETURNS boolean
LANGUAGE plpgsql AS $$
DECLARE
    lease leasehold_leases;
    -- An earlier statement may have locked the row, even one that changed nothing.
    has_no_lock_yet boolean := txid_current_if_assigned() IS NULL;
    excludes_fences boolean;
    waiter record;
    has_a_waiter boolean;
    new_token bigint;
BEGIN
    SELECT * INTO lease FROM leasehold_leases WHERE name = the_name AND grant_id = the_id FOR UPDATE SKIP LOCKED;
    excludes_fences := FOUND AND has_no_lock_yet;
    IF NOT FOUND THEN
        SELECT * INTO lease FROM leasehold_leases WHERE name = the_name AND grant_id = the_id FOR NO KEY UPDATE;
        IF NOT FOUND THEN
            RETURN false;
        END IF;
    END IF;

    SELECT *, leasehold_time_left(timeout_ms, renewed_at) AS left_ms INTO waiter FROM leasehold_waiters
    WHERE name = the_name AND place >= lease.queue_start AND leasehold_time_left(timeout_ms, renewed_at) > 0
    ORDER BY place LIMIT 1;
    has_a_waiter := FOUND;
    IF waiter.left_ms > waiter.timeout_ms / 2 AND (excludes_fences OR leasehold_exclude_fences(the_name)) THEN
        new_token := leasehold_grant(
            lease, waiter.id, waiter.occupant, waiter.token_offset, waiter.left_ms, waiter.place
        );
        PERFORM leasehold_notify(the_name, concat_ws(' ', 'handed', waiter.id, new_token, waiter.left_ms));
        RETURN true;
    END IF;

    IF has_a_waiter THEN
        PERFORM leasehold_notify(the_name, 'freed');
    ELSE
        DELETE FROM leasehold_waiters WHERE name = the_name AND place >= lease.queue_start;
        UPDATE leasehold_leases SET queue_start = NULL WHERE name = the_name;
    END IF;
    RETURN leasehold_free(the_name, the_id, true);
END $$;

-- Frees a grant, and says whether it did. Unless it `ignores_the_queue`, there must be none.
CREATE OR REPLACE FUNCTION leasehold_free(the_name bytea, the_id uuid, ignores_the_queue boolean)
RETURNS boolean LANGUAGE plpgsql AS $$
DECLARE
    commit_mode text := leasehold_make_durable();
BEGIN
    UPDATE leasehold_leases
    SET grant_id = NULL, occupant = NULL, token = NULL, provisional_ms = NULL, written_at = now()
    WHERE name = the_name AND grant_id = the_id AND (ignores_the_queue OR queue_start IS NULL);
    IF NOT FOUND THEN
        RETURN false;
    ELSIF leasehold_is_watched(the_name) THEN
        PERFORM leasehold_notify(the_name, 'freed');
    END IF;
    RETURN true;
END $$;

-- Ends a grant, and says whether it was there.
CREATE OR REPLACE FUNCTION leasehold_release(the_name bytea, the_id uuid) RETURNS boolean LANGUAGE plpgsql
SET search_path FROM CURRENT SET enable_seqscan = off SET lock_timeout = '2s' AS $$
BEGIN
    RETURN leasehold_free(the_name, the_id, false) OR leasehold_hand_over(the_name, the_id);
END $$;

-- Makes claims and releases, which must be sorted by name, and returns their answers. One with no occupant is
-- a release.
CREATE OR REPLACE FUNCTION leasehold_apply(
    names bytea[], ids uuid[], occupants bytea[], the_offset bigint,
    replaced_ids uuid[], replaced_revisions bigint[], entry_timeouts bigint[]
) RETURNS json LANGUAGE plpgsql
SET search_path FROM CURRENT SET enable_seqscan = off SET lock_timeout = '2s' AS $$
BEGIN
    RETURN (
        SELECT json_agg(CASE
            WHEN occupant IS NULL THEN
                json_build_object('outcome', 'released', 'was_there', leasehold_release(name, id))
            ELSE leasehold_claim(name, id, occupant, the_offset, replaces, revision, entry_ms, true)
        END)
        FROM unnest(names, ids, occupants, replaced_ids, replaced_revisions, entry_timeouts)
            AS item (name, id, occupant, replaces, revision, entry_ms)
    );
END $$;

-- Renews grants, which must be sorted by name. It returns those that are gone, each as its id and the
-- occupant that is there instead.
CREATE OR REPLACE FUNCTION leasehold_renew(names bytea[], ids uuid[])
RETURNS json LANGUAGE plpgsql
SET search_path FROM CURRENT SET enable_seqscan = off SET lock_timeout = '2s' AS $$
DECLARE
    the_name bytea;
    item integer := 0;
    gone json[] := '{}';
BEGIN
    FOREACH the_name IN ARRAY names LOOP
        item := item + 1;
        UPDATE leasehold_leases
        SET revision = nextval('leasehold_counter'), provisional_ms = NULL, written_at = now()
        WHERE name = the_name AND grant_id = ids[item];
        IF NOT FOUND THEN
            gone := gone || json_build_array(
                ids[item], (SELECT encode(occupant, 'hex') FROM leasehold_leases WHERE name = the_name)
            );
        END IF;
    END LOOP;
    PERFORM leasehold_make_durable();
    RETURN to_json(gone);
END $$;

-- Puts another occupant in a grant's place, with that grant's token, and says whether it was there.
CREATE OR REPLACE FUNCTION leasehold_replace(
    the_name bytea, the_id uuid, new_id uuid, new_occupant bytea, stays_provisional boolean
) RETURNS boolean LANGUAGE plpgsql
SET search_path FROM CURRENT SET enable_seqscan = off SET lock_timeout = '2s' AS $$
DECLARE
    has_queue boolean;
BEGIN
    UPDATE leasehold_leases
    SET grant_id = new_id, occupant = new_occupant, revision = nextval('leasehold_counter'),
        provisional_ms = CASE WHEN stays_provisional THEN provisional_ms END,
        granted_at = now(), written_at = now()
    WHERE name = the_name AND grant_id = the_id
    RETURNING queue_start IS NOT NULL INTO has_queue;
    IF NOT FOUND THEN
        RETURN false;
    ELSIF has_queue OR leasehold_is_watched(the_name) THEN
        PERFORM leasehold_notify(the_name, 'taken');
    END IF;
    PERFORM leasehold_make_durable();
    RETURN true;
END $$;

-- Removes a claim's entry and its grant. If it `is_on_its_way`, the claim will fail.
CREATE OR REPLACE FUNCTION leasehold_leave(the_name bytea, the_id uuid, is_on_its_way boolean)
RETURNS void LANGUAGE plpgsql
SET search_path FROM CURRENT SET enable_seqscan = off SET lock_timeout = '2s' AS $$
DECLARE
    lease leasehold_leases := leasehold_lock(the_name);
BEGIN
    IF is_on_its_way THEN
        UPDATE leasehold_leases SET abandoned = the_id || abandoned[1:999], abandoned_at = now()
        WHERE name = the_name;
    END IF;
    DELETE FROM leasehold_waiters WHERE id = the_id;
    IF FOUND THEN
        PERFORM leasehold_notify(the_name, 'left ' || the_id);
    END IF;
    IF lease.grant_id = the_id THEN
        PERFORM leasehold_release(the_name, the_id);
    ELSIF is_on_its_way THEN
        PERFORM leasehold_make_durable();
    ELSE
        PERFORM set_config('synchronous_commit', 'off', true);
    END IF;
END $$;
