-- Moves the ledger's tail into the totals and the lines' histories, which keeps that work out of turns. Readers see the
-- same before and after. One caller works at a time. Returns whether there is more to fold.
-- The settings keep it on the indexes, whatever size the tables had when it was planned.
CREATE OR REPLACE FUNCTION weir.fold_totals() RETURNS boolean
LANGUAGE plpgsql SET enable_seqscan = off SET enable_bitmapscan = off SET jit = off SET work_mem = '32MB'
SET plan_cache_mode = force_generic_plan AS $$
DECLARE
    step_turns constant integer := 20000;
    began_at constant timestamptz := clock_timestamp();
    committed_through bigint;
    more boolean := false;
    due record;
BEGIN
    IF NOT pg_try_advisory_xact_lock(hashtext('weir'), hashtext('fold')) THEN
        RETURN false;
    END IF;
    committed_through := weir.turns_committed_through();
    FOR due IN
        SELECT b.bucket, oldest.* FROM weir.buckets() b, LATERAL (
            SELECT count(*) AS turns, max(seq) AS last_seq FROM (SELECT seq FROM weir.tail_of(b.bucket) ORDER BY seq LIMIT step_turns) u) oldest
        WHERE oldest.turns > 0
    LOOP
        PERFORM weir.fold_bucket(due.bucket, due.last_seq);
        more := more OR due.turns = step_turns;
    END LOOP;
    UPDATE weir.folded
    SET through = CASE WHEN more THEN through ELSE greatest(through, committed_through) END, ended_at = clock_timestamp(),
        took = CASE WHEN more THEN '0' ELSE clock_timestamp() - began_at END
    WHERE only_row;
    RETURN more;
END $$;

-- A seq that no turn in progress, and no later one, is at or below. A turn takes its seq while it holds its lanes, so
-- only a lane that is locked now can have one in progress, and its seq is above that lane's last.
CREATE OR REPLACE FUNCTION weir.turns_committed_through() RETURNS bigint LANGUAGE plpgsql AS $$
DECLARE
    latest constant bigint := (SELECT max(last_seq) FROM weir.lanes WHERE lane LIKE 'metering:%');
    unlocked text[];
BEGIN
    BEGIN
        unlocked := ARRAY(SELECT lane FROM weir.lanes WHERE lane LIKE 'metering:%' FOR SHARE SKIP LOCKED);
        RAISE SQLSTATE 'WR000';
    EXCEPTION WHEN SQLSTATE 'WR000' THEN
        -- Rolling back is the only way to release row locks before the commit.
    END;
    RETURN least(latest, (SELECT min(last_seq) FROM weir.lanes WHERE lane LIKE 'metering:%' AND lane <> ALL (unlocked)));
END $$;

-- Folds one bucket's turns up to a seq.
CREATE OR REPLACE FUNCTION weir.fold_bucket(_bucket integer, _last_seq bigint) RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    WITH taken_up AS (
        DELETE FROM weir.unfolded
        WHERE bucket = _bucket AND seq > (SELECT through FROM weir.folded WHERE only_row) AND seq <= _last_seq RETURNING *),
    sums AS (
        SELECT t.pool, t.month, t.day, t.app, sum(t.taken)::bigint AS taken, sum(t.lasting)::bigint AS lasting,
            sum(t.shared)::bigint AS shared, sum(t.qos)::bigint AS qos, sum(t.overage)::bigint AS overage
        FROM taken_up, unnest(tallies) t GROUP BY 1, 2, 3, 4),
    days AS (
        INSERT INTO weir.daily_totals AS t (line, day, app, individual, shared, qos, overage)
        SELECT pool, day, app, taken, shared, qos, overage FROM sums
        WHERE day IS NOT NULL AND (taken, shared, qos, overage) <> (0, 0, 0, 0) ORDER BY 1, 2, 3
        ON CONFLICT (line, day, app) DO UPDATE
        SET individual = t.individual + excluded.individual, shared = t.shared + excluded.shared,
            qos = t.qos + excluded.qos, overage = t.overage + excluded.overage),
    months AS (
        INSERT INTO weir.monthly_totals AS t (pool, month, taken, lasting, shared, qos, overage)
        SELECT pool, month, sum(taken), sum(lasting), sum(shared), sum(qos), sum(overage) FROM sums GROUP BY 1, 2
        ON CONFLICT (pool, month) DO UPDATE
        SET taken = t.taken + excluded.taken, lasting = t.lasting + excluded.lasting, shared = t.shared + excluded.shared,
            qos = t.qos + excluded.qos, overage = t.overage + excluded.overage),
    answers AS (
        SELECT line, max(day) AS last_day, array_agg(seq) AS seqs, array_agg(hash) AS hashes
        FROM (
            SELECT unnest(lines) AS line, unnest(seqs) AS seq, unnest(hashes) AS hash, unnest(days) AS day FROM taken_up
            ORDER BY 1, 2) in_order
        GROUP BY line)
    -- A line's new rows are listed 100 at a time. The first list joins the line's last if that is short, so none passes 2 KB.
    INSERT INTO weir.history AS h (line, first_seq, last_day, seqs, hashes)
    SELECT a.line, CASE WHEN start = 1 AND last.length < 50 THEN last.first_seq ELSE a.seqs[start] END, a.last_day,
        a.seqs[start:start + 99], a.hashes[start:start + 99]
    FROM answers a
    LEFT JOIN LATERAL (
        SELECT first_seq, cardinality(seqs) AS length FROM weir.history WHERE line = a.line ORDER BY first_seq DESC LIMIT 1) last ON true,
        generate_series(1, cardinality(a.seqs), 100) start
    ON CONFLICT (line, first_seq) DO UPDATE
    SET last_day = greatest(h.last_day, excluded.last_day), seqs = h.seqs || excluded.seqs, hashes = h.hashes || excluded.hashes;
END $$;

-- Folds if it is due, and returns whether it was. Folding costs about the same for one answer of a line and app as for
-- many, so it rests for ten times as long as it last took, up to 8 s. Loading pools slows down as the tail grows, so a
-- process that has spent as long on that as a fold takes doesn't wait.
CREATE OR REPLACE FUNCTION weir.fold_when_due(_loading_seconds double precision) RETURNS boolean
LANGUAGE plpgsql SET enable_seqscan = off SET enable_bitmapscan = off SET jit = off AS $$
BEGIN
    PERFORM FROM weir.folded
    WHERE only_row
        AND (clock_timestamp() NOT BETWEEN ended_at AND ended_at + least(10 * took, '8 s') OR _loading_seconds >= extract(epoch FROM took))
        AND EXISTS (SELECT FROM weir.buckets() b WHERE (SELECT true FROM weir.tail_of(b.bucket) LIMIT 1));
    IF NOT FOUND THEN
        RETURN false;
    END IF;
    PERFORM weir.fold_totals();
    RETURN true;
END $$;
