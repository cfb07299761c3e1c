-- The lanes that have rows which are pending or failed, each with when its first became due. It skips through the index
-- from one such lane to the next, so it reads neither the other lanes nor the rows that follow. The settings keep it
-- on that index when the planner expects no such rows, and would otherwise sort them all for each lane.
CREATE OR REPLACE FUNCTION weir.outbox_fronts() RETURNS TABLE (lane text, due_at timestamptz)
LANGUAGE sql STABLE SET enable_sort = off SET enable_seqscan = off SET enable_bitmapscan = off SET jit = off AS $$
    WITH RECURSIVE fronts AS (
        (SELECT lane, due_at FROM weir.outbox WHERE status IN ('pending', 'failed') ORDER BY lane, due_at LIMIT 1)
        UNION ALL
        SELECT next.* FROM fronts f, LATERAL (
            SELECT lane, due_at FROM weir.outbox WHERE status IN ('pending', 'failed') AND lane > f.lane
            ORDER BY lane, due_at LIMIT 1) next)
    SELECT * FROM fronts
$$;

-- The lanes that have rows to apply.
CREATE OR REPLACE FUNCTION weir.lanes_to_relay() RETURNS TABLE (lane text) LANGUAGE sql STABLE AS $$
    SELECT lane FROM weir.outbox_fronts() WHERE due_at <= statement_timestamp()
$$;
