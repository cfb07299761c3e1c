-- Each line's ledger rows in order, many to a row, which costs far less to keep up than an index on the ledger.
-- A row is found by its line and the hashtext of its id. This only reads the ledger, so decisions go on meanwhile.
CREATE TABLE weir.history (
    first_seq bigint NOT NULL,
    line integer NOT NULL,
    -- No row that it lists is of a later day.
    last_day date NOT NULL,
    seqs bigint[] NOT NULL,
    hashes integer[] NOT NULL
);

-- No plan depends on what the arrays hold, and sampling them takes seconds.
ALTER TABLE weir.history ALTER seqs SET STATISTICS 0, ALTER hashes SET STATISTICS 0;

SET LOCAL work_mem = '128MB';
INSERT INTO weir.history (first_seq, line, last_day, seqs, hashes)
SELECT min(seq), line, max(day), array_agg(seq ORDER BY seq), array_agg(hash ORDER BY seq)
FROM (
    SELECT line, seq, day, hashtext(id) AS hash, (row_number() OVER (PARTITION BY line ORDER BY seq) - 1) / 100 AS part
    FROM weir.ledger) numbered
GROUP BY line, part;

ALTER TABLE weir.history ADD PRIMARY KEY (line, first_seq);
