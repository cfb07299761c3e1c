-- When the longest-waiting outbox row became due. It reads the head of each lane, however many rows follow.
CREATE OR REPLACE FUNCTION weir.outbox_waiting_since() RETURNS timestamptz
LANGUAGE sql STABLE SET enable_seqscan = off SET enable_bitmapscan = off SET jit = off AS $$
    SELECT min(head.due_at) FROM weir.lanes l,
        LATERAL (SELECT due_at FROM weir.outbox WHERE lane = l.lane AND status IN ('pending', 'failed') ORDER BY due_at LIMIT 1) head
    WHERE head.due_at <= statement_timestamp()
$$;

-- How long that row has been due, or 0 if none is.
CREATE OR REPLACE FUNCTION weir.outbox_lag_seconds() RETURNS float8 LANGUAGE sql STABLE AS $$
    SELECT coalesce(extract(epoch FROM statement_timestamp() - weir.outbox_waiting_since()), 0)::float8
$$;
