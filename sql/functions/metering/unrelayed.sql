-- Those of the pools that have a change which Redis may not have.
CREATE OR REPLACE FUNCTION weir.unrelayed(_pools integer[]) RETURNS TABLE (pool integer) LANGUAGE sql STABLE AS $$
    SELECT entity::integer FROM weir.outbox WHERE entity = ANY (_pools::bigint[]) AND status <> 'done' AND starts_with(lane, 'metering:')
$$;
