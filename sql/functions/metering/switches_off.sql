CREATE OR REPLACE FUNCTION weir.switches_off() RETURNS TABLE (name text) LANGUAGE sql STABLE AS $$
    SELECT name FROM weir.switches WHERE NOT enabled
$$;
