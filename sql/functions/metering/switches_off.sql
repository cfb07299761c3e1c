-- The switches that are off, as a JSON object.
CREATE OR REPLACE FUNCTION weir.switches_off() RETURNS TABLE (switches_off text) LANGUAGE sql STABLE AS $$
    SELECT coalesce(json_object_agg(name, true), '{}')::text FROM weir.switches WHERE NOT enabled
$$;
