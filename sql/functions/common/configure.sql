-- Changes the settings that all processes share, and returns them. An argument left out keeps its value.
-- retention_days => 0 keeps the ledger for ever. Locks every metering lane, and resets them if the zone or count changes.
CREATE OR REPLACE FUNCTION weir.configure(
    INOUT time_zone text DEFAULT NULL, INOUT lanes integer DEFAULT NULL, INOUT retention_days integer DEFAULT NULL)
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    locked text[];
    old weir.settings;
BEGIN
    PERFORM weir.commit_durably();
    IF time_zone IS NOT NULL THEN
        time_zone := weir.checked_time_zone(time_zone);
    END IF;
    PERFORM weir.checked_integer('lanes', coalesce(lanes, 1), 1, 256),
        weir.checked_integer('retention_days', coalesce(retention_days, 0), 0, 36500);

    locked := weir.lock_metering();
    SELECT * INTO old FROM weir.settings FOR NO KEY UPDATE;
    time_zone := coalesce(time_zone, old.time_zone);
    lanes := coalesce(lanes, old.lanes);
    retention_days := nullif(coalesce(retention_days, old.retention_days), 0);

    IF time_zone <> old.time_zone AND (EXISTS (SELECT FROM weir.ledger) OR EXISTS (SELECT FROM weir.monthly_totals)) THEN
        PERFORM weir.refuse(409, 'usage_exists', 'time_zone can''t change once usage exists; it stays %s', old.time_zone);
    END IF;
    IF (time_zone, lanes) <> (old.time_zone, old.lanes) THEN
        PERFORM weir.void_lanes(locked);
        INSERT INTO weir.lanes (lane) SELECT 'metering:' || n FROM generate_series(0, lanes - 1) n ON CONFLICT DO NOTHING;
    END IF;
    UPDATE weir.settings
    SET time_zone = configure.time_zone, lanes = configure.lanes, retention_days = configure.retention_days;
END $$;
