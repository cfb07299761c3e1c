-- A transaction that has a lock which traffic needs may keep others waiting for 3 s. A busy or frozen one is not idle,
-- so no timeout of Postgres's would end it. weir's processes do.

-- The time in tenths of a second, cut to fit half of an advisory lock's key. It comes round every 6 years.
CREATE OR REPLACE FUNCTION weir.clock_tenths() RETURNS integer LANGUAGE sql AS $$
    SELECT ((date_part('epoch', clock_timestamp()) * 10)::bigint % 2000000000)::integer
$$;

-- Shows other sessions that this transaction has such a lock, and since when, by taking a shared advisory lock whose
-- key is the time. The setting keeps a bulk change from taking more than one.
CREATE OR REPLACE FUNCTION weir.note_lock_held() RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    IF current_setting('weir.lock_held', true) IS DISTINCT FROM 'on' THEN
        PERFORM set_config('weir.lock_held', 'on', true), pg_advisory_xact_lock_shared(hashtext('weir lock held'), weir.clock_tenths());
    END IF;
END $$;

-- Whether Postgres lets the current role end the sessions of another.
CREATE OR REPLACE FUNCTION weir.may_end_sessions_of(_role name) RETURNS boolean LANGUAGE plpgsql STABLE AS $$
BEGIN
    IF (SELECT rolsuper FROM pg_roles WHERE rolname = _role) THEN
        RETURN (SELECT rolsuper FROM pg_roles WHERE rolname = current_user);
    END IF;
    RETURN pg_has_role(_role, 'USAGE') OR pg_has_role('pg_signal_backend', 'USAGE');
END $$;

-- The sessions that have had such a lock for over 3.2 s, which is past a turn's own deadline, and are keeping another waiting.
CREATE OR REPLACE FUNCTION weir.overdue_holders() RETURNS TABLE (pid integer, role name, application text)
LANGUAGE plpgsql AS $$
DECLARE
    _overdue integer[] := ARRAY(
        SELECT l.pid FROM pg_locks l
        WHERE l.locktype = 'advisory' AND l.classid = hashtext('weir lock held')::oid AND l.objsubid = 2
            AND l.database = (SELECT oid FROM pg_database WHERE datname = current_database())
            AND abs(weir.clock_tenths() - l.objid::bigint) > 32);
BEGIN
    IF cardinality(_overdue) > 0 THEN
        RETURN QUERY
        SELECT a.pid, a.usename, a.application_name FROM pg_stat_activity a
        WHERE a.pid = ANY (_overdue) AND a.pid IN (SELECT unnest(pg_blocking_pids(l.pid)) FROM pg_locks l WHERE NOT l.granted);
    END IF;
END $$;

-- Ends those that this role may, and describes them.
CREATE OR REPLACE FUNCTION weir.end_overdue_holders() RETURNS text[] LANGUAGE plpgsql AS $$
BEGIN
    RETURN ARRAY(
        SELECT format('process %s of role %s (%s)', pid, role, application) FROM weir.overdue_holders()
        WHERE CASE WHEN weir.may_end_sessions_of(role) THEN pg_terminate_backend(pid) END);
END $$;
