-- Notes pool.threshold for the alerts that a turn's decisions crossed, from above to at or below. It writes at most one
-- row for each that it is given, however many alerts and lines the pool has.
-- Each row is one decision: its pool's remainder before and after, and what the pool has given that month since.
CREATE OR REPLACE FUNCTION weir.raise_alerts(_pool integer[], _month integer[], _before bigint[], _after bigint[], _taken bigint[])
RETURNS void LANGUAGE plpgsql SET enable_seqscan = off SET jit = off SET plan_cache_mode = force_generic_plan AS $$
BEGIN
    INSERT INTO weir.untold (pool, after, kind, percents, data)
    SELECT d.pool, '', 'pool.threshold', p.crossed, jsonb_build_object(
        'pool', p.name, 'month', to_char(date '1970-01-01' + d.month, 'YYYY-MM'), 'remaining', d.after, 'total', d.after + d.taken)
    FROM unnest(_pool, _month, _before, _after, _taken) WITH ORDINALITY d (pool, month, before, after, taken, place),
        LATERAL (
            SELECT name, ARRAY(
                SELECT percent FROM unnest(alert_percents) percent
                WHERE percent * (d.after + d.taken) BETWEEN d.after * 100 AND d.before * 100 - 1 ORDER BY percent DESC) AS crossed
            FROM weir.pools WHERE id = d.pool OFFSET 0) p
    WHERE p.crossed <> '{}'
    ORDER BY d.place;
END $$;
