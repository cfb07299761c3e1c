-- Stores the waiters that an audit found no entry for in Redis, who could never have been swept. An entry is rightly
-- missing if its ticket has ended meanwhile, is not enrolled yet, or was in a set that has been replaced.
CREATE OR REPLACE FUNCTION weir.record_heartbeat_drift(_audit bigint, _room integer, _token bigint, _missing bigint[])
RETURNS void LANGUAGE sql AS $$
    INSERT INTO weir.audit_findings (audit, kind, name, field, redis, postgres)
    SELECT _audit, 'room', r.name, 'ticket of ' || t.member, NULL, 'waiting'
    FROM weir.rooms r
    JOIN weir.room_watches w ON w.room = r.id AND w.token = _token
    JOIN weir.room_tickets t ON t.ctid = ANY (weir.ticket_rows(_room, _missing)) AND t.state = 'waiting'
    WHERE r.id = _room AND t.serial <= w.enrolled_through
$$;
