-- Notices that the clock has been set back, and then brings forward whatever was scheduled by the wrong time. Doing
-- upkeep early is harmless. Times that callers were told, such as when a hold expires, stay. Returns whether it was set back.
CREATE OR REPLACE FUNCTION weir.watch_clock() RETURNS boolean LANGUAGE plpgsql SET lock_timeout = '1s' SET jit = off AS $$
DECLARE
    _last timestamptz := (SELECT at FROM weir.clock_readings WHERE only_row);
    _now timestamptz := weir.clock();
BEGIN
    IF _now BETWEEN _last - interval '1 s' AND _last + interval '1 s' THEN
        RETURN false;
    END IF;
    PERFORM set_config('synchronous_commit', 'off', true);
    UPDATE weir.clock_readings SET at = _now WHERE only_row AND at = _last;
    IF NOT FOUND OR _now > _last THEN
        RETURN false;
    END IF;

    -- weir.lock_room corrects a room's pace, so one that is locked now is being corrected.
    UPDATE weir.rooms SET due_at = _now WHERE id IN (SELECT id FROM weir.rooms WHERE clock > _now FOR NO KEY UPDATE SKIP LOCKED);
    UPDATE weir.sweep_shards
    SET due_at = _now, heard_at = least(heard_at, _now), listening_since = _now, cause = 'gap', gap_ended_at = array_fill(_now, '{4}');
    -- A room may be postponed for 30 s ahead, after a change of its settings.
    UPDATE weir.room_watches
    SET look_at = _now, heard_at = least(heard_at, _now), listening_since = least(listening_since, _now + interval '30 s')
    WHERE room IN (
        SELECT room FROM weir.room_watches WHERE greatest(heard_at, listening_since) > _now OR look_at BETWEEN _now AND _last + interval '1 s'
        FOR NO KEY UPDATE SKIP LOCKED);

    UPDATE weir.outbox SET due_at = statement_timestamp() WHERE id IN (
        SELECT id FROM weir.outbox WHERE status = 'pending' AND due_at > statement_timestamp() FOR NO KEY UPDATE SKIP LOCKED);
    UPDATE weir.period_changes SET stale_since = _now WHERE ctid = ANY (ARRAY(
        SELECT ctid FROM weir.period_changes WHERE stale_since > _now FOR NO KEY UPDATE SKIP LOCKED));
    UPDATE weir.publications SET attempted_at = least(attempted_at, _now), succeeded_at = CASE WHEN succeeded_at > _now THEN _now ELSE succeeded_at END
    WHERE ctid = ANY (ARRAY(SELECT ctid FROM weir.publications WHERE attempted_at > _now FOR NO KEY UPDATE SKIP LOCKED));
    UPDATE weir.endpoint_deliveries SET due_at = _now WHERE ctid = ANY (ARRAY(
        SELECT ctid FROM weir.endpoint_deliveries WHERE due_at > _now AND attempts = 0 AND claimed_at IS NULL
        FOR NO KEY UPDATE SKIP LOCKED));
    UPDATE weir.endpoints SET open_until = _now WHERE id IN (
        SELECT id FROM weir.endpoints WHERE open_until > _now AND probe IS NULL FOR NO KEY UPDATE SKIP LOCKED);
    DELETE FROM weir.system_samples WHERE at > _now;
    UPDATE weir.samplers SET through = weir.step_start(5, _now) WHERE through > _now;
    RETURN true;
END $$;
