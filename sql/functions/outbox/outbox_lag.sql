-- When the longest-waiting outbox row became due.
CREATE OR REPLACE FUNCTION weir.outbox_waiting_since() RETURNS timestamptz LANGUAGE sql STABLE AS $$
    SELECT min(due_at) FROM weir.outbox_fronts() WHERE due_at <= statement_timestamp()
$$;

-- How long that row has been due, or 0 if none is.
CREATE OR REPLACE FUNCTION weir.outbox_lag_seconds() RETURNS float8 LANGUAGE sql STABLE AS $$
    SELECT coalesce(extract(epoch FROM statement_timestamp() - weir.outbox_waiting_since()), 0)::float8
$$;
