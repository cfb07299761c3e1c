-- The lanes that have rows which are pending or failed, each with when its first became due. It skips through the index
-- from one such lane to the next, so it reads neither the other lanes nor the rows that follow.
CREATE OR REPLACE FUNCTION weir.outbox_fronts() RETURNS TABLE (lane text, due_at timestamptz)
LANGUAGE sql STABLE SET enable_seqscan = off SET enable_bitmapscan = off SET jit = off AS $$
    WITH RECURSIVE fronts AS (
        (SELECT lane, due_at FROM weir.outbox WHERE status IN ('pending', 'failed') ORDER BY lane, due_at LIMIT 1)
        UNION ALL
        SELECT next.* FROM fronts f, LATERAL (
            SELECT lane, due_at FROM weir.outbox WHERE status IN ('pending', 'failed') AND lane > f.lane
            ORDER BY lane, due_at LIMIT 1) next)
    SELECT * FROM fronts
$$;

-- What the relay's poll looks at: the lanes that have rows to apply, and the head of every metering lane. A board's head
-- is not needed, because its days are checked themselves.
CREATE OR REPLACE FUNCTION weir.lanes_to_relay() RETURNS TABLE (lane text, head text, due boolean) LANGUAGE sql STABLE AS $$
    SELECT lane, '', true FROM weir.outbox_fronts() WHERE due_at <= statement_timestamp()
    UNION ALL
    SELECT lane, head, false FROM weir.lanes WHERE lane LIKE 'metering:%'
$$;
