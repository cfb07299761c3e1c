-- Turns a rule on or off for every line. Turns read the switches from Postgres, so this needs no outbox row.
CREATE OR REPLACE FUNCTION weir.set_switch(name text, enabled boolean) RETURNS void
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    PERFORM weir.commit_durably();
    IF enabled IS NULL THEN
        PERFORM weir.refuse(422, 'invalid_value', 'enabled must be true or false');
    END IF;
    UPDATE weir.switches s SET enabled = set_switch.enabled WHERE s.name = set_switch.name;
    IF NOT FOUND THEN
        PERFORM weir.refuse(404, 'unknown_switch', 'there is no such switch; the switches are %s',
            (SELECT string_agg(s.name, ', ' ORDER BY s.name) FROM weir.switches s));
    END IF;
END $$;
