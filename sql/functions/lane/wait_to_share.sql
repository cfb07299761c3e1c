-- Waits until no other busy process has a turn that is shared between lanes, or fails as a lock that is not available.
-- It protects nothing. A process that waits here, and not at the lanes, can still add the requests that arrive meanwhile.
CREATE OR REPLACE FUNCTION weir.wait_to_share(_wait text) RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    PERFORM set_config('lock_timeout', _wait, true), set_config('idle_in_transaction_session_timeout', '2s', true),
        pg_advisory_xact_lock(hashtext('weir'), hashtext('shared turn'));
END $$;
