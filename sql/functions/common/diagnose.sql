-- What `weir doctor` finds wrong in a schema that is in use, each with its fix. It changes nothing.
CREATE OR REPLACE FUNCTION weir.diagnose() RETURNS TABLE (grave boolean, "check" text, finding text, fix text) LANGUAGE sql AS $$
    SELECT true, 'Locks', format('process %s of role %s keeps traffic waiting, and weir may not end it', pid, role),
        format('as a superuser, SELECT pg_terminate_backend(%s);', pid)
    FROM weir.overdue_holders() WHERE NOT weir.may_end_sessions_of(role)
    UNION ALL
    SELECT false, 'Locks', format('weir may not end the sessions of role %s, so one long statement of its can stop decisions', min(r.rolname)),
        format('GRANT pg_signal_backend TO %I;', current_user)
    FROM pg_roles r
    WHERE current_setting('transaction_timeout', true) IS NULL AND r.rolcanlogin AND NOT r.rolsuper
        AND has_function_privilege(r.oid, 'weir.contribute'::regproc, 'EXECUTE') AND NOT weir.may_end_sessions_of(r.rolname)
    HAVING count(*) > 0
    UNION ALL
    SELECT true, 'Locks', format('the prepared transaction %L has locked weir''s rows since %s', p.gid, weir.rfc3339(p.prepared)),
        format('COMMIT PREPARED %1$L; or ROLLBACK PREPARED %1$L;', p.gid)
    FROM pg_prepared_xacts p
    WHERE p.database = current_database() AND p.prepared < now() - interval '3 s' AND EXISTS (
        SELECT FROM pg_locks own JOIN pg_locks l USING (virtualtransaction) JOIN pg_class c ON c.oid = l.relation
        WHERE own.transactionid = p.transaction AND own.granted AND c.relnamespace = 'weir'::regnamespace)
    UNION ALL
    SELECT false, 'Sequences', format('%s would issue numbers that are in use, as after logical replication', string_agg(sequence::text, ', ')),
        'weir migrate'
    FROM weir.lagging_sequences() HAVING count(*) > 0
    UNION ALL
    SELECT last_value = max_value, 'Sequences', format('weir.%s has issued %s of its %s numbers', sequencename, last_value, max_value),
        format('if its table''s greatest id is much lower, stop weir and ALTER SEQUENCE weir.%I RESTART;', sequencename)
    FROM pg_sequences WHERE schemaname = 'weir' AND last_value > max_value * 0.9
    UNION ALL
    SELECT true, 'Permissions', format('%s may not run %s', current_user, min(p.oid::regprocedure::text)),
        format('GRANT EXECUTE ON ALL ROUTINES IN SCHEMA weir TO %I;', current_user)
    FROM pg_proc p WHERE p.pronamespace = 'weir'::regnamespace AND NOT has_function_privilege(p.oid, 'EXECUTE') HAVING count(*) > 0
    UNION ALL
    SELECT true, 'Permissions', format('%s may not read and write %s', current_user, min(c.oid::regclass::text)),
        format('GRANT ALL ON ALL TABLES IN SCHEMA weir TO %I;', current_user)
    FROM pg_class c, unnest('{SELECT,INSERT,UPDATE,DELETE}'::text[]) privilege
    WHERE c.relnamespace = 'weir'::regnamespace AND c.relkind = 'r' AND NOT has_table_privilege(c.oid, privilege) HAVING count(*) > 0
    UNION ALL
    SELECT false, 'Outbox', 'Redis has rejected a row ten times', 'read weir.outbox_failures, and call weir.retry_outbox(id)'
    WHERE EXISTS (SELECT FROM weir.outbox_failures WHERE status = 'dead')
    UNION ALL
    SELECT false, 'Streams', 'some entries are dead letters', 'read weir.dead_letters, and replay or discard them'
    WHERE EXISTS (SELECT FROM weir.dead_entries)
$$;
