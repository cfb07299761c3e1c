-- Adds a step's worth of a board's unfolded events to its counts, sends the new scores of live days towards Redis,
-- and marks weeks and months as stale. Readers of Postgres see the same numbers before and after. Locks the board.
-- Returns whether there is more to fold.
CREATE OR REPLACE FUNCTION weir.fold_board(_board integer) RETURNS boolean
LANGUAGE plpgsql SET enable_seqscan = off SET enable_bitmapscan = off SET jit = off SET work_mem = '16MB' AS $$
DECLARE
    step constant integer := 5000;
    b weir.ranking_boards := weir.lock_board(_board);
    _today date := (weir.now() AT TIME ZONE b.time_zone)::date;
    _ids bigint[];
    _days date[];
    _since timestamptz;
    _items_changed boolean;
    _changed date[] := '{}';
    d weir.board_days;
    r record;
BEGIN
    SELECT array_agg(id), array_agg(DISTINCT day), min(created_at), bool_or(day IS NULL) INTO _ids, _days, _since, _items_changed
    FROM (
        SELECT id, day, created_at, sum(size) OVER (ORDER BY id) - size AS ahead
        FROM (SELECT id, day, created_at, size FROM weir.unfolded_events WHERE board = _board ORDER BY id LIMIT step) oldest) u
    WHERE ahead < step;
    IF _ids IS NULL THEN
        RETURN false;
    END IF;
    INSERT INTO weir.board_days (board, day) SELECT _board, new_day FROM unnest(_days) new_day
    WHERE new_day IS NOT NULL AND NOT EXISTS (SELECT FROM weir.board_days WHERE board = _board AND day = new_day);
    UPDATE weir.ranking_boards SET revision = revision + 1 WHERE id = _board AND _items_changed;

    -- An item that was hidden or shown gets a count of 0 in each of its days, so that its scores are sent again.
    FOR r IN EXECUTE format($sql$
        WITH taken AS (DELETE FROM weir.unfolded_events WHERE id = ANY ($2) RETURNING day, items, slots, counts),
        added AS (
            SELECT (SELECT d.id FROM weir.board_days d WHERE d.board = $1 AND d.day = t.day) AS day,
                unnest(items) AS item, unnest(slots) AS slot, unnest(counts) AS count
            FROM taken t WHERE t.day IS NOT NULL
            UNION ALL
            SELECT d.id, t.items[1], 1::smallint, 0 FROM taken t, weir.board_days d
            WHERE t.day IS NULL AND t.items <> '{}' AND d.board = $1
                AND EXISTS (SELECT FROM weir.day_counts c WHERE c.day = d.id AND c.item = t.items[1] OFFSET 0)),
        folded AS (
            INSERT INTO weir.day_counts AS c SELECT day, item, ARRAY[%s] FROM added GROUP BY 1, 2 ORDER BY 1, 2
            ON CONFLICT (day, item) DO UPDATE SET counts = ARRAY[%s]
            RETURNING day, item, counts, xmax = 0 AS is_new)
        SELECT day, count(*) FILTER (WHERE is_new) AS new_items, max(greatest(%s)) AS peak, array_agg(item) AS items, array_agg(%s) AS scores
        FROM folded c GROUP BY day
    $sql$,
        weir.for_slots(b.weights, 'coalesce((sum(count) FILTER (WHERE slot = %s))::bigint, 0)', ', '),
        weir.for_slots(b.weights, 'coalesce(c.counts[%1$s], 0) + excluded.counts[%1$s]', ', '),
        weir.for_slots(b.weights, 'abs(counts[%s])', ', '), weir.live_score_sql(b)) USING _board, _ids
    LOOP
        UPDATE weir.board_days SET items = items + r.new_items, peak = greatest(peak, r.peak), revision = revision + 1
        WHERE id = r.day RETURNING * INTO d;
        _changed := _changed || d.day;
        IF d.build IS NOT NULL THEN
            PERFORM weir.change_day(d.id, _since, r.items[n:n + weir.change_size() - 1], r.scores[n:n + weir.change_size() - 1])
            FROM generate_series(1, cardinality(r.items), weir.change_size()) n;
        END IF;
        -- Among very many boards, a small day waits until it is read.
        IF d.day = _today AND weir.want_is_old(d.wanted_at) THEN
            PERFORM weir.want_day(d.id) WHERE d.wanted_at IS NOT NULL OR d.items > weir.small_day()
                OR NOT EXISTS (SELECT FROM weir.board_days WHERE wanted_at IS NOT NULL OFFSET 200);
        END IF;
    END LOOP;

    INSERT INTO weir.period_changes AS p (board, kind, first_day, stale_since)
    SELECT DISTINCT _board, kind, weir.period_start(kind, day), weir.now() FROM unnest(_changed) day, unnest('{week,month}'::text[]) kind
    ON CONFLICT (board, kind, first_day) DO UPDATE SET changes = p.changes + 1, stale_since = coalesce(p.stale_since, excluded.stale_since);
    RETURN EXISTS (SELECT FROM weir.unfolded_events WHERE board = _board);
END $$;
