-- Makes the caller's transaction wait for the disk when it commits, even where synchronous_commit is off.
-- Every write that weir answers for calls this, or a function that does, such as weir.enqueue or weir.lock_room.
CREATE OR REPLACE FUNCTION weir.commit_durably() RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    IF current_setting('synchronous_commit') = 'off' THEN
        PERFORM set_config('synchronous_commit', 'on', true);
    END IF;
END $$;

-- Makes a transaction that only finds an earlier answer wait as one that writes does. That answer may be visible here and
-- not have reached a synchronous standby, if its own commit stopped waiting. Locking a row is the least that is logged.
CREATE OR REPLACE FUNCTION weir.replay_durably() RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    PERFORM FROM weir.installed WHERE only_row FOR KEY SHARE;
END $$;
