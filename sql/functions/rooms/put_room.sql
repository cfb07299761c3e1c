-- Creates a room or replaces its settings, and returns it. Locks the room. Raises WR422 for a bad setting, and WR503
-- for a change that must wait until a large queue has been closed or shuffled.
CREATE OR REPLACE FUNCTION weir.set_room(_name text, _settings jsonb) RETURNS jsonb LANGUAGE plpgsql AS $$
DECLARE
    _new weir.rooms := weir.checked_room(_settings);
    _old weir.rooms;
BEGIN
    PERFORM weir.checked_name('room', _name);
    WITH created AS (
        INSERT INTO weir.rooms (name, capacity, state, session_seconds, claim_seconds, absent_seconds, grace_seconds, max_waiting, public)
        SELECT _name, 0, 'paused', 1, 1, 1, 0, 0, false WHERE NOT EXISTS (SELECT FROM weir.rooms WHERE name = _name)
        ON CONFLICT DO NOTHING RETURNING id)
    INSERT INTO weir.room_watches (room) SELECT id FROM created;
    _old := weir.lock_room(weir.room_id(_name));

    IF _old.state = 'closed' AND _new.state <> 'closed' AND _old.waiting > 0 THEN
        PERFORM weir.refuse(503, 'room_busy', 'weir is still ending the tickets of this closed room; try again in a moment');
    ELSIF _old.undrawn > 0 AND coalesce(_old.opens_at <= _old.clock, true) AND _new.opens_at > _old.clock THEN
        PERFORM weir.refuse(503, 'room_busy', 'opens_at can''t move while weir shuffles the room; try again in a moment');
    END IF;
    UPDATE weir.rooms
    SET capacity = _new.capacity, admit_per_second = _new.admit_per_second, state = _new.state, opens_at = _new.opens_at,
        session_seconds = _new.session_seconds, claim_seconds = _new.claim_seconds, absent_seconds = _new.absent_seconds,
        grace_seconds = _new.grace_seconds, max_waiting = _new.max_waiting, public = _new.public, target_url = _new.target_url,
        -- A faster rate doesn't wait out the slower one's interval.
        paced_until = CASE
            WHEN _new.admit_per_second IS NULL THEN '-infinity'
            WHEN _new.admit_per_second > admit_per_second THEN least(paced_until, _old.clock + make_interval(secs => 1 / _new.admit_per_second))
            ELSE paced_until END
    WHERE id = _old.id;
    IF _old.waiting + _old.active > 0 AND (_new.absent_seconds < _old.absent_seconds OR _new.claim_seconds < _old.claim_seconds) THEN
        -- A waiter hears of the new limits only at its next poll, which the old ones timed.
        PERFORM weir.postpone_sweep(_old.id, 'settings_changed', weir.longest_poll_ms(_old));
    END IF;
    IF _old.waiting > 0 THEN
        PERFORM weir.look_soon(_old);
    END IF;
    PERFORM weir.advance_room(weir.lock_room(_old.id));
    RETURN weir.describe_room(_name);
END $$;

CREATE OR REPLACE FUNCTION weir.put_room(
    room text, capacity numeric, admit_per_second numeric DEFAULT NULL, state text DEFAULT NULL, opens_at timestamptz DEFAULT NULL,
    session_seconds numeric DEFAULT NULL, claim_seconds numeric DEFAULT NULL, absent_seconds numeric DEFAULT NULL,
    grace_seconds numeric DEFAULT NULL, max_waiting numeric DEFAULT NULL, public boolean DEFAULT NULL, target_url text DEFAULT NULL)
RETURNS jsonb LANGUAGE sql SECURITY DEFINER SET search_path = pg_catalog, pg_temp SET timezone = 'UTC' AS $$
    SELECT weir.set_room(room, jsonb_build_object(
        'capacity', capacity, 'admit_per_second', admit_per_second, 'state', state, 'opens_at', opens_at,
        'session_seconds', session_seconds, 'claim_seconds', claim_seconds, 'absent_seconds', absent_seconds,
        'grace_seconds', grace_seconds, 'max_waiting', max_waiting, 'public', public, 'target_url', target_url))
$$;
