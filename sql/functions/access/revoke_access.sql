-- Takes every right in the schema away from a role. The caller must own the schema.
CREATE OR REPLACE FUNCTION weir.revoke_access(role text)
RETURNS void LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    PERFORM weir.commit_durably();
    PERFORM weir.check_grantee(role);
    EXECUTE format(
        'REVOKE ALL ON ALL TABLES IN SCHEMA weir FROM %1$I; REVOKE ALL ON ALL ROUTINES IN SCHEMA weir FROM %1$I;
         REVOKE ALL ON SCHEMA weir FROM %1$I', role);
END $$;
