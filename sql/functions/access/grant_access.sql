-- Lets a role use weir through SQL, now and after upgrades. Levels add up, and the caller must own the schema.
--   read    the views, and the functions that only read
--   usage   the functions that send events and notifications
--   manage  both, and the functions that change settings and credit
CREATE OR REPLACE FUNCTION weir.grant_access(role text, level text)
RETURNS void LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    PERFORM weir.commit_durably();
    PERFORM weir.check_grantee(role);
    IF level IS NULL OR level NOT IN ('read', 'usage', 'manage') THEN
        PERFORM weir.refuse(422, 'invalid_value', 'level must be read, usage or manage');
    END IF;
    EXECUTE format('GRANT EXECUTE ON FUNCTION weir.%I() TO %I', 'level_' || level, role);
    PERFORM weir.apply_access();
END $$;
