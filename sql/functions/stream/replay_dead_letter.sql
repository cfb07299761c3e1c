-- Has a running process try a dead stream entry again. It leaves weir.dead_letters if it succeeds.
-- Raises WR404 if there is no such entry.
CREATE OR REPLACE FUNCTION weir.replay_dead_letter(id bigint) RETURNS void
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    PERFORM weir.commit_durably();
    UPDATE weir.dead_entries d SET replay_asked_at = CASE WHEN d.code <> 'trimmed_unread' THEN now() END
    WHERE d.id = replay_dead_letter.id;
    IF NOT FOUND THEN
        PERFORM weir.refuse(404, 'unknown_dead_letter', 'there is no dead letter %s; see weir.dead_letters', id::text);
    END IF;
END $$;
