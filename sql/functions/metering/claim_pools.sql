-- A relay turn's work in a metering lane: the due rows, the terms of their pools, and the pools whose usage may have
-- been counted in another lane, which Redis must forget. A row whose pool is in another lane by now is sent there.
CREATE OR REPLACE FUNCTION weir.claim_pools(_lane text, _limit integer,
    OUT ids bigint[], OUT forgotten integer[], OUT terms weir.terms[], OUT allowances weir.allowances[], OUT credits weir.credit_totals[])
LANGUAGE plpgsql SET enable_seqscan = off SET enable_bitmapscan = off SET jit = off
SET enable_hashagg = off SET plan_cache_mode = force_generic_plan AS $$
DECLARE
    _count integer := (SELECT lanes FROM weir.settings WHERE only_row);
    _pools integer[];
    _strays bigint[];
    _their_lanes text[];
BEGIN
    SELECT coalesce(array_agg(id) FILTER (WHERE lane = _lane), '{}'), array_agg(entity) FILTER (WHERE lane = _lane),
        coalesce(array_agg(entity) FILTER (WHERE kind IN ('move', 'refund')), '{}'),
        array_agg(id) FILTER (WHERE lane <> _lane), array_agg(lane) FILTER (WHERE lane <> _lane)
    INTO ids, _pools, forgotten, _strays, _their_lanes
    FROM (
        SELECT d.id, d.kind, d.entity,
            coalesce((SELECT weir.lane_of(coalesce(p.family, p.id), _count) FROM weir.pools p WHERE p.id = d.entity), _lane) AS lane
        FROM weir.due_outbox(_lane, _limit) d OFFSET 0) due;
    FOR n IN 1 .. coalesce(cardinality(_strays), 0) LOOP
        UPDATE weir.outbox SET lane = _their_lanes[n] WHERE id = _strays[n];
    END LOOP;
    SELECT * INTO terms, allowances, credits FROM weir.load_terms(_pools);
END $$;
