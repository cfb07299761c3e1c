-- A live day's copy in Redis is made by a chain of numbered changes: the steps of its load and the folds between
-- them. A copy that holds a build's version n is therefore exactly what Postgres held at n.

-- The most items that one script call is given, which keeps it well under 10 ms on a day of a million.
CREATE OR REPLACE FUNCTION weir.change_size() RETURNS integer LANGUAGE sql IMMUTABLE AS $$
    SELECT 1000
$$;

-- Postgres ranks a day of up to this many items about as quickly as Redis is asked. So such a day never lags.
CREATE OR REPLACE FUNCTION weir.small_day() RETURNS integer LANGUAGE sql IMMUTABLE AS $$
    SELECT 2000
$$;

-- Asks for a day to be in Redis for the next hour. Waits for no lock.
CREATE OR REPLACE FUNCTION weir.want_day(_day integer) RETURNS void LANGUAGE plpgsql SET enable_seqscan = off SET jit = off AS $$
BEGIN
    UPDATE weir.board_days SET wanted_at = clock_timestamp() WHERE id = (
        SELECT id FROM weir.board_days WHERE id = _day AND weir.want_is_old(wanted_at) FOR NO KEY UPDATE SKIP LOCKED);
END $$;

CREATE OR REPLACE FUNCTION weir.want_is_old(_wanted_at timestamptz) RETURNS boolean LANGUAGE sql STABLE AS $$
    SELECT coalesce(_wanted_at < statement_timestamp() - interval '1 minute', true)
$$;

-- Adds the next change to a day's chain. The caller has locked the board, so the outbox rows are due in chain order.
-- There is no NOTIFY: the process that does this wakes its own relay.
CREATE OR REPLACE FUNCTION weir.change_day(_day integer, _since timestamptz, _items text[], _scores bigint[]) RETURNS void
LANGUAGE plpgsql SET enable_seqscan = off SET jit = off AS $$
BEGIN
    WITH d AS (UPDATE weir.board_days SET version = version + 1 WHERE id = _day RETURNING board, build, version),
    change AS (
        INSERT INTO weir.day_changes (version, since, day, size, build, items, scores)
        SELECT version, greatest(_since, clock_timestamp() - interval '1 s'), _day, cardinality(_items), build, _items, _scores FROM d RETURNING id)
    INSERT INTO weir.outbox (lane, kind, entity, due_at)
    SELECT weir.board_lane(d.board), 'ranking', change.id, clock_timestamp() FROM d, change;
END $$;

-- Abandons a day's copy, and starts a new one unless _keep is false. The caller has locked the board.
CREATE OR REPLACE FUNCTION weir.load_day(_day integer, _keep boolean DEFAULT true) RETURNS void
LANGUAGE plpgsql SET enable_seqscan = off SET jit = off AS $$
BEGIN
    -- A relay turn may hold some of them, for as long as Redis keeps it waiting. They belong to no build now.
    DELETE FROM weir.day_changes WHERE id = ANY (ARRAY(SELECT id FROM weir.day_changes WHERE day = _day FOR UPDATE SKIP LOCKED));
    UPDATE weir.board_days
    SET build = CASE WHEN _keep THEN gen_random_uuid() END, version = 0, loaded_through = CASE WHEN _keep THEN '' END,
        loaded_version = NULL, wanted_at = CASE WHEN _keep THEN wanted_at END
    WHERE id = _day;
    PERFORM weir.change_day(_day, clock_timestamp(), '{}', '{}');
END $$;

-- Starts a day's load again, because that build was found lost or wrong, unless someone has already.
CREATE OR REPLACE FUNCTION weir.reload_day(_board integer, _day integer, _build text) RETURNS void LANGUAGE sql AS $$
    SELECT weir.lock_board(_board);
    SELECT weir.load_day(id) FROM weir.board_days WHERE id = _day AND build::text = _build;
$$;

-- These boards' days that are to be in Redis. applied is the version that the relay has committed, and waiting the age of the
-- oldest change after it. A board keeps today, and the other days that were read last.
CREATE OR REPLACE FUNCTION weir.live_days_of(_boards integer[])
RETURNS TABLE (board integer, day integer, lane text, generation text, build text, applied bigint, waiting interval, chore text)
LANGUAGE sql STABLE SET enable_seqscan = off SET enable_bitmapscan = off SET jit = off AS $$
    SELECT d.board, d.id, l.lane, left(l.head, 16), d.build::text, coalesce(c.version - 1, d.version), statement_timestamp() - c.since,
        CASE
            WHEN d.wanted_at < statement_timestamp() - interval '1 hour'
                OR row_number() OVER (
                    PARTITION BY d.board ORDER BY d.day = (weir.now() AT TIME ZONE b.time_zone)::date DESC, d.wanted_at DESC, d.id) > 10 THEN 'drop'
            -- Starting again keeps the changes from piling up through an outage.
            WHEN d.build IS NULL OR c.stuck THEN 'start'
            WHEN d.loaded_through IS NOT NULL AND coalesce(d.version - c.version, 0) * weir.change_size() < 60000 THEN 'step' END
    FROM weir.board_days d JOIN weir.ranking_boards b ON b.id = d.board JOIN weir.lanes l ON l.lane = weir.board_lane(d.board)
    LEFT JOIN LATERAL (
        SELECT version, since, since < statement_timestamp() - interval '1 minute' AS stuck
        FROM weir.day_changes WHERE day = d.id AND build = d.build ORDER BY version LIMIT 1) c ON true
    WHERE d.board = ANY (_boards) AND d.wanted_at IS NOT NULL
$$;

-- The next boards that have such days, in the order of their ids. A null limit is all of them.
CREATE OR REPLACE FUNCTION weir.live_boards(_after integer, _limit integer) RETURNS integer[]
LANGUAGE sql STABLE SET enable_seqscan = off SET enable_bitmapscan = off SET jit = off AS $$
    SELECT ARRAY(SELECT DISTINCT board FROM weir.board_days WHERE wanted_at IS NOT NULL AND board > _after ORDER BY board LIMIT _limit)
$$;

-- Some of the boards that have a day to load or to drop, or a change on its way. Each is found by an index.
CREATE OR REPLACE FUNCTION weir.boards_to_tend() RETURNS integer[]
LANGUAGE sql STABLE SET enable_seqscan = off SET enable_bitmapscan = off SET jit = off AS $$
    SELECT ARRAY(
        (SELECT board FROM weir.board_days WHERE wanted_at IS NOT NULL AND (build IS NULL OR loaded_through IS NOT NULL) LIMIT 200)
        UNION (SELECT board FROM weir.board_days WHERE wanted_at < statement_timestamp() - interval '1 hour' ORDER BY wanted_at LIMIT 50)
        UNION (SELECT (SELECT board FROM weir.board_days WHERE id = c.day) FROM weir.day_changes c ORDER BY c.id LIMIT 500))
$$;

-- Does a day's chore, as weir.live_days_of named it for that build. Locks the board.
CREATE OR REPLACE FUNCTION weir.tend_day(_board integer, _day integer, _build text, _chore text) RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    step constant integer := weir.change_size();
    b weir.ranking_boards := weir.lock_board(_board);
    d weir.board_days;
    next record;
BEGIN
    SELECT * INTO d FROM weir.board_days WHERE id = _day AND build::text IS NOT DISTINCT FROM _build AND wanted_at IS NOT NULL;
    IF FOUND AND _chore <> 'step' THEN
        PERFORM weir.load_day(_day, _chore = 'start');
    ELSIF d.loaded_through IS NOT NULL THEN
        next := weir.live_scores(b, _day, d.loaded_through, step);
        PERFORM weir.change_day(_day, clock_timestamp(), next.items, next.scores);
        UPDATE weir.board_days
        SET loaded_through = next.items[step], loaded_version = CASE WHEN next.items[step] IS NULL THEN version END
        WHERE id = _day;
    END IF;
END $$;

-- The boards that have events which no writer is about to fold: those from SQL, or from a process that stopped.
CREATE OR REPLACE FUNCTION weir.boards_to_fold() RETURNS SETOF integer
LANGUAGE sql STABLE SET enable_seqscan = off SET enable_bitmapscan = off SET jit = off AS $$
    WITH RECURSIVE found (board) AS (
        SELECT min(board) FROM weir.unfolded_events
        UNION ALL
        SELECT (SELECT min(u.board) FROM weir.unfolded_events u WHERE u.board > f.board) FROM found f WHERE f.board IS NOT NULL)
    SELECT board FROM found WHERE board IS NOT NULL
$$;
