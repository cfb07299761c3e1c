-- Exact totals: what has been folded, plus the ledger's tail. These are plain SQL table functions, which the planner
-- inlines, so a caller's filters reach the indexes and both parts come from one snapshot.

-- The part of the tail that holds a pool's usage. src/metering/ledger.rs sorts a turn's rows the same way.
CREATE OR REPLACE FUNCTION weir.bucket_of(_pool integer) RETURNS integer LANGUAGE sql IMMUTABLE AS $$
    SELECT _pool % 32
$$;

CREATE OR REPLACE FUNCTION weir.buckets() RETURNS TABLE (bucket integer) LANGUAGE sql IMMUTABLE AS $$
    SELECT generate_series(0, weir.bucket_of(2147483647))
$$;

-- The month that a ledger row was charged in. Rows of format 1 don't say, and were all charged in their day's calendar month.
CREATE OR REPLACE FUNCTION weir.charged_month(month date, day date) RETURNS date LANGUAGE sql IMMUTABLE AS $$
    SELECT coalesce(month, weir.month_of(day))
$$;

-- A bucket's rows. The bound on seq skips those that are folded, which can't be vacuumed away while a dump runs.
CREATE OR REPLACE FUNCTION weir.tail_of(_bucket integer) RETURNS SETOF weir.unfolded LANGUAGE sql STABLE AS $$
    SELECT * FROM weir.unfolded WHERE bucket = _bucket AND seq > (SELECT through FROM weir.folded WHERE only_row)
$$;

-- A pool's usage that is not in its totals yet.
CREATE OR REPLACE FUNCTION weir.unfolded_usage(_pool integer) RETURNS SETOF weir.tally LANGUAGE sql STABLE AS $$
    SELECT t.* FROM weir.tail_of(weir.bucket_of(_pool)) u, unnest(u.tallies) t WHERE _pool = ANY (u.pools) AND t.pool = _pool
$$;

-- Rows that add up to a pool's usage by month.
CREATE OR REPLACE FUNCTION weir.pool_months(_pool integer)
RETURNS TABLE (month date, taken bigint, lasting bigint, shared bigint, qos bigint, overage bigint)
LANGUAGE sql STABLE AS $$
    SELECT month, taken, lasting, shared, qos, overage FROM weir.monthly_totals WHERE pool = _pool
    UNION ALL
    SELECT month, taken, lasting, shared, qos, overage FROM weir.unfolded_usage(_pool)
$$;

-- Rows that add up to a line's usage by day and app.
CREATE OR REPLACE FUNCTION weir.line_days(_line integer)
RETURNS TABLE (day date, app text, individual bigint, shared bigint, qos bigint, overage bigint)
LANGUAGE sql STABLE AS $$
    SELECT day, app, individual, shared, qos, overage FROM weir.daily_totals WHERE line = _line
    UNION ALL
    SELECT day, app, taken, shared, qos, overage FROM weir.unfolded_usage(_line) WHERE (taken, shared, qos, overage) <> (0, 0, 0, 0)
$$;

-- A pool's usage in a month, and the lasting credit that it has spent in all months and by the end of that one.
CREATE OR REPLACE FUNCTION weir.pool_usage(_pool integer, _month date)
RETURNS TABLE (
    taken bigint, lasting_taken bigint, shared bigint, qos bigint, overage bigint, lasting_spent bigint, lasting_spent_by_then bigint)
LANGUAGE sql STABLE AS $$
    SELECT coalesce(sum(taken) FILTER (WHERE month = _month), 0)::bigint,
        coalesce(sum(lasting) FILTER (WHERE month = _month), 0)::bigint,
        coalesce(sum(shared) FILTER (WHERE month = _month), 0)::bigint,
        coalesce(sum(qos) FILTER (WHERE month = _month), 0)::bigint,
        coalesce(sum(overage) FILTER (WHERE month = _month), 0)::bigint,
        coalesce(sum(lasting), 0)::bigint,
        coalesce(sum(lasting) FILTER (WHERE month <= _month), 0)::bigint
    FROM weir.pool_months(_pool)
$$;
