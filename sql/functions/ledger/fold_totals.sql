-- Adds the ledger's tail to the daily and monthly totals, which keeps that work out of turns. Readers see the same
-- numbers before and after. One caller works at a time. Returns whether there may be more to fold.
CREATE OR REPLACE FUNCTION weir.fold_totals() RETURNS boolean
LANGUAGE plpgsql SET enable_seqscan = off SET enable_bitmapscan = off SET jit = off SET work_mem = '32MB' AS $$
DECLARE
    step constant integer := 20000;
    turns bigint[];
BEGIN
    IF NOT pg_try_advisory_xact_lock(hashtext('weir'), hashtext('fold')) THEN
        RETURN false;
    END IF;
    turns := ARRAY(SELECT seq FROM weir.unfolded ORDER BY seq LIMIT step);

    WITH taken_up AS (DELETE FROM weir.unfolded WHERE seq = ANY (turns) RETURNING pools),
    tail AS MATERIALIZED (
        SELECT touched.pool, usage.*
        FROM (SELECT pool FROM (SELECT DISTINCT unnest(pools) AS pool FROM taken_up) pools ORDER BY pool) touched,
        LATERAL (
            SELECT day, app, max(seq) AS seq, sum(taken) AS taken, sum(lasting) AS lasting, sum(shared) AS shared,
                sum(qos) AS qos, sum(overage) AS overage
            FROM weir.unfolded_usage(touched.pool) GROUP BY day, app) usage),
    days AS (
        INSERT INTO weir.daily_totals AS t (line, day, app, individual, shared, qos, overage)
        SELECT pool, day, app, taken, shared, qos, overage FROM tail
        WHERE app IS NOT NULL AND (taken, shared, qos, overage) <> (0, 0, 0, 0)
        ON CONFLICT (line, day, app) DO UPDATE
        SET individual = t.individual + excluded.individual, shared = t.shared + excluded.shared,
            qos = t.qos + excluded.qos, overage = t.overage + excluded.overage)
    INSERT INTO weir.monthly_totals AS t (pool, month, taken, lasting, shared, qos, overage, folded_seq)
    SELECT pool, weir.month_of(day), sum(taken), sum(lasting), sum(shared), sum(qos), sum(overage), max(seq)
    FROM tail GROUP BY 1, 2
    ON CONFLICT (pool, month) DO UPDATE
    SET taken = t.taken + excluded.taken, lasting = t.lasting + excluded.lasting, shared = t.shared + excluded.shared,
        qos = t.qos + excluded.qos, overage = t.overage + excluded.overage, folded_seq = excluded.folded_seq;

    UPDATE weir.folded SET through = turns[cardinality(turns)] WHERE only_row AND through < turns[cardinality(turns)];
    RETURN cardinality(turns) = step;
END $$;

-- Folds once the tail is 500,000 rows long or 30 s old. Folding costs about the same for one row of a line, day and
-- app as for many, so waiting makes it cheaper, while reads and loads slow down as the tail grows.
CREATE OR REPLACE FUNCTION weir.fold_when_due() RETURNS boolean LANGUAGE sql AS $$
    SELECT CASE WHEN sum(entries) >= 500000 OR min(recorded_at) < now() - interval '30 s' THEN weir.fold_totals() ELSE false END
    FROM weir.unfolded
$$;
