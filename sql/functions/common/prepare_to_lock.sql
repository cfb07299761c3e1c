-- Raises WR422 unless the transaction is read committed. An older snapshot could miss what a lock's last holder wrote.
CREATE OR REPLACE FUNCTION weir.require_read_committed() RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    IF current_setting('transaction_isolation') <> 'read committed' THEN
        PERFORM weir.refuse(422, 'wrong_isolation', 'this function needs a READ COMMITTED transaction');
    END IF;
END $$;

-- Comes before a lock that traffic waits for, and weir.note_lock_held comes after it. Postgres ends the session if its
-- transaction then sits idle for 3 s.
CREATE OR REPLACE FUNCTION weir.prepare_to_lock() RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    PERFORM weir.require_read_committed(), set_config('idle_in_transaction_session_timeout', '3s', true);
END $$;

-- Follows a lock that stops answers. If weir may not end this session, Postgres is asked to limit its work instead.
CREATE OR REPLACE FUNCTION weir.limit_unless_endable() RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    IF session_user <> current_user AND NOT weir.may_end_sessions_of(session_user) THEN
        -- The first reaches only later statements. The second exists from Postgres 17 on.
        PERFORM set_config('statement_timeout', '3s', true);
        PERFORM set_config('transaction_timeout', '4s', true) WHERE current_setting('transaction_timeout', true) = '0';
    END IF;
END $$;
