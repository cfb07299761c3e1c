-- How often the heartbeats' health token is advanced: each second, or more often in a room with very short limits.
CREATE OR REPLACE FUNCTION weir.watch_interval(_r weir.rooms) RETURNS interval LANGUAGE sql IMMUTABLE AS $$
    SELECT make_interval(secs => least(4, _r.absent_seconds, _r.claim_seconds) / 4.0)
$$;

-- THE POSTPONEMENT OF THE SWEEP. Whether weir, at that time, had been recording heartbeats without a break for so
-- many seconds. Nobody is ended as absent or unclaimed unless this says so, and nothing else holds the sweep back.
CREATE OR REPLACE FUNCTION weir.has_listened(_r weir.rooms, _at timestamptz, _seconds integer) RETURNS boolean
LANGUAGE plpgsql STABLE AS $$
BEGIN
    RETURN (
        SELECT heard_at >= _at - 2 * weir.watch_interval(_r) AND listening_since <= _at - make_interval(secs => _seconds)
        FROM weir.room_watches WHERE room = _r.id);
END $$;

-- Admissions made up to this time are given up if they are still unclaimed. Null while that is postponed.
CREATE OR REPLACE FUNCTION weir.claim_cutoff(_r weir.rooms, _at timestamptz) RETURNS timestamptz LANGUAGE plpgsql STABLE AS $$
BEGIN
    RETURN CASE WHEN weir.has_listened(_r, _at, _r.claim_seconds) THEN _at - make_interval(secs => _r.claim_seconds) END;
END $$;

-- Records that heartbeats have been lost, and may go on being lost for _cover_ms. Everybody's time starts again then.
CREATE OR REPLACE FUNCTION weir.postpone_sweep(_room integer, _cause text, _cover_ms integer DEFAULT 0) RETURNS void
LANGUAGE sql AS $$
    SELECT weir.commit_durably();
    UPDATE weir.room_watches
    SET listening_since = greatest(listening_since, weir.clock() + _cover_ms * interval '1 ms'), cause = _cause
    WHERE room = _room;
$$;
