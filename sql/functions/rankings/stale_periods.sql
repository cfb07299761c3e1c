-- The weeks and months that have changed since they were last published. One is due when that change, and the last
-- attempt, are nearly a minute old. It is plain SQL, which the planner inlines, so a caller's filters reach the indexes.
CREATE OR REPLACE FUNCTION weir.stale_periods() RETURNS TABLE (board integer, kind text, period text, since timestamptz, due boolean)
LANGUAGE sql STABLE AS $$
    SELECT c.board, c.kind, weir.period_label(c.kind, c.first_day), greatest(c.stale_since, p.succeeded_at),
        c.stale_since <= weir.publish_cutoff() AND (p.attempted_at > weir.publish_cutoff()) IS NOT TRUE
    FROM weir.period_changes c LEFT JOIN weir.publications p USING (board, kind, first_day)
    WHERE c.stale_since IS NOT NULL AND c.changes > coalesce(p.changes, 0)
$$;

-- Views call it as their reader, and in a database made by version 0.1.0 it is closed to them.
GRANT EXECUTE ON FUNCTION weir.stale_periods() TO PUBLIC;

CREATE OR REPLACE FUNCTION weir.publish_cutoff() RETURNS timestamptz LANGUAGE sql STABLE AS $$
    SELECT weir.now() - interval '55 s'
$$;

-- Whether ranking a board over these days reads few enough rows to take only milliseconds.
CREATE OR REPLACE FUNCTION weir.is_quick_to_rank(_board integer, _first date, _last date) RETURNS boolean
LANGUAGE plpgsql STABLE SET enable_seqscan = off SET jit = off AS $$
BEGIN
    RETURN (SELECT coalesce(sum(items), 0) FROM weir.board_days WHERE board = _board AND day BETWEEN _first AND _last)
        + (SELECT coalesce(sum(size), 0) FROM (SELECT size FROM weir.unfolded_events WHERE board = _board LIMIT 20001) u) <= 20000;
END $$;

-- Up to _limit of the periods that are due, stalest first, out of the first _among: either those that are quick to rank,
-- or the others. It walks the index of stale marks and stops early, which the planner is kept to.
CREATE OR REPLACE FUNCTION weir.due_periods(_quick boolean, _limit integer, _among integer)
RETURNS TABLE (board_id integer, board text, kind text, first_day date, period text)
LANGUAGE sql STABLE SET enable_seqscan = off SET enable_bitmapscan = off SET enable_sort = off SET jit = off AS $$
    SELECT board, (SELECT name FROM weir.ranking_boards WHERE id = due.board), kind, first_day, weir.period_label(kind, first_day)
    FROM (
        SELECT * FROM weir.period_changes c
        WHERE c.stale_since <= weir.publish_cutoff()
            AND (SELECT s.due FROM weir.stale_periods() s WHERE (s.board, s.period) = (c.board, weir.period_label(c.kind, c.first_day)))
        ORDER BY c.stale_since LIMIT _among) due
    WHERE weir.is_quick_to_rank(board, first_day, (first_day + ('1 ' || kind)::interval)::date - 1) = _quick
    LIMIT _limit
$$;

-- Publishes due periods that are quick to rank, for 100 ms, in one commit. A run that fails is recorded, and spoils no
-- other. One caller works at a time. Returns whether there may be more.
-- Its plans are often made while nothing is published yet, so they are kept to the indexes.
CREATE OR REPLACE FUNCTION weir.publish_quick_periods() RETURNS boolean
LANGUAGE plpgsql SET lock_timeout = '50ms' SET enable_seqscan = off SET jit = off AS $$
DECLARE
    _due record;
    _started timestamptz;
    _detail text;
    _done integer := 0;
BEGIN
    IF NOT pg_try_advisory_xact_lock(hashtext('weir'), hashtext('publish')) THEN
        RETURN false;
    END IF;
    FOR _due IN SELECT * FROM weir.due_periods(true, 50, NULL) LOOP
        _started := clock_timestamp();
        EXIT WHEN _done > 0 AND _started > statement_timestamp() + interval '100 ms';
        BEGIN
            PERFORM weir.run_publish(_due.board, _due.period, false, true);
            PERFORM weir.update_stale_mark(_due.board_id, _due.kind, _due.first_day);
            _done := _done + 1;
        EXCEPTION WHEN OTHERS OR query_canceled THEN
            GET STACKED DIAGNOSTICS _detail = PG_EXCEPTION_DETAIL;
            PERFORM weir.fail_publish(_due.board, _due.period, true, extract(epoch FROM clock_timestamp() - _started),
                weir.error_code(SQLSTATE, _detail), SQLERRM);
            EXIT WHEN SQLSTATE = '57014';
        END;
    END LOOP;
    RETURN _done > 0;
END $$;

-- Clears a published period's mark, or if it has changed again, sends it to the back. It waits for no lock.
CREATE OR REPLACE FUNCTION weir.update_stale_mark(_board integer, _kind text, _first_day date) RETURNS void
LANGUAGE plpgsql SET enable_seqscan = off SET jit = off AS $$
BEGIN
    UPDATE weir.period_changes c SET stale_since = CASE WHEN c.changes > p.changes THEN greatest(c.stale_since, p.succeeded_at) END
    FROM weir.publications p
    WHERE (p.board, p.kind, p.first_day) = (_board, _kind, _first_day) AND c.ctid = (
        SELECT ctid FROM weir.period_changes WHERE (board, kind, first_day) = (_board, _kind, _first_day) FOR NO KEY UPDATE SKIP LOCKED);
END $$;

-- Updates the oldest marks of periods that have been published, and deletes runs after 7 days. Returns whether there may be more.
CREATE OR REPLACE FUNCTION weir.tidy_publishing() RETURNS boolean LANGUAGE sql SET enable_seqscan = off SET jit = off AS $$
    SELECT weir.update_stale_mark(board, kind, first_day)
    FROM (SELECT * FROM weir.period_changes WHERE stale_since IS NOT NULL ORDER BY stale_since LIMIT 1000) c
    WHERE (
        SELECT p.changes >= c.changes OR p.succeeded_at > c.stale_since FROM weir.publications p
        WHERE (p.board, p.kind, p.first_day) = (c.board, c.kind, c.first_day));
    WITH pruned AS (
        DELETE FROM weir.publish_runs
        WHERE id = ANY (ARRAY(SELECT id FROM weir.publish_runs ORDER BY id LIMIT 200)) AND finished_at < now() - interval '7 days'
        RETURNING 1)
    SELECT count(*) > 0 FROM pruned;
$$;

-- The boards that gauges and warnings are about, at most 100: first those whose runs failed last, then those with the
-- stalest periods, and then the oldest.
CREATE OR REPLACE FUNCTION weir.notable_boards() RETURNS text[] LANGUAGE sql STABLE SET enable_seqscan = off SET jit = off AS $$
    SELECT ARRAY(
        SELECT (SELECT name FROM weir.ranking_boards WHERE id = board) FROM (
            (SELECT board, 1 AS rank FROM weir.publish_runs WHERE status = 'failed' ORDER BY id DESC LIMIT 50)
            UNION ALL (SELECT board, 2 FROM weir.period_changes WHERE stale_since IS NOT NULL ORDER BY stale_since LIMIT 50)
            UNION ALL (SELECT id, 3 FROM weir.ranking_boards ORDER BY id LIMIT 100)) candidates
        GROUP BY board ORDER BY min(rank), board LIMIT 100)
$$;
