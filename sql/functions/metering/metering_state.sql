-- What deciding needs to know besides the pools themselves, from one snapshot. heads and epochs are in the order of the lanes' names.
-- A turn gives _lock_wait, to have its lanes locked first. The function is volatile, so its snapshot is newer than the locks.
CREATE OR REPLACE FUNCTION weir.metering_state(_lanes text[], _pools integer[], _lock_wait text,
    OUT heads text[], OUT epochs bigint[], OUT last_seq bigint, OUT now timestamptz, OUT time_zone text, OUT local_now timestamp,
    OUT switches_off text[], OUT unrelayed integer[], OUT open_from date, OUT kept_from date)
LANGUAGE plpgsql AS $$
DECLARE
    _settings text := weir.keep_to_indexes();
BEGIN
    IF _lock_wait IS NOT NULL THEN
        _settings := weir.lock_for_turn(_lanes, _lock_wait);
    END IF;
    now := weir.clock();
    SELECT l.heads, l.epochs, (SELECT seq FROM weir.last_turn_seq()), s.time_zone, now AT TIME ZONE s.time_zone,
        ARRAY(SELECT name FROM weir.switches_off()), ARRAY(SELECT pool FROM weir.unrelayed(_pools)),
        s.closed_through + interval '1 month', s.pruned_before
    INTO STRICT heads, epochs, last_seq, time_zone, local_now, switches_off, unrelayed, open_from, kept_from
    FROM weir.settings s, (
        SELECT array_agg(head) AS heads, array_agg(weir.route_epoch(epoch)) AS epochs
        FROM (SELECT * FROM weir.lanes WHERE lane = ANY (_lanes) ORDER BY lane) lane) l
    WHERE s.only_row;
END $$;
