-- When time alone will next give weir.advance_room work in a locked room. Too early is harmless, and too late is not.
-- Each look is at the front of an index, which the planner is kept to because a room is empty when it first plans.
CREATE OR REPLACE FUNCTION weir.room_due_at(_r weir.rooms) RETURNS timestamptz LANGUAGE plpgsql STABLE
SET enable_seqscan = off SET enable_bitmapscan = off SET enable_sort = off SET jit = off
SET plan_cache_mode = force_generic_plan AS $$
DECLARE
    _due timestamptz := CASE
        WHEN _r.waiting > 0 AND _r.state = 'closed' THEN _r.clock
        WHEN _r.undrawn > 0 THEN greatest(_r.clock, _r.opens_at)
        WHEN _r.waiting > 0 AND _r.state = 'open' AND _r.active < _r.capacity THEN greatest(_r.clock, _r.opens_at, _r.paced_until)
        ELSE 'infinity' END;
BEGIN
    IF _r.active > 0 THEN
        _due := least(
            _due,
            (SELECT expires_at FROM weir.room_tickets
             WHERE room = _r.id AND state = 'admitted' AND expires_at IS NOT NULL ORDER BY expires_at LIMIT 1),
            (SELECT greatest(admitted_at, weir.listening_since(_r, _r.clock)) + make_interval(secs => _r.claim_seconds)
             FROM weir.room_tickets
             WHERE room = _r.id AND state = 'admitted' AND claimed_at IS NULL AND admitted_at IS NOT NULL ORDER BY admitted_at LIMIT 1));
    END IF;
    IF _r.in_grace > 0 THEN
        _due := least(_due, (
            SELECT swept_at + make_interval(secs => _r.grace_seconds) FROM weir.room_graces
            WHERE room = _r.id AND swept_at IS NOT NULL ORDER BY swept_at LIMIT 1));
    END IF;
    RETURN _due;
END $$;

-- Advances the rooms that are due, for about 25 ms, either those with a queue or those without. It holds their locks until it
-- returns. A room that is held elsewhere or fails is passed over, and trouble is the first failure's SQLSTATE and text.
-- wait_ms is how long until the next is due, and null if none is or another process is at work.
CREATE OR REPLACE FUNCTION weir.advance_due_rooms(_queued boolean, OUT wait_ms integer, OUT trouble text[])
LANGUAGE plpgsql SET lock_timeout = '50ms' SET enable_seqscan = off SET enable_bitmapscan = off SET jit = off AS $$
DECLARE
    _now timestamptz := weir.now();
    _rooms integer[] := ARRAY(SELECT id FROM weir.rooms WHERE queued = _queued AND due_at <= _now ORDER BY due_at LIMIT 300);
    _held integer[] := '{}';
    _deadline timestamptz;
    _advanced integer := 0;
    _room integer;
    _patient boolean;
BEGIN
    IF cardinality(_rooms) > 0 AND NOT pg_try_advisory_xact_lock(hashtext('weir advance rooms'), _queued::integer) THEN
        RETURN;
    END IF;
    -- First the rooms that are free, and then, in any order, those that were held. A busy one soon comes free.
    FOREACH _patient IN ARRAY '{false,true}'::boolean[] LOOP
        _deadline := clock_timestamp() + interval '25 ms';
        FOREACH _room IN ARRAY _rooms LOOP
            BEGIN
                IF _patient THEN
                    PERFORM FROM weir.rooms WHERE id = _room FOR NO KEY UPDATE;
                ELSE
                    PERFORM FROM weir.rooms WHERE id = _room FOR NO KEY UPDATE SKIP LOCKED;
                END IF;
                IF FOUND THEN
                    PERFORM weir.advance_room(weir.lock_room(_room));
                    _advanced := _advanced + 1;
                ELSE
                    _held := _held || _room;
                END IF;
            EXCEPTION
                WHEN lock_not_available OR deadlock_detected THEN NULL;
                WHEN OTHERS THEN trouble := coalesce(trouble, ARRAY[SQLSTATE, format('room %s: %s', _room, SQLERRM)]);
            END;
            -- Postgres slows down for everybody once a transaction has 64 subtransactions.
            EXIT WHEN clock_timestamp() > _deadline AND (_patient OR _advanced > 0) OR _advanced >= 50;
        END LOOP;
        _rooms := ARRAY(SELECT unnest(_held) ORDER BY random());
    END LOOP;

    -- Only a backlog is due at once. Fast rates are served in rounds 20 ms apart, which leaves the lock to joins.
    SELECT CASE WHEN _advanced > 1 AND due_at < _now THEN 0 ELSE greatest(ceil(extract(epoch FROM due_at - weir.clock()) * 1000), 20) END
    INTO wait_ms FROM weir.rooms WHERE queued = _queued AND due_at < _now + interval '1 s' AND (isfinite(due_at) OR _advanced > 1)
    ORDER BY due_at LIMIT 1;
END $$;

-- The 100 rooms with the most visitors, or among rooms whose crowds are within a factor of two, any of them.
CREATE OR REPLACE FUNCTION weir.busiest_rooms() RETURNS text[] LANGUAGE sql STABLE AS $$
    SELECT ARRAY(
        SELECT name FROM (SELECT name, waiting + active AS visitors FROM weir.rooms ORDER BY crowd DESC LIMIT 300) crowded
        ORDER BY visitors DESC, name LIMIT 100)
$$;
