-- The audit's next page of a lane's pools, out of the _limit ids after _after. last is null at the end.
CREATE OR REPLACE FUNCTION weir.audit_page(_lane text, _after integer, _limit integer, OUT pools integer[], OUT last integer)
LANGUAGE sql STABLE SET enable_seqscan = off SET jit = off AS $$
    SELECT coalesce(array_agg(p.id) FILTER (WHERE weir.lane_of(coalesce(p.family, p.id), s.lanes) = _lane), '{}'), max(p.id)
    FROM (SELECT id, family FROM weir.pools WHERE id > _after ORDER BY id LIMIT _limit) p, weir.settings s
$$;

-- Stores an audit's differences: a JSON list of {id, field, redis, postgres}. Those that a change on its way through
-- the outbox explains are dropped.
CREATE OR REPLACE FUNCTION weir.record_pool_drift(_audit bigint, _differences json) RETURNS void LANGUAGE sql AS $$
    INSERT INTO weir.audit_findings
    SELECT _audit, p.kind, p.name, d.field, d.redis, d.postgres
    FROM json_to_recordset(_differences) d (id integer, field text, redis text, postgres text)
    JOIN weir.pools p USING (id)
    WHERE NOT EXISTS (SELECT FROM weir.unrelayed(ARRAY[d.id]))
$$;
