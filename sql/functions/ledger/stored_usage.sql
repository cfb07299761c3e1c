-- The ledger rows of the given lines and ids. OFFSET 0 keeps it to one index look-up for each, even if it was planned
-- when the ledger was empty. The caller uses weir.keep_to_indexes, for the same reason.
CREATE OR REPLACE FUNCTION weir.ledger_rows(_lines integer[], _ids text[]) RETURNS SETOF weir.ledger LANGUAGE sql STABLE AS $$
    SELECT l.* FROM (SELECT unnest(_lines) AS line, unnest(_ids) COLLATE "C" AS id) wanted, LATERAL (
        SELECT * FROM weir.ledger WHERE line = wanted.line AND hashtext(id) = hashtext(wanted.id) AND id = wanted.id OFFSET 0) l
$$;

-- The same for a caller that has set nothing.
CREATE OR REPLACE FUNCTION weir.stored_usage(_lines integer[], _ids text[]) RETURNS SETOF weir.ledger
LANGUAGE plpgsql STABLE SET enable_seqscan = off SET enable_bitmapscan = off SET jit = off
SET plan_cache_mode = force_generic_plan AS $$
BEGIN
    RETURN QUERY SELECT * FROM weir.ledger_rows(_lines, _ids);
END $$;
