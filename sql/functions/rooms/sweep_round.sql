-- A round of the sweep advances one shard's health token, and looks at those of its rooms that have a waiter to enrol,
-- or one who may have been silent for too long. The other rooms cost nothing.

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

-- Has the next round look at a room, which the caller has locked.
CREATE OR REPLACE FUNCTION weir.look_soon(_r weir.rooms) RETURNS void LANGUAGE plpgsql SET enable_seqscan = off SET jit = off AS $$
BEGIN
    UPDATE weir.room_watches SET look_at = _r.clock WHERE room = _r.id AND look_at > _r.clock;
END $$;

-- Begins a round if one is due, and otherwise returns only how long until it is. No lock is held while the process
-- talks to Redis: the round is its own until it records it, or is late and another process begins the next.
-- looks is a JSON list, which lua/rooms/watch.lua describes.
CREATE OR REPLACE FUNCTION weir.begin_round(
    _shard integer, OUT wait_ms integer, OUT round bigint, OUT token bigint, OUT rooms integer[], OUT looks text)
LANGUAGE plpgsql SET enable_seqscan = off SET enable_bitmapscan = off SET enable_sort = off SET jit = off AS $$
DECLARE
    _now timestamptz := weir.now();
    _looks jsonb[] := '{}';
    _serials integer := 0;
    _w weir.room_watches;
    _r weir.rooms;
    _step record;
BEGIN
    IF NOT EXISTS (SELECT FROM weir.room_watches WHERE room % 8 = _shard) THEN
        RETURN;
    END IF;
    UPDATE weir.sweep_shards s SET round = s.round + 1, round_began_at = _now, due_at = _now + interval '2 s'
    WHERE shard = _shard AND due_at <= _now RETURNING s.round, s.token INTO round, token;
    IF NOT FOUND THEN
        SELECT ceil(extract(epoch FROM least(due_at, _now + interval '1 s') - _now) * 1000) INTO wait_ms
        FROM weir.sweep_shards WHERE shard = _shard;
        RETURN;
    END IF;

    rooms := '{}';
    FOR _w IN SELECT * FROM weir.room_watches WHERE room % 8 = _shard AND look_at <= _now ORDER BY look_at LIMIT 50 LOOP
        SELECT * INTO _r FROM weir.rooms WHERE id = _w.room;
        _step := weir.waiters_after(_r, _w.enrolled_through);
        rooms := rooms || _r.id;
        _looks := _looks || jsonb_build_object(
            'room', _r.id, 'set', _w.token, 'absent_seconds', _r.absent_seconds, 'empty', _r.waiting = 0 AND _step.serials = '{}',
            'enrol', _step.serials, 'reached', _step.reached);
        _serials := _serials + cardinality(_step.serials);
        EXIT WHEN _serials >= 500;
    END LOOP;
    looks := to_jsonb(_looks);
END $$;

-- Records a round: the health of the shard's heartbeats, and what each look found. Returns when the round began, or null
-- if it was too late. _found is the JSON list that the script gave.
CREATE OR REPLACE FUNCTION weir.record_round(
    _shard integer, _round bigint, _matched boolean, _token bigint, _redis_run text, _refused boolean, _found jsonb)
RETURNS timestamptz LANGUAGE plpgsql SET enable_seqscan = off SET enable_bitmapscan = off SET jit = off AS $$
DECLARE
    _s weir.sweep_shards;
    _now timestamptz;
    _cause text;
    _more boolean := false;
    _recorded integer := 0;
    _look_more boolean;
    _look jsonb;
BEGIN
    SELECT * INTO _s FROM weir.sweep_shards WHERE shard = _shard AND round = _round FOR NO KEY UPDATE;
    IF NOT FOUND THEN
        RETURN NULL;
    END IF;

    _now := weir.clock();
    _cause := CASE
        WHEN NOT _matched OR _redis_run <> _s.redis_run THEN 'redis_reset'
        WHEN _refused THEN 'polls_refused'
        -- Silence is measured by Redis's clock, whose seconds are in the tokens. A jump would make everybody look absent.
        WHEN ((_token >> 32) - (_s.token >> 32)) & 1048575 > 3 THEN 'gap' END;
    IF _cause IS NOT NULL THEN
        -- A shard's first round has nothing to make up for, so that is not shown as a postponement.
        PERFORM weir.postpone_shard(_shard, CASE WHEN _s.token <> 0 THEN _cause END);
    END IF;
    FOR _limit IN 1..4 LOOP
        IF _s.heard_at < _now - 2 * weir.round_interval(_limit) THEN
            _s.gap_ended_at[_limit] := _now;
        END IF;
    END LOOP;
    UPDATE weir.sweep_shards SET token = _token, redis_run = _redis_run, heard_at = _now, gap_ended_at = _s.gap_ended_at
    WHERE shard = _shard;

    IF NOT _matched THEN
        -- The script has disowned every set in the shard, so all waiters must be enrolled again.
        UPDATE weir.room_watches SET look_at = _now WHERE room = ANY (ARRAY(
            SELECT room FROM weir.room_watches WHERE room % 8 = _shard AND look_at > _now AND look_at < 'infinity'
            FOR NO KEY UPDATE SKIP LOCKED));
    END IF;
    FOR _look IN SELECT jsonb_array_elements(_found) LOOP
        _look_more := weir.record_look(_look, _now);
        _more := _more OR coalesce(_look_more, false);
        _recorded := _recorded + (_look_more IS NOT NULL)::integer;
    END LOOP;

    _more := _more OR _recorded > 0 AND EXISTS (SELECT FROM weir.room_watches WHERE room % 8 = _shard AND look_at < _s.round_began_at);
    UPDATE weir.sweep_shards
    SET due_at = _s.round_began_at + CASE WHEN _more THEN interval '0' ELSE weir.round_interval(
        (SELECT min(least(absent_seconds, claim_seconds)) FROM weir.rooms WHERE id % 8 = _shard)) END
    WHERE shard = _shard;
    RETURN _s.round_began_at;
END $$;

-- Records what a round found in one room, and when to look again. Returns whether that is at once, or null if the room's
-- watch is locked, in which case the next round looks again. It waits for no lock.
CREATE OR REPLACE FUNCTION weir.record_look(_look jsonb, _now timestamptz) RETURNS boolean LANGUAGE plpgsql AS $$
DECLARE
    _room integer := _look -> 'room';
    _set bigint := _look ->> 'set';
    _reached bigint := _look ->> 'reached';
    _w weir.room_watches;
    _r weir.rooms;
    _look_at timestamptz := _now;
BEGIN
    SELECT * INTO _w FROM weir.room_watches WHERE room = _room FOR NO KEY UPDATE SKIP LOCKED;
    IF NOT FOUND THEN
        RETURN NULL;
    END IF;
    SELECT * INTO _r FROM weir.rooms WHERE id = _room;

    IF _set NOT IN (0, _w.token) THEN
        -- The set is new. Its entries follow on from nothing, unless they were the first. The next round checks that it has lasted.
        IF _w.enrolled_through > _r.emptied_through THEN
            _reached := 0;
            PERFORM weir.postpone_sweep(_room, 'redis_reset');
        END IF;
    ELSIF _w.round_began_at > _now - interval '5 s' THEN
        -- A process of version 0.1.0 is running rounds too, and hears other heartbeats. Looking every time undoes its
        -- token, as it undoes this one, so neither sweeps.
        NULL;
    ELSIF _r.last_serial = _reached THEN
        -- A join that is not committed yet has found look_at due, and left it. The room's lock shows that there is none.
        SELECT CASE
            WHEN r.last_serial <> _reached OR r.absent_seconds <> (_look -> 'absent_seconds')::integer THEN _now
            WHEN r.waiting = 0 THEN CASE _set WHEN 0 THEN 'infinity' ELSE _now END
            ELSE greatest(
                _now + (_look -> 'quiet_ms')::integer * interval '1 ms', weir.listening_since(r, _now) + make_interval(secs => r.absent_seconds)) END
        INTO _look_at FROM weir.rooms r WHERE id = _room FOR SHARE SKIP LOCKED;
    END IF;

    UPDATE weir.room_watches SET token = _set, enrolled_through = _reached, heard_at = _now, look_at = coalesce(_look_at, _now)
    WHERE room = _room;
    RETURN _r.waiting > 0 AND _r.last_serial - _reached >= 500
        OR (_look -> 'cut_short')::boolean AND weir.has_listened(_r, _now, _r.absent_seconds);
END $$;
