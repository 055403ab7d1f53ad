-- The fence, which applications call in their own transactions.
--
-- It takes the weakest lock on the lease's row, and keeps that until the transaction ends. A heartbeat's
-- update does not conflict with that lock. Whatever gives the lease to a successor first takes the
-- strongest, which does. So either the successor waits, or the fence sees the successor.

-- Fails unless the grant with this token has the lease, a share of it or a permit.
CREATE OR REPLACE FUNCTION leasehold_fence(name bytea, token bigint) RETURNS void LANGUAGE plpgsql
SET search_path FROM CURRENT SET enable_seqscan = off AS $$
DECLARE
    lease leasehold_leases;
BEGIN
    -- The lock may be taken on an earlier version of the row, so the row is read afterwards.
    PERFORM FROM leasehold_leases AS locked WHERE locked.name = leasehold_fence.name FOR KEY SHARE;
    IF FOUND THEN
        SELECT * INTO lease FROM leasehold_leases AS present WHERE present.name = leasehold_fence.name;
        IF lease.token + lease.token_offset = token THEN
            RETURN;
        END IF;
        -- The label of a holder's side record starts with the epoch that the lease's marker names.
        PERFORM FROM leasehold_side_records AS holder
        WHERE holder.name = leasehold_fence.name
            AND holder.token + holder.token_offset = leasehold_fence.token
            AND NOT holder.is_over
            AND holder.label ~ '^[0-9a-f]{16}-'
            AND position(convert_to('; epoch ' || left(holder.label, 16), 'UTF8') IN lease.occupant) > 0
        FOR KEY SHARE;
        IF FOUND THEN
            RETURN;
        END IF;
    END IF;
    RAISE EXCEPTION 'lease "%" is not held with token %', encode(name, 'escape'), token USING ERRCODE = 'LH001';
END $$;

CREATE OR REPLACE FUNCTION leasehold_fence(name text, token bigint) RETURNS void LANGUAGE sql
SET search_path FROM CURRENT AS $$
    SELECT leasehold_fence(convert_to(name, 'UTF8'), token)
$$;
