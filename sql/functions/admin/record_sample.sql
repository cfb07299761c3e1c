-- The resolutions at which samples are kept. A chart shows the last `points` steps of one.
CREATE OR REPLACE FUNCTION weir.sample_steps() RETURNS TABLE (step_seconds integer, points integer) LANGUAGE sql IMMUTABLE AS $$
    VALUES (5, 60), (60, 60), (1200, 72), (7200, 84)
$$;

CREATE OR REPLACE FUNCTION weir.step_start(_step_seconds integer, _at timestamptz) RETURNS timestamptz LANGUAGE sql IMMUTABLE AS $$
    SELECT date_bin(make_interval(secs => _step_seconds), _at, '2000-01-01Z')
$$;

-- Takes a process's report, and returns the seconds until its next is due. Its counts are totals since it started.
-- What is new in them is spread over the 5 s ticks since its last report, so a late one makes no false peak.
-- One caller works at a time, because all of them write the same rows.
CREATE OR REPLACE FUNCTION weir.record_sample(
    _process text, _granted float8, _partial float8, _denied float8, _stream_backlog float8,
    _postgres_ms float8, _redis_ms float8, _postgres_down boolean, _redis_down boolean)
RETURNS float8 LANGUAGE plpgsql SET lock_timeout = '2s' SET synchronous_commit = off SET jit = off AS $$
DECLARE
    tick constant interval := '5 s';
    _through timestamptz := weir.step_start(5, weir.now());
    _lag float8 := weir.outbox_lag_seconds();
    last weir.samplers;
    ticks float8;
BEGIN
    PERFORM pg_advisory_xact_lock(hashtext('weir'), hashtext('samples'));
    INSERT INTO weir.samplers (process, through) VALUES (_process, _through) ON CONFLICT DO NOTHING;
    SELECT * INTO last FROM weir.samplers WHERE process = _process;
    last.through := greatest(last.through, _through - interval '1 day');
    ticks := extract(epoch FROM _through - last.through) / 5;

    IF ticks > 0 THEN
        UPDATE weir.samplers SET through = _through, granted = _granted, partial = _partial, denied = _denied WHERE process = _process;
        INSERT INTO weir.system_samples AS old
        SELECT s.step_seconds, weir.step_start(s.step_seconds, t), max(t) + tick, (_granted - last.granted) * count(*) / ticks,
            (_partial - last.partial) * count(*) / ticks, (_denied - last.denied) * count(*) / ticks,
            _lag, _stream_backlog, _postgres_ms, _redis_ms, _postgres_down, _redis_down
        FROM weir.sample_steps() s, generate_series(last.through, _through - tick, tick) t GROUP BY 1, 2
        ON CONFLICT (step_seconds, at) DO UPDATE
        SET through = greatest(old.through, excluded.through), granted = old.granted + excluded.granted,
            partial = old.partial + excluded.partial, denied = old.denied + excluded.denied,
            outbox_lag_seconds = greatest(old.outbox_lag_seconds, excluded.outbox_lag_seconds),
            stream_backlog = greatest(old.stream_backlog, excluded.stream_backlog),
            postgres_ms = greatest(old.postgres_ms, excluded.postgres_ms), redis_ms = greatest(old.redis_ms, excluded.redis_ms),
            postgres_down = old.postgres_down OR excluded.postgres_down, redis_down = old.redis_down OR excluded.redis_down;

        INSERT INTO weir.room_samples AS old
        SELECT s.step_seconds, weir.step_start(s.step_seconds, _through - tick), r.*
        FROM weir.sample_steps() s, (
            SELECT room, waiting, active, in_grace FROM weir.room_status
            WHERE room = ANY (weir.busiest_rooms()) AND waiting + active + in_grace > 0) r
        ON CONFLICT (step_seconds, at, room) DO UPDATE
        SET waiting = greatest(old.waiting, excluded.waiting), active = greatest(old.active, excluded.active),
            in_grace = greatest(old.in_grace, excluded.in_grace)
        WHERE excluded.waiting > old.waiting OR excluded.active > old.active OR excluded.in_grace > old.in_grace;

        PERFORM weir.prune_samples(step_seconds, _through - make_interval(secs => step_seconds * (points + 2))) FROM weir.sample_steps();
        DELETE FROM weir.samplers WHERE through < _through - interval '30 days';
    END IF;
    RETURN extract(epoch FROM _through + tick - weir.now());
END $$;

CREATE OR REPLACE FUNCTION weir.prune_samples(_step_seconds integer, _before timestamptz) RETURNS void LANGUAGE sql AS $$
    DELETE FROM weir.system_samples WHERE step_seconds = _step_seconds AND at < _before;
    DELETE FROM weir.room_samples WHERE step_seconds = _step_seconds AND at < _before;
$$;

-- Where each point of a chart starts. A tick is shown a second after it ends, when every process has reported it.
CREATE OR REPLACE FUNCTION weir.sample_times(_step_seconds integer) RETURNS TABLE (at timestamptz) LANGUAGE sql STABLE AS $$
    SELECT weir.step_start(step_seconds, weir.now() - interval '6 s') - make_interval(secs => step_seconds * back)
    FROM weir.sample_steps(), generate_series(0, points - 1) back WHERE step_seconds = _step_seconds
$$;
