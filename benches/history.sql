-- Lists every ledger row in weir.history, and makes the totals match, for suites that write the ledger without turns.
-- Folding must have taken up the tail first.
SET work_mem = '256MB';
TRUNCATE weir.history, weir.daily_totals, weir.monthly_totals;
INSERT INTO weir.history (first_seq, line, last_day, seqs, hashes)
SELECT min(seq), line, max(day), array_agg(seq ORDER BY seq), array_agg(hash ORDER BY seq)
FROM (SELECT line, seq, day, hashtext(id) AS hash, row_number() OVER (PARTITION BY line ORDER BY seq) / 100 AS part FROM weir.ledger) numbered
GROUP BY line, part;

WITH days AS (
    SELECT line, family, weir.charged_month(month, day) AS month, day, coalesce(app, 'default') AS app, coalesce(sum(individual), 0) AS individual, coalesce(sum(shared), 0) AS shared
    FROM weir.ledger GROUP BY 1, 2, 3, 4, 5),
by_day AS (
    INSERT INTO weir.daily_totals
    SELECT line, day, sum(individual), sum(shared), 0, 0, app FROM days WHERE individual + shared > 0 GROUP BY line, day, app ORDER BY line, day)
INSERT INTO weir.monthly_totals
SELECT line, month, sum(individual), 0, sum(shared), 0, 0 FROM days GROUP BY 1, 2
UNION ALL
SELECT family, month, sum(shared), 0, 0, 0, 0 FROM days WHERE shared > 0 GROUP BY 1, 2;
RESET work_mem;
