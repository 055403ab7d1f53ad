-- Side records: those of shared locks, semaphores and ticks.

-- Writes a record if it has the version `expected`, or with NULL if there is none, and returns its token.
-- With no token given, it draws one.
CREATE OR REPLACE FUNCTION leasehold_write_side_record(
    the_name bytea, the_label text, expected uuid, new_version uuid, the_occupant bytea,
    the_token bigint, the_offset bigint
) RETURNS bigint LANGUAGE plpgsql
SET search_path FROM CURRENT SET enable_seqscan = off SET lock_timeout = '2s' AS $$
BEGIN
    IF the_token IS NULL THEN
        -- Otherwise a record could appear after one with a higher token, and a semaphore would miscount.
        PERFORM leasehold_lock(the_name);
        the_token := nextval('leasehold_counter');
    END IF;
    IF expected IS NULL THEN
        INSERT INTO leasehold_side_records
        VALUES (the_name, the_label, new_version, the_occupant, the_token, the_offset)
        ON CONFLICT DO NOTHING;
    ELSE
        -- A removal that a fence has held up was of the old version, and has now failed.
        UPDATE leasehold_side_records
        SET version = new_version, occupant = the_occupant, token = the_token, is_over = false
        WHERE name = the_name AND label = the_label AND version = expected;
    END IF;
    IF NOT FOUND THEN
        RETURN NULL;
    END IF;
    PERFORM leasehold_make_durable();
    RETURN the_token;
END $$;

-- Deletes a record, with `expected` only in that version, and says whether it is gone now. While a fence is on
-- that version, it returns NULL. With no version, it waits a little for the fence, and then fails.
CREATE OR REPLACE FUNCTION leasehold_remove_side_record(the_name bytea, the_label text, expected uuid)
RETURNS boolean LANGUAGE plpgsql
SET search_path FROM CURRENT SET enable_seqscan = off SET lock_timeout = '200ms' AS $$
BEGIN
    PERFORM leasehold_make_durable();
    IF expected IS NOT NULL THEN
        UPDATE leasehold_side_records SET is_over = true
        WHERE name = the_name AND label = the_label AND version = expected;
        IF NOT FOUND THEN
            RETURN NOT EXISTS (SELECT FROM leasehold_side_records WHERE name = the_name AND label = the_label);
        END IF;
        PERFORM FROM leasehold_side_records WHERE name = the_name AND label = the_label FOR UPDATE SKIP LOCKED;
        IF NOT FOUND THEN
            RETURN NULL;
        END IF;
    END IF;
    DELETE FROM leasehold_side_records WHERE name = the_name AND label = the_label;
    RETURN true;
END $$;
