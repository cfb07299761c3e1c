-- Gives tickets to a batch of distinct members, in order. Returns a row with only the outlook, and then one for each
-- member who has a ticket; the others found the room full. expires_at is set for those who are admitted at once.
-- Raises WR404, or WR409 if the room is closed.
CREATE OR REPLACE FUNCTION weir.join_room(_room text, _members text[])
RETURNS TABLE (outlook json, member text, serial bigint, salt integer, early boolean, returned boolean, fresh boolean,
    place bigint, expires_at timestamptz)
LANGUAGE plpgsql SET enable_hashjoin = off SET enable_mergejoin = off
SET enable_seqscan = off SET enable_bitmapscan = off SET enable_sort = off SET jit = off
SET plan_cache_mode = force_generic_plan AS $$
#variable_conflict use_column
DECLARE
    _r weir.rooms := weir.lock_room(weir.room_id(_room));
    _early boolean := coalesce(_r.opens_at > _r.clock, false);
    _known text[];
    _new text[] := _members;
    _remembered text[] := '{}';
    _returning text[] := '{}';
    _admitted integer;
    _queued integer;
BEGIN
    IF _r.state = 'closed' THEN
        PERFORM weir.refuse(409, 'room_closed', 'room %s is closed and takes no more joins', to_json(_room)::text);
    END IF;
    _r := weir.end_lapsed(_r);

    -- Only the index by member serves room + 0, so that is used even if it was planned when the room was empty.
    SELECT array_agg(member) INTO _known FROM weir.room_tickets WHERE member = ANY (_members) AND room + 0 = _r.id AND ended_at IS NULL;
    IF _known IS NOT NULL THEN
        _new := ARRAY(SELECT m FROM unnest(_members) m WHERE m NOT IN (SELECT unnest(_known)));
    END IF;
    _admitted := CASE _r.waiting WHEN 0 THEN least(weir.admissible(_r), cardinality(_new)) ELSE 0 END;
    _queued := least(cardinality(_new) - _admitted, greatest(_r.max_waiting - _r.waiting, 0));
    _new := _new[:_admitted + _queued];

    IF _r.in_grace > 0 THEN
        WITH back AS (DELETE FROM weir.room_graces WHERE room = _r.id AND member = ANY (_new) RETURNING member, swept_at)
        SELECT ARRAY(SELECT member FROM back),
            ARRAY(SELECT member FROM back WHERE swept_at > _r.clock - make_interval(secs => _r.grace_seconds))
        INTO _remembered, _returning;
        _r.in_grace := _r.in_grace - cardinality(_remembered);
    END IF;

    _r := weir.count_admissions(_r, _admitted);
    outlook := weir.room_outlook(_r, _r.clock);
    RETURN NEXT;
    IF _known IS NOT NULL THEN
        RETURN QUERY
        SELECT NULL::json, t.member COLLATE "default", t.serial, t.salt, t.lot IS NOT NULL, t.returned, false, NULL::bigint, NULL::timestamptz
        FROM unnest(_known) m,
            LATERAL (SELECT * FROM weir.room_tickets WHERE member = m AND room + 0 = _r.id AND ended_at IS NULL OFFSET 0) t;
    END IF;
    RETURN QUERY
    INSERT INTO weir.room_tickets (room, serial, number, lot, salt, member, returned, joined_at, state, admitted_at, expires_at)
    SELECT _r.id, _r.last_serial + n, CASE WHEN NOT _early THEN _r.last_serial + n END,
        CASE WHEN _early THEN uuid_hash_extended(gen_random_uuid(), 0) END, floor(random() * 2147483647), m, m = ANY (_returning),
        _r.clock, CASE WHEN n <= _admitted THEN 'admitted'::weir.ticket_state ELSE 'waiting' END,
        CASE WHEN n <= _admitted THEN _r.clock END,
        CASE WHEN n <= _admitted THEN _r.clock + make_interval(secs => _r.session_seconds) END
    FROM unnest(_new) WITH ORDINALITY arrivals (m, n)
    RETURNING NULL::json, member COLLATE "default", serial, salt, _early, returned, true,
        _r.waiting + number - _r.last_serial - _admitted, expires_at;

    IF _early THEN
        _r.next_draw := CASE _r.undrawn WHEN 0 THEN _r.last_serial + 1 ELSE _r.next_draw END;
        _r.undrawn := _r.undrawn + _queued;
    ELSE
        _r := weir.mark_queue(_r,
            ARRAY(SELECT generate_series(_r.last_serial + _admitted + 1, _r.last_serial + _admitted + _queued)), true);
    END IF;
    _r.last_serial := _r.last_serial + _admitted + _queued;
    _r.waiting := _r.waiting + _queued;
    PERFORM weir.save_room(_r);
    IF _queued > 0 THEN
        PERFORM weir.look_soon(_r);
    END IF;
END $$;
