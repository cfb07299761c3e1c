-- A line's or family's settings and balance in a month, by default this one, as GET answers.
-- A family lists 1,000 of its lines, from the one after _cursor; next is the cursor for the rest.
CREATE OR REPLACE FUNCTION weir.describe_pool(_kind weir.pool_kind, _name text, _in text DEFAULT NULL, _cursor text DEFAULT NULL)
RETURNS jsonb LANGUAGE plpgsql STABLE SET enable_seqscan = off SET enable_bitmapscan = off SET jit = off
SET plan_cache_mode = force_generic_plan AS $$
DECLARE
    _id integer := weir.pool_id(_kind, _name);
    _month date := CASE WHEN _in IS NULL THEN weir.this_month() ELSE weir.checked_month('month', _in) END;
    p weir.pools;
    b record;
    lines text[];
    common jsonb;
BEGIN
    SELECT * INTO p FROM weir.pools WHERE id = _id;
    SELECT * INTO b FROM weir.pool_balance(_id, _month);
    common := jsonb_build_object(_kind, _name, 'month', to_char(_month, 'YYYY-MM'), 'month_closed', b.month_closed,
        'allowance', b.allowance, 'unlimited', b.allowance IS NULL, 'alert_percents', p.alert_percents,
        'remaining', b.month_left + b.lasting_left, 'remaining_lasting', b.lasting_left);
    IF _kind = 'family' THEN
        lines := ARRAY(SELECT name FROM weir.pools WHERE family = _id AND name > coalesce(_cursor, '') ORDER BY name LIMIT 1001);
        RETURN common || jsonb_build_object('used', b.taken, 'lines', lines[:1000], 'next', CASE WHEN cardinality(lines) > 1000 THEN lines[1000] END);
    END IF;
    RETURN common || jsonb_build_object('family', (SELECT name FROM weir.pools WHERE id = p.family), 'qos_rate', p.qos_rate,
        'since', to_char(p.since, 'YYYY-MM'), 'closed', p.closed_at IS NOT NULL, 'policy', p.policy,
        'used', jsonb_build_object('individual', b.taken, 'shared', b.shared, 'qos', b.qos, 'overage', b.overage));
END $$;
