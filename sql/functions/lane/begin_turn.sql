-- Locks lanes for a turn, in order, waiting so long for each.
-- The timeouts, and weir.end_overdue_holders, free them from a process that stops in mid-turn.
CREATE OR REPLACE FUNCTION weir.lock_for_turn(_lanes text[], _wait text) RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    -- An assignment starts no executor, as PERFORM would.
    _settings text := concat(
        set_config('lock_timeout', _wait, true), set_config('idle_in_transaction_session_timeout', '2s', true), weir.commit_durably());
BEGIN
    PERFORM FROM weir.lanes WHERE lane = ANY (_lanes) ORDER BY lane FOR NO KEY UPDATE;
    _settings := concat(set_config('lock_timeout', '1s', true), weir.note_lock_held());
END $$;

-- Locks one lane, and returns its head, or null if there is no such lane.
CREATE OR REPLACE FUNCTION weir.begin_turn(_lane text) RETURNS text LANGUAGE plpgsql AS $$
BEGIN
    PERFORM weir.lock_for_turn(ARRAY[_lane], '1s');
    RETURN (SELECT head FROM weir.lanes WHERE lane = _lane);
END $$;
