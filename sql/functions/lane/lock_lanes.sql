-- Locks lanes, in order, until the caller's transaction ends. No turn can run on them meanwhile, so the
-- transaction is ended if it idles or keeps a turn waiting for 3 s, and fails if it waits 250 ms for another lock.
CREATE OR REPLACE FUNCTION weir.lock_lanes(_lanes text[]) RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    PERFORM weir.prepare_to_lock(), set_config('lock_timeout', '4s', true);
    PERFORM FROM weir.lanes WHERE lane = ANY (_lanes) ORDER BY lane FOR NO KEY UPDATE;
    PERFORM weir.note_lock_held(), weir.limit_unless_endable(), set_config('lock_timeout', '250ms', true);
END $$;
