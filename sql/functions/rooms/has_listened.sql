-- How often a shard's health token is advanced, given the shortest limit of a room: each second, or for a limit under
-- 4 s, four times within it. A gap of twice that is too long for that room.
CREATE OR REPLACE FUNCTION weir.round_interval(_limit_seconds integer) RETURNS interval LANGUAGE sql IMMUTABLE AS $$
    SELECT make_interval(secs => least(4, _limit_seconds) / 4.0)
$$;

-- When a room's heartbeats were last known to be recorded, since when that has been so without a break, and what the
-- last break was. A break may be the room's own, or its shard's.
CREATE OR REPLACE FUNCTION weir.listening(_room integer, _limit_seconds integer)
RETURNS TABLE (heard_at timestamptz, since timestamptz, cause text) LANGUAGE sql STABLE AS $$
    SELECT greatest(s.heard_at, w.heard_at), last.since,
        CASE last.since WHEN w.listening_since THEN w.cause WHEN s.listening_since THEN s.cause ELSE 'gap' END
    FROM weir.room_watches w, weir.sweep_shards s,
        LATERAL (SELECT greatest(w.listening_since, s.listening_since, s.gap_ended_at[least(4, _limit_seconds)]) AS since) last
    WHERE w.room = _room AND s.shard = _room % 8
$$;

-- Since when weir, at that time, had been recording a room's heartbeats without a break. If it was not, that time itself.
CREATE OR REPLACE FUNCTION weir.listening_since(_r weir.rooms, _at timestamptz) RETURNS timestamptz LANGUAGE plpgsql STABLE AS $$
DECLARE
    _limit integer := least(_r.absent_seconds, _r.claim_seconds);
BEGIN
    RETURN (
        SELECT CASE WHEN heard_at >= _at - 2 * weir.round_interval(_limit) THEN since ELSE greatest(since, _at) END
        FROM weir.listening(_r.id, _limit));
END $$;

-- THE POSTPONEMENT OF THE SWEEP. Whether weir, at that time, had been recording heartbeats without a break for so
-- many seconds. Nobody is ended as absent or unclaimed unless this says so, and nothing else holds the sweep back.
CREATE OR REPLACE FUNCTION weir.has_listened(_r weir.rooms, _at timestamptz, _seconds integer) RETURNS boolean
LANGUAGE sql STABLE AS $$
    SELECT weir.listening_since(_r, _at) <= _at - make_interval(secs => _seconds)
$$;

-- Admissions made up to this time are given up if they are still unclaimed. Null while that is postponed.
CREATE OR REPLACE FUNCTION weir.claim_cutoff(_r weir.rooms, _at timestamptz) RETURNS timestamptz LANGUAGE plpgsql STABLE AS $$
BEGIN
    RETURN CASE WHEN weir.has_listened(_r, _at, _r.claim_seconds) THEN _at - make_interval(secs => _r.claim_seconds) END;
END $$;

-- Records that a room's heartbeats have been lost, and may go on being lost for _cover_ms. Everybody's time starts again then.
CREATE OR REPLACE FUNCTION weir.postpone_sweep(_room integer, _cause text, _cover_ms integer DEFAULT 0) RETURNS void
LANGUAGE sql AS $$
    SELECT weir.commit_durably();
    UPDATE weir.room_watches
    SET listening_since = greatest(listening_since, weir.clock() + _cover_ms * interval '1 ms'), cause = _cause
    WHERE room = _room;
$$;

-- The same for every room of a shard.
CREATE OR REPLACE FUNCTION weir.postpone_shard(_shard integer, _cause text, _cover_ms integer DEFAULT 0) RETURNS void
LANGUAGE sql AS $$
    SELECT weir.commit_durably();
    UPDATE weir.sweep_shards
    SET listening_since = greatest(listening_since, weir.clock() + _cover_ms * interval '1 ms'), cause = _cause
    WHERE shard = _shard;
$$;
