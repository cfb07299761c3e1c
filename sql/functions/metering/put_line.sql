-- Creates a line or replaces its settings, apart from its policy and, unless given, since. Reopens a closed line.
-- A change of family locks the lanes on both sides. Raises WR404 if the family doesn't exist.
CREATE OR REPLACE FUNCTION weir.put_line(
    line text, allowance numeric DEFAULT NULL, family text DEFAULT NULL, qos_rate numeric DEFAULT NULL,
    since text DEFAULT NULL, alert_percents integer[] DEFAULT NULL, unlimited boolean DEFAULT false)
RETURNS void LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp
SET enable_seqscan = off SET jit = off AS $$
DECLARE
    _allowance bigint := weir.checked_allowance(allowance, unlimited);
    _qos_rate bigint := weir.checked_integer('qos_rate', coalesce(qos_rate, 0));
    _percents integer[] := '{}';
    _since date := CASE WHEN since IS NOT NULL THEN weir.checked_month('since', since) END;
    _family integer := CASE WHEN family IS NOT NULL THEN weir.pool_id('family', family) END;
    _month date := weir.open_month();
    old weir.pools;
BEGIN
    IF alert_percents IS NOT NULL THEN
        _percents := weir.checked_percents(alert_percents);
    END IF;
    IF weir.create_pool('line', line, _allowance, _percents, coalesce(_since, _month), _family, _qos_rate) THEN
        RETURN;
    END IF;

    -- Lanes are locked before rows, so look first without a lock.
    SELECT * INTO STRICT old FROM weir.pools p WHERE p.kind = 'line' AND p.name = line;
    IF old.family IS DISTINCT FROM _family OR old.since < _since THEN
        PERFORM weir.lock_pool(old.id, coalesce(_family, old.id));
    END IF;
    SELECT * INTO STRICT old FROM weir.pools WHERE id = old.id FOR NO KEY UPDATE;
    _since := coalesce(_since, old.since);

    IF old.family IS DISTINCT FROM _family THEN
        PERFORM weir.void_routes(weir.lock_pool(old.id, coalesce(_family, old.id)));
    END IF;
    IF old.since <> _since THEN
        PERFORM weir.require_open(least(old.since, _since));
    END IF;
    IF old.since < _since THEN
        PERFORM weir.lock_pool(old.id);
        PERFORM weir.refuse(409, 'usage_exists', 'since can''t be later than %s, which has usage', to_char(month, 'YYYY-MM'))
        FROM (SELECT min(month) AS month FROM weir.pool_months(old.id)) earliest WHERE month < _since;
    END IF;

    IF weir.set_allowance(old.id, _month, _allowance) OR old.closed_at IS NOT NULL
        OR (old.family, old.qos_rate, old.since, old.alert_percents) IS DISTINCT FROM (_family, _qos_rate, _since, _percents)
    THEN
        UPDATE weir.pools
        SET family = _family, qos_rate = _qos_rate, since = _since, alert_percents = _percents, closed_at = NULL
        WHERE id = old.id;
        PERFORM weir.announce(old.id, CASE WHEN old.family IS DISTINCT FROM _family THEN 'move' ELSE 'line' END);
    END IF;
END $$;
