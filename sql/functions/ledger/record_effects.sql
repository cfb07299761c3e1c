-- Records what a turn's answers did besides using units. Only a turn may call this.
-- A crossing becomes one row, however many alerts and lines its pool has. _former_families were refunded by lines that
-- have left them, so each may be in a lane whose counters in Redis lack the refund.
CREATE OR REPLACE FUNCTION weir.record_effects(_cursors weir.cursors[], _crossings weir.crossing[], _former_families integer[])
RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    IF cardinality(_cursors) > 0 THEN
        INSERT INTO weir.cursors SELECT * FROM unnest(_cursors)
        ON CONFLICT (line, app) DO UPDATE SET month = excluded.month, rate = excluded.rate, at_ms = excluded.at_ms;
    END IF;
    IF cardinality(_crossings) > 0 THEN
        INSERT INTO weir.untold (pool, after, kind, percents, data)
        SELECT c.pool, '', 'pool.threshold', c.percents, jsonb_build_object(
            'pool', (SELECT name FROM weir.pools WHERE id = c.pool), 'month', to_char(c.month, 'YYYY-MM'),
            'remaining', c.remaining, 'total', c.total)
        FROM unnest(_crossings) WITH ORDINALITY c ORDER BY c.ordinality;
    END IF;
    IF cardinality(_former_families) > 0 THEN
        PERFORM weir.lock_lanes(ARRAY(SELECT weir.lane_of(unnest(_former_families), lanes) FROM weir.settings));
        -- Not weir.enqueue, because a turn never notifies. The relay finds the rows within a second.
        INSERT INTO weir.outbox (lane, kind, entity)
        SELECT weir.lane_of(family, lanes), 'refund', family FROM unnest(_former_families) family, weir.settings;
    END IF;
END $$;
