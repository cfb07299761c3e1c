-- Deletes dead letters: those that a replay has applied, or that an operator gives up on.
CREATE OR REPLACE FUNCTION weir.discard_dead_letters(ids bigint[]) RETURNS void
LANGUAGE sql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
    SELECT weir.commit_durably();
    DELETE FROM weir.dead_entries WHERE id = ANY (ids)
$$;
