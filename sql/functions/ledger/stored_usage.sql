-- The ledger rows of the given lines and ids. A hash collision may add others, so the caller compares them.
CREATE OR REPLACE FUNCTION weir.ledger_rows(_lines integer[], _ids text[]) RETURNS SETOF weir.ledger LANGUAGE sql STABLE AS $$
    SELECT * FROM weir.ledger
    WHERE hashtextextended(id, line) = ANY (ARRAY(SELECT hashtextextended(unnest(_ids) COLLATE "C", unnest(_lines))))
$$;

-- The same, by the index even if it was planned when the ledger was empty.
CREATE OR REPLACE FUNCTION weir.stored_usage(_lines integer[], _ids text[]) RETURNS SETOF weir.ledger
LANGUAGE plpgsql STABLE SET enable_seqscan = off SET enable_bitmapscan = off SET jit = off
SET plan_cache_mode = force_generic_plan AS $$
BEGIN
    RETURN QUERY SELECT * FROM weir.ledger_rows(_lines, _ids);
END $$;
