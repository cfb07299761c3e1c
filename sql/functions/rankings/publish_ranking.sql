-- Publishes a week or month in the caller's transaction. status is published or unchanged.
-- Raises WR409 if another publisher has the period, or if the result is empty, the version served is not, and there
-- is no force. Any error leaves the old version served.
CREATE OR REPLACE FUNCTION weir.publish_ranking(
    board text, period text, force boolean DEFAULT false, OUT status text, OUT version integer, OUT total integer)
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    SELECT r.status, r.version, r.total INTO status, version, total FROM weir.run_publish(board, period, coalesce(force, false), false) r;
END $$;

-- The same, but a run that fails is recorded and returned, with status failed, because raising would roll the record
-- back. It still raises if no run began: for a wrong argument, or if another publisher has the period.
CREATE OR REPLACE FUNCTION weir.try_publish_ranking(
    board text, period text, force boolean DEFAULT false,
    OUT status text, OUT version integer, OUT total integer, OUT code text, OUT error text)
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    _started timestamptz := clock_timestamp();
BEGIN
    SELECT r.status, r.version, r.total INTO status, version, total FROM weir.publish_ranking(board, period, force) r;
EXCEPTION WHEN OTHERS OR query_canceled THEN
    GET STACKED DIAGNOSTICS code = PG_EXCEPTION_DETAIL, error = MESSAGE_TEXT;
    code := weir.error_code(SQLSTATE, code);
    IF NOT weir.is_failed_run(code, false) THEN
        RAISE;
    END IF;
    status := 'failed';
    PERFORM weir.fail_publish(board, period, false, extract(epoch FROM clock_timestamp() - _started), code, error);
END $$;

-- Locks the period until the transaction ends, then stages, validates and switches. A scheduled run does nothing if
-- another process has just done it.
CREATE OR REPLACE FUNCTION weir.run_publish(_board text, _period text, _force boolean, _scheduled boolean)
RETURNS SETOF weir.publish_runs LANGUAGE plpgsql AS $$
DECLARE
    b weir.ranking_boards := weir.find_board(_board);
    p record := weir.checked_period(_period, b.time_zone);
    _started timestamptz := clock_timestamp();
    _staged bigint;
    _changes bigint;
    _total integer;
    _served weir.snapshots;
BEGIN
    IF p.kind = 'day' THEN
        PERFORM weir.refuse(422, 'invalid_value', 'period must be a week or a month; a day is live');
    END IF;
    PERFORM weir.require_read_committed(), weir.commit_durably();
    IF NOT pg_try_advisory_xact_lock(weir.publishing_lock(b.id, p.label)) THEN
        PERFORM weir.refuse_second_publisher(p.label);
    ELSIF _scheduled AND NOT EXISTS (SELECT FROM weir.stale_periods() s WHERE s.board = b.id AND s.period = p.label AND s.due) THEN
        RETURN;
    END IF;

    -- Read before the scores, so that a change which they miss leaves the period stale.
    SELECT changes INTO _changes FROM weir.period_changes WHERE (board, kind, first_day) = (b.id, p.kind, p.first_day);
    SELECT * INTO _served FROM weir.snapshots WHERE board = b.id AND period = p.label ORDER BY version DESC LIMIT 1;
    _staged := nextval(pg_get_serial_sequence('weir.snapshots', 'id'));
    PERFORM weir.stage_ranking(b, p.first_day, p.last_day, _staged);
    _total := weir.validate_ranking(_staged, b.top);

    IF _total = 0 AND _served.total > 0 AND NOT _force THEN
        PERFORM weir.refuse(409, 'empty_result', 'nothing ranks in %s now, so version %s stays; publish with force to replace it',
            p.label, _served.version::text);
    ELSIF _total = _served.total AND NOT EXISTS (
        SELECT rank, item, score FROM weir.snapshot_rows WHERE snapshot = _staged
        EXCEPT SELECT rank, item, score FROM weir.snapshot_rows WHERE snapshot = _served.id)
    THEN
        DELETE FROM weir.snapshot_rows WHERE snapshot = _staged;
    ELSE
        INSERT INTO weir.snapshots OVERRIDING SYSTEM VALUE
        VALUES (_staged, weir.now(), b.id, p.first_day, coalesce(_served.version, 0) + 1, _total, p.kind, p.label) RETURNING * INTO _served;
        WITH old AS (DELETE FROM weir.snapshots WHERE board = b.id AND period = p.label AND version <= _served.version - 10 RETURNING id)
        DELETE FROM weir.snapshot_rows WHERE snapshot = ANY (ARRAY(SELECT id FROM old));
    END IF;

    INSERT INTO weir.publications (board, kind, first_day, changes, attempted_at, succeeded_at)
    VALUES (b.id, p.kind, p.first_day, coalesce(_changes, 0), weir.now(), weir.now())
    ON CONFLICT (board, kind, first_day) DO UPDATE SET changes = excluded.changes, attempted_at = weir.now(), succeeded_at = weir.now();
    RETURN QUERY INSERT INTO weir.publish_runs (board, kind, period, scheduled, started_at, status, version, total)
    VALUES (b.id, p.kind, p.label, _scheduled, _started, CASE _served.id WHEN _staged THEN 'published' ELSE 'unchanged' END,
        _served.version, _total) RETURNING *;
END $$;

CREATE OR REPLACE FUNCTION weir.publishing_lock(_board integer, _label text) RETURNS bigint LANGUAGE sql IMMUTABLE AS $$
    SELECT hashtextextended('weir publish ' || _label, _board)
$$;

CREATE OR REPLACE FUNCTION weir.refuse_second_publisher(_label text) RETURNS void LANGUAGE sql AS $$
    SELECT weir.refuse(409, 'publish_running', '%s is being published already; weir.ranking_runs will show the result', _label)
$$;

-- Raises WR409 if a publisher has the period. It takes no lock, so it can't make a run fail.
CREATE OR REPLACE FUNCTION weir.require_not_publishing(_board text, _period text) RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    b weir.ranking_boards := weir.find_board(_board);
    _label text := (weir.checked_period(_period, b.time_zone)).label;
BEGIN
    -- pg_locks shows a key as its two halves.
    PERFORM weir.refuse_second_publisher(_label) FROM pg_locks
    WHERE locktype = 'advisory' AND objsubid = 1 AND classid::bigint << 32 | objid::bigint = weir.publishing_lock(b.id, _label)
        AND database = (SELECT oid FROM pg_database WHERE datname = current_database());
END $$;

CREATE OR REPLACE FUNCTION weir.stage_ranking(b weir.ranking_boards, _first date, _last date, _snapshot bigint) RETURNS void
LANGUAGE plpgsql SET enable_nestloop = off SET enable_mergejoin = off SET jit = off SET work_mem = '128MB' AS $$
BEGIN
    EXECUTE format($sql$
        INSERT INTO weir.snapshot_rows (snapshot, rank, item, score)
        SELECT $1, row_number() OVER (ORDER BY score DESC, item), item, score FROM (%s ORDER BY score DESC, item LIMIT $2) top
    $sql$, weir.scores_sql(b, _first, _last)) USING _snapshot, b.top;
END $$;

-- Returns how many rows are staged. Raises WR500 unless they are a ranking.
CREATE OR REPLACE FUNCTION weir.validate_ranking(_snapshot bigint, _top integer) RETURNS integer LANGUAGE plpgsql AS $$
DECLARE
    _total integer;
    _fault text;
BEGIN
    SELECT count(*), CASE
        WHEN bool_or(rank <> place) THEN 'ranks don''t run from 1 without gaps'
        WHEN count(DISTINCT item) < count(*) THEN 'an item is there twice'
        WHEN count(*) > _top THEN 'there are more rows than top'
        WHEN bool_or(score > score_before) THEN 'a score rises' END
    INTO _total, _fault
    FROM (
        SELECT *, row_number() OVER in_order AS place, lag(score) OVER in_order AS score_before
        FROM weir.snapshot_rows WHERE snapshot = _snapshot WINDOW in_order AS (ORDER BY rank)) staged;
    IF _fault IS NOT NULL THEN
        PERFORM weir.refuse(500, 'invalid_ranking', 'the staged ranking failed validation: %s', _fault);
    END IF;
    RETURN _total;
END $$;
