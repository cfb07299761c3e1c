-- A step's worth of the waiters after a serial, and the serial that the step reached.
CREATE OR REPLACE FUNCTION weir.waiters_after(_r weir.rooms, _after bigint, OUT serials bigint[], OUT reached bigint)
LANGUAGE plpgsql STABLE
SET enable_seqscan = off SET enable_bitmapscan = off SET enable_sort = off SET jit = off
SET plan_cache_mode = force_generic_plan AS $$
BEGIN
    SELECT coalesce(array_agg(serial) FILTER (WHERE state = 'waiting'), '{}'), coalesce(max(serial), _r.last_serial)
    INTO serials, reached
    FROM (
        SELECT serial, state FROM weir.room_tickets WHERE room = _r.id AND serial > greatest(_after, _r.emptied_through)
        ORDER BY serial LIMIT 500) step;
END $$;

-- Begins a round of the sweep in some of the rooms where one is due. No lock is held while the process talks to Redis:
-- the round is its own until it records it, or is late and another process begins the next.
CREATE OR REPLACE FUNCTION weir.begin_sweeps()
RETURNS TABLE (room integer, round bigint, token bigint, absent_seconds integer, enrol bigint[], reached bigint)
LANGUAGE plpgsql SET jit = off AS $$
BEGIN
    RETURN QUERY
    WITH due AS MATERIALIZED (
        SELECT w.room FROM weir.room_watches w JOIN weir.rooms r ON r.id = w.room
        WHERE w.due_at <= weir.now() AND (r.waiting + r.active > 0 OR NOT w.idle)
        ORDER BY w.due_at LIMIT 16 FOR NO KEY UPDATE OF w SKIP LOCKED
    ), begun AS (
        UPDATE weir.room_watches w SET round = w.round + 1, round_began_at = weir.now(), due_at = weir.now() + interval '2 s'
        FROM due WHERE w.room = due.room RETURNING w.*)
    SELECT w.room, w.round, w.token, r.absent_seconds, step.serials, step.reached
    FROM begun w JOIN weir.rooms r ON r.id = w.room, weir.waiters_after(r, w.enrolled_through) step;
END $$;

-- Records a round: the health of the heartbeats, and then, unless the sweep is postponed, that the silent are absent.
-- Only if it returns true may their entries be removed from Redis. With more to do, the next round is due at once.
CREATE OR REPLACE FUNCTION weir.record_sweep(
    _room integer, _round bigint, _matched boolean, _token bigint, _redis_run text, _reached bigint, _entries bigint,
    _silent bigint[])
RETURNS boolean LANGUAGE plpgsql
SET enable_seqscan = off SET enable_bitmapscan = off SET enable_sort = off SET jit = off
SET plan_cache_mode = force_generic_plan AS $$
DECLARE
    _r weir.rooms;
    _w weir.room_watches;
    _now timestamptz;
    _cause text;
    _waiting integer;
    _absent bigint[];
    _recorded boolean := false;
    _more boolean;
BEGIN
    IF cardinality(_silent) > 0 THEN
        _r := weir.lock_room(_room);
    ELSE
        SELECT * INTO STRICT _r FROM weir.rooms WHERE id = _room;
    END IF;
    SELECT * INTO _w FROM weir.room_watches WHERE room = _room AND round = _round FOR NO KEY UPDATE;
    IF NOT FOUND THEN
        RETURN false;
    END IF;

    _now := weir.clock();
    _matched := _matched AND _redis_run = _w.redis_run;
    _cause := CASE
        WHEN NOT _matched THEN 'redis_reset'
        WHEN _w.heard_at < _now - 2 * weir.watch_interval(_r) THEN 'gap'
        -- Silence is measured by Redis's clock, whose seconds are in the tokens. A jump would make everybody look absent.
        WHEN ((_token >> 32) - (_w.token >> 32)) & 1048575 > 3 THEN 'gap' END;
    IF _cause IS NOT NULL THEN
        -- A room that was empty has nobody to make up for, so that is not shown as a postponement.
        PERFORM weir.postpone_sweep(_room, CASE WHEN NOT _w.idle THEN _cause END);
    END IF;
    -- The entries that this round added follow on from nothing if Redis was reset, unless they were the first.
    IF NOT _matched AND _w.enrolled_through > _r.emptied_through THEN
        _reached := 0;
    END IF;
    UPDATE weir.room_watches SET token = _token, redis_run = _redis_run, heard_at = _now WHERE room = _room;

    _waiting := _r.waiting;
    IF cardinality(_silent) > 0 AND weir.has_listened(_r, _w.round_began_at, _r.absent_seconds) THEN
        _absent := ARRAY(
            SELECT serial FROM weir.room_tickets WHERE ctid = ANY (weir.ticket_rows(_room, _silent)) AND state = 'waiting');
        _r := weir.end_tickets(_r, _absent, 'absent');
        PERFORM weir.save_room(_r);
        _recorded := true;
    END IF;

    _more := _r.last_serial - _reached >= 500 AND _r.waiting > 0 OR _recorded AND cardinality(_silent) >= 500;
    UPDATE weir.room_watches
    SET enrolled_through = _reached, idle = _r.waiting + _r.active + _entries = 0, swept = swept + _waiting - _r.waiting,
        last_swept_at = CASE WHEN _r.waiting < _waiting THEN _now ELSE last_swept_at END,
        due_at = _w.round_began_at + CASE WHEN _more THEN interval '0' ELSE weir.watch_interval(_r) END
    WHERE room = _room;
    RETURN _recorded;
END $$;
