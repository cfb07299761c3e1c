-- Locks a lane for a turn and returns its head, or null if there is no such lane.
-- The timeouts, and weir.end_overdue_holders, free the lane from a process that stops in mid-turn.
CREATE OR REPLACE FUNCTION weir.begin_turn(_lane text) RETURNS text LANGUAGE plpgsql AS $$
DECLARE
    _head text;
    -- An assignment starts no executor, as PERFORM would.
    _settings text := concat(
        set_config('lock_timeout', '1s', true), set_config('idle_in_transaction_session_timeout', '2s', true),
        weir.commit_durably());
BEGIN
    SELECT head INTO _head FROM weir.lanes WHERE lane = _lane FOR NO KEY UPDATE;
    _settings := weir.note_lock_held();
    RETURN _head;
END $$;
