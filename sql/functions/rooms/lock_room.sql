-- Every change of a room is: lock_room, functions that take and return the row, save_room. Raises WR404.
CREATE OR REPLACE FUNCTION weir.room_id(_name text) RETURNS integer LANGUAGE plpgsql STABLE AS $$
DECLARE
    _id integer := (SELECT id FROM weir.rooms WHERE name = _name);
BEGIN
    IF _id IS NULL THEN
        PERFORM weir.refuse(404, 'unknown_room', 'there is no room %s; PUT /v1/rooms/{room} creates one', to_json(_name)::text);
    END IF;
    RETURN _id;
END $$;

-- Locks a room until the transaction ends, on the terms of weir.prepare_to_lock.
CREATE OR REPLACE FUNCTION weir.lock_room(_room integer, OUT _r weir.rooms) LANGUAGE plpgsql SET lock_timeout = '4s' AS $$
DECLARE
    _now timestamptz;
BEGIN
    PERFORM weir.prepare_to_lock(), weir.commit_durably();
    SELECT * INTO STRICT _r FROM weir.rooms WHERE id = _room FOR NO KEY UPDATE;
    -- A room that has never been saved is being created, and nobody else can see it.
    PERFORM weir.note_lock_held(), weir.limit_unless_endable() WHERE _r.clock IS NOT NULL;
    _now := weir.clock();
    -- If the clock has been set back, the pace goes back with it, or nobody would be admitted until it had caught up.
    IF _now < _r.clock THEN
        _r.paced_until := _r.paced_until - (_r.clock - _now);
        _r.recent_at := ARRAY(SELECT at - (_r.clock - _now) FROM unnest(_r.recent_at) at);
    END IF;
    _r.clock := _now;
END $$;

CREATE OR REPLACE FUNCTION weir.save_room(_r weir.rooms) RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    UPDATE weir.rooms
    SET clock = _r.clock, version = _r.version, last_serial = _r.last_serial, waiting = _r.waiting, active = _r.active,
        emptied_through = CASE _r.waiting WHEN 0 THEN _r.last_serial ELSE emptied_through END,
        in_grace = _r.in_grace, undrawn = _r.undrawn, next_draw = _r.next_draw, paced_until = _r.paced_until,
        recent_at = _r.recent_at, recent_admissions = _r.recent_admissions, stay_seconds = _r.stay_seconds,
        due_at = weir.room_due_at(_r), queued = _r.waiting > 0, crowd = ceil(ln(_r.waiting + _r.active + _r.in_grace + 1.0::float8) / ln(2::float8))
    WHERE id = _r.id;
END $$;
