-- What src/metering/load.rs builds pools from. The functions are stable, so each call reads one snapshot. Their callers
-- use weir.keep_to_indexes, and OFFSET 0 keeps each lateral subquery to one index look-up a row.

-- Pools' settings and credit.
CREATE OR REPLACE FUNCTION weir.load_terms(_pools integer[], OUT terms weir.terms[], OUT allowances weir.allowances[], OUT credits weir.credit_totals[])
LANGUAGE plpgsql STABLE AS $$
BEGIN
    SELECT ARRAY(SELECT (id, version, since, qos_rate, closed_at IS NOT NULL, alert_percents, rules)::weir.terms FROM weir.pools WHERE id = ANY (_pools)),
        ARRAY(SELECT a FROM weir.allowances a WHERE pool = ANY (_pools) ORDER BY pool, month),
        ARRAY(SELECT c FROM weir.credit_totals c WHERE pool = ANY (_pools) ORDER BY pool, month)
    INTO terms, allowances, credits;
END $$;

-- The same with their usage, for the pools that are wanted and any of the others that has changed since the caller last
-- looked. So all of them, and the switches, are as of now. _lines and _days are pairs.
-- A tally may have only a month, or only a day. A tally of zeros marks a line's latest day with usage.
-- Apps that no policy names are added together.
CREATE OR REPLACE FUNCTION weir.load_pools(_wanted integer[], _others integer[], _lines integer[], _days date[],
    OUT terms weir.terms[], OUT allowances weir.allowances[], OUT credits weir.credit_totals[],
    OUT tallies weir.tally[], OUT cursors weir.cursors[], OUT switches_off text[])
LANGUAGE plpgsql STABLE AS $$
DECLARE
    _pools constant integer[] := ARRAY(SELECT unnest(_wanted) UNION SELECT pool FROM weir.unrelayed(_others));
    _named_apps text[];
BEGIN
    SELECT * INTO terms, allowances, credits FROM weir.load_terms(_pools);
    _named_apps := ARRAY(SELECT DISTINCT jsonb_object_keys(rules -> 'apps') FROM unnest(terms));
    SELECT ARRAY(SELECT c FROM weir.cursors c WHERE line = ANY (_pools)), ARRAY(SELECT name FROM weir.switches_off())
    INTO cursors, switches_off;
    tallies := ARRAY(
        SELECT (pool, month, NULL, NULL, taken, lasting, shared, qos, overage)::weir.tally FROM weir.monthly_totals WHERE pool = ANY (_pools)
        UNION ALL
        SELECT (wanted_line, NULL, wanted_day, d.app, d.used, 0, 0, 0, 0)::weir.tally
        FROM (SELECT * FROM unnest(_lines, _days) pair (wanted_line, wanted_day) WHERE wanted_line IN (SELECT unnest(_pools)) IS TRUE) pair,
            LATERAL (
                SELECT CASE WHEN app = ANY (_named_apps) THEN app END AS app, sum(individual + shared + qos + overage) AS used
                FROM weir.daily_totals WHERE line = wanted_line AND day = wanted_day GROUP BY 1) d
        UNION ALL
        SELECT (pool, NULL, day, NULL, 0, 0, 0, 0, 0)::weir.tally
        FROM unnest(_pools) pool, LATERAL (SELECT day FROM weir.daily_totals WHERE line = pool ORDER BY day DESC LIMIT 1) latest
        UNION ALL
        SELECT (t.pool, t.month, t.day, t.app, t.taken, t.lasting, t.shared, t.qos, t.overage)::weir.tally
        FROM (SELECT weir.bucket_of(pool) AS bucket, array_agg(pool) AS pools FROM unnest(_pools) pool GROUP BY 1) wanted, LATERAL (
            SELECT t.pool, t.month, t.day, CASE WHEN t.app = ANY (_named_apps) THEN t.app END AS app, sum(t.taken) AS taken,
                sum(t.lasting) AS lasting, sum(t.shared) AS shared, sum(t.qos) AS qos, sum(t.overage) AS overage
            FROM (
                -- Unnested in the select list, a tally is taken apart only if it is wanted.
                SELECT (tally).* FROM (SELECT unnest(u.tallies) AS tally FROM weir.tail_of(wanted.bucket) u WHERE u.pools && wanted.pools) u
                WHERE (tally).pool = ANY (wanted.pools)) t
            GROUP BY 1, 2, 3, 4) t);
END $$;
