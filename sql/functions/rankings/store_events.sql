-- Records a batch of events, whose names and numbers the caller has checked, as if one by one. _default_at stands in
-- for a missing _sent_at, and now for that. Counts are left to weir.fold_board, so no lock is shared with other writers.
-- Returns each event's day, whether it is a repeat (empty if none is), and [place, status, code, detail] per refusal.
CREATE OR REPLACE FUNCTION weir.store_events(
    _board text, _id text[], _item text[], _metric text[], _count bigint[], _sent_at timestamptz[], _default_at timestamptz[],
    OUT board_id integer, OUT days date[], OUT replayed boolean[], OUT faults jsonb)
LANGUAGE plpgsql SET enable_seqscan = off SET enable_bitmapscan = off SET jit = off
SET plan_cache_mode = force_generic_plan AS $$
DECLARE
    b weir.ranking_boards := weir.find_board(_board);
    _now timestamptz := weir.now();
    _today date := (_now AT TIME ZONE b.time_zone)::date;
    _heft numeric := weir.heft(b.weights);
    _slot smallint[];
    _mass numeric;
    _first date;
    _last date;
    _too_large bigint[] := '{}';
    _fresh text[];
BEGIN
    PERFORM weir.commit_durably();
    board_id := b.id;
    replayed := '{}';
    faults := '[]';
    SELECT array_agg(day), array_agg(array_position(b.metrics, metric)), sum(abs(coalesce(count, 1))), min(day), max(day)
    INTO days, _slot, _mass, _first, _last
    FROM (
        SELECT unnest(_metric) AS metric, unnest(_count) AS count, unnest(_sent_at) AS sent_at, unnest(_default_at) AS default_at) e,
        LATERAL (SELECT coalesce((coalesce(sent_at, default_at) AT TIME ZONE b.time_zone)::date, _today) AS day) d;

    -- The margin below 2^53 is for what other transactions have not committed yet.
    IF (weir.count_bound(b.id, _first - 30, _last + 30) + _mass) * _heft > 2 ^ 48 THEN
        _too_large := weir.events_too_large(b, _id, _item, _slot, _count, days);
    END IF;

    -- In the order of their ids, so that batches with ids in common can't deadlock.
    WITH stored AS (
        INSERT INTO weir.ranking_events (recorded_at, sent_at, count, board, day, slot, id, item)
        SELECT _now, sent_at, count, b.id, day, slot, id, item
        FROM (
            SELECT generate_series(1, cardinality(_id)) AS place, unnest(_id) AS id, unnest(_item) AS item,
                unnest(_slot) AS slot, unnest(_count) AS count, unnest(_sent_at) AS sent_at, unnest(days) AS day) e
        WHERE b.weights[slot] IS NOT NULL AND place <> ALL (_too_large)
        ORDER BY id COLLATE "C", place
        ON CONFLICT DO NOTHING RETURNING id, day, item, slot, coalesce(count, 1) AS count),
    queued AS (
        INSERT INTO weir.unfolded_events (board, day, size, heavy, mass, items, slots, counts)
        SELECT b.id, day, count(*), sum(abs(count)) * _heft > 2 ^ 28, sum(abs(count)), array_agg(item), array_agg(slot), array_agg(count)
        FROM stored GROUP BY day)
    SELECT ARRAY(SELECT id FROM stored) INTO _fresh;
    IF cardinality(_fresh) = cardinality(_id) THEN
        RETURN;
    END IF;

    PERFORM weir.replay_durably();
    -- A later statement sees the rows that the insert gave way to.
    WITH compared AS MATERIALIZED (
        SELECT e.place, e.id, e.slot, s.day, e.id IN (SELECT unnest(_fresh)) AS is_new,
            s.item = e.item AND (s.slot, s.count, s.sent_at) IS NOT DISTINCT FROM (e.slot, e.count, e.sent_at) AS same
        FROM unnest(_id, _item, _slot, _count, _sent_at) WITH ORDINALITY e (id, item, slot, count, sent_at, place)
        LEFT JOIN LATERAL (SELECT * FROM weir.ranking_events s WHERE s.board = b.id AND s.id = e.id OFFSET 0) s ON true),
    placed AS (
        SELECT *, min(place) FILTER (WHERE is_new AND same AND place <> ALL (_too_large))
            OVER (PARTITION BY id COLLATE "C") AS stored_place
        FROM compared),
    judged AS (
        SELECT place, day, place IS DISTINCT FROM stored_place AS repeats, CASE
            WHEN day IS NULL OR place < stored_place THEN CASE
                WHEN b.weights[slot] IS NULL THEN jsonb_build_array(place, 422, 'unknown_metric', format(
                    'metric "%s" is not in the weights of board "%s"', _metric[place], b.name))
                ELSE jsonb_build_array(place, 422, 'score_too_large',
                    'count would take the item''s score for a day, week or month past 2^53 thousandths') END
            WHEN NOT same THEN jsonb_build_array(place, 409, 'id_conflict', format(
                'id "%s" was sent before with other content; give each event its own id', id)) END AS fault
        FROM placed ORDER BY place)
    SELECT array_agg(coalesce(day, _today)), array_agg(repeats), coalesce(jsonb_agg(fault) FILTER (WHERE fault IS NOT NULL), '[]')
    INTO days, replayed, faults FROM judged;
END $$;

-- The same for weir's own batches, which hold many callers' events. They don't wait long for an id that is in an
-- open transaction.
CREATE OR REPLACE FUNCTION weir.store_batch(
    _board text, _id text[], _item text[], _metric text[], _count bigint[], _sent_at timestamptz[], _default_at timestamptz[],
    OUT board_id integer, OUT days date[], OUT replayed boolean[], OUT faults jsonb)
LANGUAGE sql SET lock_timeout = '10ms' AS $$
    SELECT * FROM weir.store_events(_board, _id, _item, _metric, _count, _sent_at, _default_at);
$$;
