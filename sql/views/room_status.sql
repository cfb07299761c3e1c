-- Each room's settings, counts and sweep, read from three rows however long its queue is. wait_seconds is the expected
-- wait of somebody who joins now. sweep_postponed is why nobody can be swept before sweep_resumes_at, or null.
CREATE OR REPLACE VIEW weir.room_status AS
SELECT r.name AS room, r.state, r.capacity, r.admit_per_second, r.opens_at, r.session_seconds, r.claim_seconds,
    r.absent_seconds, r.grace_seconds, r.max_waiting, r.public, r.target_url,
    CASE r.state WHEN 'closed' THEN 0 ELSE r.waiting END AS waiting, r.active, r.in_grace, r.last_serial AS joined,
    CASE
        WHEN weir.turnover_seconds(r) IS NULL OR r.opens_at > weir.now() THEN NULL
        WHEN r.waiting = 0 AND r.active < r.capacity AND r.paced_until <= weir.now() THEN 0
        -- The eta_seconds of the place after the last: see src/rooms/status.rs.
        ELSE ceil(greatest(
            0, (r.waiting + 1) / r.admit_per_second, (r.waiting + 1 - greatest(r.capacity - r.active, 0)) * weir.turnover_seconds(r)))
    END AS wait_seconds,
    nullif(l.heard_at, '-infinity') AS sweep_ran_at, w.last_swept_at, w.swept, postponed.cause AS sweep_postponed,
    CASE WHEN postponed.cause <> 'not_running' THEN l.since + make_interval(secs => r.absent_seconds) END AS sweep_resumes_at
FROM weir.rooms r
JOIN weir.room_watches w ON w.room = r.id,
weir.listening(r.id, least(r.absent_seconds, r.claim_seconds)) l,
LATERAL (
    SELECT CASE
        WHEN r.waiting + r.active = 0 OR weir.has_listened(r, weir.now(), r.absent_seconds) THEN NULL
        WHEN l.heard_at > '-infinity' AND greatest(l.heard_at, l.since) < weir.now() - interval '5 s' THEN 'not_running'
        ELSE l.cause END AS cause) postponed;
