-- Stores the heads that a turn has given its lanes, counts the resets that it made, and notes the ledger seq that it took, if any.
CREATE OR REPLACE FUNCTION weir.finish_turn(_lanes text[], _heads text[], _resets boolean[], _seq bigint)
RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    FOR n IN 1 .. cardinality(_lanes) LOOP
        UPDATE weir.lanes
        SET head = _heads[n], last_seq = coalesce(_seq, last_seq), resets = resets + _resets[n]::integer,
            reset_at = CASE WHEN _resets[n] THEN weir.now() ELSE reset_at END
        WHERE lane = _lanes[n] AND head <> _heads[n];
    END LOOP;
END $$;
