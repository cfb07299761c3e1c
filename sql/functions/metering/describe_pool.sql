-- Lines' or families' settings and balances in a month, by default this one, as GET answers. A name that is unknown gets null.
-- A family lists 1,000 of its lines, from the one after _cursor; next is the cursor for the rest.
-- It is planned once, and kept on the indexes whatever size the tables had then.
CREATE OR REPLACE FUNCTION weir.describe_pools(_kind weir.pool_kind, _names text[], _in text, _cursor text)
RETURNS SETOF json LANGUAGE plpgsql STABLE SET enable_seqscan = off SET enable_bitmapscan = off SET jit = off
SET plan_cache_mode = force_generic_plan AS $$
DECLARE
    _month constant date := CASE WHEN _in IS NULL THEN weir.this_month() ELSE weir.checked_month('month', _in) END;
    _month_name constant text := to_char(_month, 'YYYY-MM');
BEGIN
    RETURN QUERY
    SELECT (
        SELECT CASE _kind
            WHEN 'line' THEN (
                SELECT to_json(described) FROM (
                    SELECT p.name AS line, (SELECT name FROM weir.pools WHERE id = p.family) AS family, p.qos_rate,
                        to_char(p.since::timestamp, 'YYYY-MM') AS since, p.closed_at IS NOT NULL AS closed, p.policy, common.*,
                        (SELECT used FROM (SELECT b.taken AS individual, b.shared, b.qos, b.overage) used) AS used) described)
            ELSE (
                SELECT to_json(described) FROM (
                    SELECT p.name AS family, common.*, b.taken AS used, lines[:1000], CASE WHEN cardinality(lines) > 1000 THEN lines[1000] END AS next
                    FROM (SELECT ARRAY(SELECT name FROM weir.pools WHERE family = p.id AND name > coalesce(_cursor, '') ORDER BY name LIMIT 1001) OFFSET 0)
                        listed (lines)) described) END
        FROM weir.pools p, weir.pool_balance(p.id, _month) b, LATERAL (
            SELECT _month_name AS month, b.month_closed, b.allowance, b.allowance IS NULL AS unlimited, p.alert_percents,
                b.month_left + b.lasting_left AS remaining, b.lasting_left AS remaining_lasting) common
        WHERE p.kind = _kind AND p.name = wanted)
    FROM unnest(_names) wanted;
END $$;

-- The same for one. Raises WR404 if there is none.
CREATE OR REPLACE FUNCTION weir.describe_pool(_kind weir.pool_kind, _name text, _in text DEFAULT NULL, _cursor text DEFAULT NULL)
RETURNS jsonb LANGUAGE plpgsql STABLE AS $$
BEGIN
    PERFORM weir.pool_id(_kind, _name);
    RETURN (SELECT described::jsonb FROM weir.describe_pools(_kind, ARRAY[_name], _in, _cursor) described);
END $$;
