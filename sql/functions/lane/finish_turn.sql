-- Stores the heads that a turn has given its lanes, counts the resets that it made, and notes its ledger seq if it has recorded usage.
CREATE OR REPLACE FUNCTION weir.finish_turn(_lanes text[], _heads text[], _resets boolean[], _recorded boolean)
RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    FOR n IN 1 .. cardinality(_lanes) LOOP
        UPDATE weir.lanes
        SET head = _heads[n], last_seq = CASE WHEN _recorded THEN currval('weir.ledger_seq') ELSE last_seq END,
            resets = resets + _resets[n]::integer,
            reset_at = CASE WHEN _resets[n] THEN weir.now() ELSE reset_at END
        WHERE lane = _lanes[n] AND head <> _heads[n];
    END LOOP;
END $$;
