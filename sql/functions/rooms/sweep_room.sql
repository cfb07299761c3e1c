-- Ends the tickets of the waiters that a round found silent, unless the sweep is postponed. _found is as for
-- weir.record_round. Only the entries of the rooms in swept may be removed from Redis. A room that is held elsewhere or
-- fails is left for the next round, and trouble is the first failure's SQLSTATE and text.
CREATE OR REPLACE FUNCTION weir.sweep_rooms(_round_began_at timestamptz, _found jsonb, OUT swept integer[], OUT trouble text[])
LANGUAGE plpgsql SET lock_timeout = '50ms' SET enable_seqscan = off SET enable_bitmapscan = off SET jit = off AS $$
DECLARE
    _look record;
BEGIN
    swept := '{}';
    -- In any order, so that the same held rooms can't use up every call's time.
    FOR _look IN SELECT * FROM jsonb_to_recordset(_found) AS look (room integer, absent_seconds integer, silent bigint[])
        ORDER BY random()
    LOOP
        EXIT WHEN clock_timestamp() > statement_timestamp() + interval '250 ms';
        BEGIN
            IF cardinality(_look.silent) > 0 AND weir.sweep_room(_look.room, _round_began_at, _look.absent_seconds, _look.silent) THEN
                swept := swept || _look.room;
            END IF;
        EXCEPTION
            WHEN lock_not_available OR deadlock_detected THEN NULL;
            WHEN OTHERS THEN trouble := coalesce(trouble, ARRAY[SQLSTATE, format('room %s: %s', _look.room, SQLERRM)]);
        END;
    END LOOP;
END $$;

-- The same for one room, whose waiters had been silent for so many seconds at that time. Returns whether they are ended.
CREATE OR REPLACE FUNCTION weir.sweep_room(_room integer, _at timestamptz, _seconds integer, _silent bigint[]) RETURNS boolean
LANGUAGE plpgsql AS $$
DECLARE
    _r weir.rooms;
    _waiting integer;
BEGIN
    -- Taken here, so that the caller's short lock_timeout applies.
    PERFORM FROM weir.rooms WHERE id = _room FOR NO KEY UPDATE;
    _r := weir.lock_room(_room);
    PERFORM FROM weir.room_watches WHERE room = _room FOR NO KEY UPDATE;
    -- If the round is old, some of them may have been heard since.
    IF _r.clock > _at + 2 * weir.round_interval(least(_r.absent_seconds, _r.claim_seconds))
        OR _r.absent_seconds > _seconds OR NOT weir.has_listened(_r, _at, _r.absent_seconds)
    THEN
        RETURN false;
    END IF;
    _waiting := _r.waiting;
    _r := weir.end_tickets(_r, ARRAY(
        SELECT serial FROM weir.room_tickets WHERE ctid = ANY (weir.ticket_rows(_room, _silent)) AND state = 'waiting'), 'absent');
    PERFORM weir.save_room(_r);
    UPDATE weir.room_watches SET swept = swept + _waiting - _r.waiting, last_swept_at = _r.clock WHERE room = _room AND _r.waiting < _waiting;
    RETURN true;
END $$;
