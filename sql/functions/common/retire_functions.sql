-- How `weir migrate` gets rid of functions that are gone, or whose signatures have changed. All run in its one transaction.

-- Marks the functions that have these names, or those of the last installation, with a setting that means nothing.
-- CREATE OR REPLACE takes it off again.
CREATE OR REPLACE FUNCTION weir.mark_functions_old(_names text[]) RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    routine regprocedure;
BEGIN
    FOR routine IN
        SELECT p.oid FROM pg_proc p, weir.installed i WHERE pronamespace = 'weir'::regnamespace AND proname = ANY (_names || i.routines)
    LOOP
        EXECUTE format('ALTER ROUTINE %s SET application_name = %L', routine, 'old');
    END LOOP;
    UPDATE weir.installed SET routines = _names;
END $$;

CREATE OR REPLACE FUNCTION weir.old_functions() RETURNS TABLE (routine regprocedure, name text) LANGUAGE sql STABLE AS $$
    SELECT oid, proname FROM pg_proc WHERE pronamespace = 'weir'::regnamespace AND 'application_name=old' = ANY (proconfig)
$$;

-- Frees names for functions that can't be replaced in place.
CREATE OR REPLACE FUNCTION weir.set_functions_aside(_names text[]) RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    old record;
BEGIN
    FOR old IN SELECT routine FROM weir.old_functions() WHERE name = ANY (_names) LOOP
        EXECUTE format('ALTER ROUTINE %s RENAME TO %I', old.routine, 'old_' || old.routine::oid);
    END LOOP;
END $$;

-- Fails, and names it, if somebody's own view or function depends on one.
CREATE OR REPLACE FUNCTION weir.drop_old_functions() RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    old record;
BEGIN
    FOR old IN SELECT routine FROM weir.old_functions() LOOP
        EXECUTE format('DROP ROUTINE %s', old.routine);
    END LOOP;
END $$;
