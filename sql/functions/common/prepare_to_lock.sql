-- Raises WR422 unless the transaction is read committed. An older snapshot could miss what a lock's last holder wrote.
CREATE OR REPLACE FUNCTION weir.require_read_committed() RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    IF current_setting('transaction_isolation') <> 'read committed' THEN
        PERFORM weir.refuse(422, 'wrong_isolation', 'this function needs a READ COMMITTED transaction');
    END IF;
END $$;

-- Comes before a lock that traffic waits for. Postgres ends the session if its transaction then sits idle for 3 s.
CREATE OR REPLACE FUNCTION weir.prepare_to_lock() RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    PERFORM weir.require_read_committed(), set_config('idle_in_transaction_session_timeout', '3s', true);
END $$;
