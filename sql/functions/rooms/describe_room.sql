CREATE OR REPLACE FUNCTION weir.room_settings(_r weir.rooms) RETURNS jsonb LANGUAGE plpgsql STABLE AS $$
BEGIN
    RETURN jsonb_build_object(
        'capacity', _r.capacity, 'admit_per_second', _r.admit_per_second, 'state', _r.state, 'opens_at', weir.rfc3339(_r.opens_at),
        'session_seconds', _r.session_seconds, 'claim_seconds', _r.claim_seconds, 'absent_seconds', _r.absent_seconds,
        'grace_seconds', _r.grace_seconds, 'max_waiting', _r.max_waiting, 'public', _r.public, 'target_url', _r.target_url);
END $$;

-- A room's settings and live counts, as the API shows them. Raises WR404.
CREATE OR REPLACE FUNCTION weir.describe_room(room text) RETURNS jsonb
LANGUAGE plpgsql STABLE SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    _id integer := weir.room_id(room);
BEGIN
    RETURN (
        SELECT weir.room_settings(r) || jsonb_build_object(
            'room', r.name, 'waiting', CASE r.state WHEN 'closed' THEN 0 ELSE r.waiting END, 'active', r.active, 'in_grace', r.in_grace)
        FROM weir.rooms r WHERE r.id = _id);
END $$;

-- Those of the named rooms that are public, each as weir.describe_room has it.
CREATE OR REPLACE FUNCTION weir.public_rooms(_names text[]) RETURNS TABLE (name text, room jsonb) LANGUAGE plpgsql STABLE
SET enable_seqscan = off SET jit = off SET plan_cache_mode = force_generic_plan AS $$
BEGIN
    RETURN QUERY SELECT r.name, weir.describe_room(r.name) FROM weir.rooms r WHERE r.name = ANY (_names) AND r.public;
END $$;

-- The first waiters of a room, at a cost that doesn't depend on how many follow. Raises WR404.
CREATE OR REPLACE FUNCTION weir.room_queue(room text, size integer DEFAULT 20)
RETURNS TABLE ("position" bigint, member text, number bigint, joined_at timestamptz, "returning" boolean)
LANGUAGE sql STABLE SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
    SELECT head.place, t.member, t.number, t.joined_at, t.returned
    FROM weir.rooms r,
        unnest(weir.head_of_queue(r, weir.checked_integer('size', size, 1, 1000)::integer)) WITH ORDINALITY head (serial, place),
        LATERAL (SELECT * FROM weir.room_tickets t WHERE t.room = r.id AND t.serial = head.serial OFFSET 0) t
    WHERE r.id = (SELECT weir.room_id(room_queue.room)) AND r.state <> 'closed'
    ORDER BY head.place
$$;
