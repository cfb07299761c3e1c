-- A line's newest ledger rows before a seq, newest first.
-- The settings make it walk the tail and weir.history backwards and stop at the limit, however many rows the line has.
CREATE OR REPLACE FUNCTION weir.line_history(_line integer, _before bigint, _limit bigint) RETURNS SETOF weir.ledger
LANGUAGE plpgsql STABLE SET enable_seqscan = off SET enable_bitmapscan = off SET enable_sort = off SET jit = off
SET plan_cache_mode = force_generic_plan AS $$
DECLARE
    found_rows bigint;
BEGIN
    RETURN QUERY
    SELECT l.* FROM (
        SELECT a.seq, a.hash FROM weir.tail_of(weir.bucket_of(_line)) u, unnest(u.lines, u.seqs, u.hashes) a (line, seq, hash)
        WHERE _line = ANY (u.lines) AND a.line = _line AND a.seq < _before
        ORDER BY u.seq DESC, a.seq DESC LIMIT _limit) listed,
        weir.listed_row(_line, listed.seq, listed.hash) l;
    GET DIAGNOSTICS found_rows = ROW_COUNT;

    -- Retention may have removed rows that are still listed, so here the limit comes last.
    RETURN QUERY
    SELECT l.* FROM (
        SELECT h.first_seq, a.seq, a.hash FROM weir.history h, unnest(h.seqs, h.hashes) a (seq, hash)
        WHERE h.line = _line AND h.first_seq < _before AND a.seq < _before
        ORDER BY h.first_seq DESC, a.seq DESC) listed,
        weir.listed_row(_line, listed.seq, listed.hash) l
    ORDER BY listed.first_seq DESC, listed.seq DESC LIMIT _limit - found_rows;
END $$;

-- The ledger row that a line's history lists. OFFSET 0 keeps it to one index look-up.
CREATE OR REPLACE FUNCTION weir.listed_row(_line integer, _seq bigint, _hash integer) RETURNS SETOF weir.ledger LANGUAGE sql STABLE AS $$
    SELECT * FROM weir.ledger WHERE line = _line AND hashtext(id) = _hash AND seq = _seq OFFSET 0
$$;
