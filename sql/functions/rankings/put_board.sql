-- Creates a board or replaces its settings. New weights start its live days' loads again.
-- Locks the board, so a transaction that then sits idle for 3 s is ended. Events are recorded meanwhile.
-- Raises WR409 for another time zone once there are events, and WR422 for weights that take a score past the limit.
CREATE OR REPLACE FUNCTION weir.put_board(
    board text, weights jsonb DEFAULT NULL, time_zone text DEFAULT NULL, top numeric DEFAULT NULL, public boolean DEFAULT NULL)
RETURNS void LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp SET lock_timeout = '250ms' AS $$
DECLARE
    _given jsonb := weir.checked_weights(coalesce(weights, '{"view": 0.1, "like": 0.2, "sale": 0.6}'));
    _top integer := weir.checked_integer('top', coalesce(top, 100), 1, 10000);
    _zone text := CASE WHEN time_zone IS NULL THEN (SELECT s.time_zone FROM weir.settings s) ELSE weir.checked_time_zone(time_zone) END;
    _metrics text[];
    _weights bigint[];
    b weir.ranking_boards;
BEGIN
    PERFORM weir.commit_durably();
    PERFORM weir.checked_name('board', board), weir.prepare_to_lock();
    INSERT INTO weir.ranking_boards (name, time_zone)
    SELECT board, _zone WHERE NOT EXISTS (SELECT FROM weir.ranking_boards WHERE name = board)
    ON CONFLICT DO NOTHING RETURNING * INTO b;
    IF FOUND THEN
        INSERT INTO weir.lanes (lane) VALUES (weir.board_lane(b.id));
    END IF;
    b := weir.lock_board((weir.find_board(board)).id);
    PERFORM weir.note_lock_held();

    IF _zone <> b.time_zone AND (EXISTS (SELECT FROM weir.board_days d WHERE d.board = b.id)
        OR EXISTS (SELECT FROM weir.unfolded_events u WHERE u.board = b.id AND u.day IS NOT NULL))
    THEN
        IF time_zone IS NOT NULL THEN
            PERFORM weir.refuse(409, 'events_exist', 'time_zone can''t change once a board has events; it stays %s', b.time_zone);
        END IF;
        _zone := b.time_zone;
    END IF;

    _metrics := b.metrics || ARRAY(SELECT jsonb_object_keys(_given - b.metrics));
    IF cardinality(_metrics) > 64 THEN
        PERFORM weir.refuse(422, 'invalid_value', 'weights can name at most 64 metrics, counting those that the board had before');
    END IF;
    _weights := ARRAY(SELECT (_given -> metric)::numeric * 1000 FROM unnest(_metrics) metric);

    UPDATE weir.ranking_boards
    SET metrics = _metrics, weights = _weights, time_zone = _zone, top = _top, public = coalesce(put_board.public, false),
        revision = revision + 1
    WHERE id = b.id;
    IF _weights <> b.weights THEN
        PERFORM weir.require_scores_fit(b.id, _weights);
        PERFORM weir.load_day(d.id) FROM weir.board_days d WHERE d.board = b.id AND d.build IS NOT NULL;
    END IF;
END $$;

CREATE OR REPLACE FUNCTION weir.checked_weights(_weights jsonb) RETURNS jsonb LANGUAGE plpgsql AS $$
DECLARE
    _metric text;
    _weight numeric;
BEGIN
    IF jsonb_typeof(_weights) <> 'object' OR _weights = '{}' THEN
        PERFORM weir.refuse(422, 'invalid_value', 'weights must be an object with at least one metric, such as {"view": 0.1}');
    END IF;
    FOR _metric, _weight IN SELECT key, CASE jsonb_typeof(value) WHEN 'number' THEN value::numeric END FROM jsonb_each(_weights) LOOP
        PERFORM weir.checked_name('a metric in weights', _metric);
        IF _weight IS NULL OR abs(_weight) > 1e6 OR _weight <> round(_weight, 3) THEN
            PERFORM weir.refuse(422, 'invalid_value',
                'weights.%s must be a number from -1000000 to 1000000, with at most three decimals', _metric);
        END IF;
    END LOOP;
    RETURN _weights;
END $$;
