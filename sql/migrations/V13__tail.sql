-- Format 2: the ledger has one index, and what is not folded yet is kept beside it. Decisions wait while this runs.

LOCK TABLE weir.ledger, weir.unfolded, weir.monthly_totals, weir.folded;

-- Without these, a process of format 1 can't decide or relay, and can't turn the stream entries that it fails on into dead letters.
DROP FUNCTION IF EXISTS weir.begin_metering_turn, weir.relay_pools, weir.bury_entries;

-- What some answers added to a pool's usage. taken came from the pool itself, and lasting is the part of that which was
-- credit that never expires. A family's has no day or app.
CREATE TYPE weir.tally AS (
    pool integer, month date, day date, app text COLLATE "C", taken bigint, lasting bigint, shared bigint, qos bigint, overage bigint);

-- What a turn sends for one row of weir.unfolded. The answers are those from first to last in its ledger rows.
CREATE TYPE weir.tail_part AS (bucket integer, pools integer[], tallies weir.tally[], first integer, last integer);

-- What a turn sends for the alerts that one decision crossed.
CREATE TYPE weir.crossing AS (pool integer, month date, percents integer[], remaining bigint, total bigint);

-- What decisions need of a row of weir.pools.
CREATE TYPE weir.terms AS (pool integer, version bigint, since date, qos_rate bigint, closed boolean, alert_percents integer[], rules jsonb);

-- No turn that has yet to be folded has a seq up to `through`. The rest says when folding is next due.
UPDATE weir.folded SET through = greatest(through, (SELECT max(seq) FROM weir.unfolded),
    (SELECT (max(folded_seq) - 1) / 8192 * 8192 + 1 FROM weir.monthly_totals));
ALTER TABLE weir.folded ADD ended_at timestamptz NOT NULL DEFAULT now(), ADD took interval NOT NULL DEFAULT '0';

CREATE TEMPORARY TABLE touched ON COMMIT DROP AS SELECT DISTINCT unnest(pools) AS pool FROM weir.unfolded;
DROP TABLE weir.unfolded;

-- The ledger's tail: what each turn has added and folding has yet to take up, in one row for each bucket of pools.
CREATE TABLE weir.unfolded (
    seq bigint NOT NULL,
    bucket integer NOT NULL,
    -- The pools of the tallies, which is quicker to search.
    pools integer[] NOT NULL,
    tallies weir.tally[] NOT NULL,
    -- One of each for every ledger row, on its way to weir.history.
    lines integer[] NOT NULL,
    seqs bigint[] NOT NULL,
    hashes integer[] NOT NULL,
    days date[] NOT NULL,
    PRIMARY KEY (bucket, seq)
) WITH (autovacuum_vacuum_scale_factor = 0, autovacuum_vacuum_threshold = 10000, vacuum_truncate = false, toast_tuple_target = 8160);
-- Rows live for seconds, so they are not worth compressing.
ALTER TABLE weir.unfolded ALTER pools SET STORAGE EXTERNAL, ALTER tallies SET STORAGE EXTERNAL, ALTER lines SET STORAGE EXTERNAL,
    ALTER seqs SET STORAGE EXTERNAL, ALTER hashes SET STORAGE EXTERNAL, ALTER days SET STORAGE EXTERNAL;
-- Nor are they worth sampling.
ALTER TABLE weir.unfolded ALTER pools SET STATISTICS 0, ALTER tallies SET STATISTICS 0, ALTER lines SET STATISTICS 0,
    ALTER seqs SET STATISTICS 0, ALTER hashes SET STATISTICS 0, ALTER days SET STATISTICS 0;

-- The old tail, and the rows that have come since V12, become one turn of the new tail. OFFSET 0 keeps each look-up on its index.
SET LOCAL jit = off;
WITH tallied AS (
    SELECT t.pool % 32 AS bucket, array_agg(t.pool) AS pools,
        array_agg((t.pool, u.month, u.day, u.app, u.taken, u.lasting, u.shared, u.qos, u.overage)::weir.tally) AS tallies
    FROM touched t,
        LATERAL (SELECT coalesce(max(folded_seq), 0) AS seq FROM weir.monthly_totals WHERE pool = t.pool OFFSET 0) folded,
        LATERAL (
            SELECT date_trunc('month', day::timestamp)::date, day, coalesce(app, 'default'), sum(individual),
                coalesce(sum(individual_lasting), 0), sum(shared), coalesce(sum(qos), 0), coalesce(sum(overage), 0)
            FROM weir.ledger WHERE line = t.pool AND seq > folded.seq GROUP BY 2, 3
            UNION ALL
            SELECT date_trunc('month', day::timestamp)::date, NULL, NULL, sum(shared), coalesce(sum(shared_lasting), 0), 0, 0, 0
            FROM weir.ledger WHERE family = t.pool AND shared <> 0 AND seq > folded.seq GROUP BY 1
        ) u (month, day, app, taken, lasting, shared, qos, overage)
    GROUP BY 1),
unlisted AS (
    SELECT p.id % 32 AS bucket, array_agg(p.id) AS lines, array_agg(l.seq) AS seqs, array_agg(hashtext(l.id)) AS hashes, array_agg(l.day) AS days
    FROM weir.pools p, LATERAL (
        SELECT seq, id, day FROM weir.ledger
        WHERE line = p.id
            AND seq > coalesce((SELECT seqs[cardinality(seqs)] FROM weir.history WHERE line = p.id ORDER BY first_seq DESC LIMIT 1), 0)
        OFFSET 0) l
    WHERE p.kind = 'line' GROUP BY 1)
INSERT INTO weir.unfolded (seq, bucket, pools, tallies, lines, seqs, hashes, days)
SELECT (SELECT through + 1 FROM weir.folded), bucket, coalesce(pools, '{}'), coalesce(tallies, '{}'), coalesce(lines, '{}'),
    coalesce(seqs, '{}'), coalesce(hashes, '{}'), coalesce(days, '{}')
FROM tallied FULL JOIN unlisted USING (bucket);

ALTER TABLE weir.monthly_totals DROP folded_seq;

-- The lane's lock is what keeps an id unique, so a hash is enough to find one. The same index finds all of a line's rows.
DROP INDEX weir.ledger_by_id, weir.ledger_by_line, weir.ledger_by_family;
SET LOCAL maintenance_work_mem = '256MB';
CREATE INDEX ledger_by_id ON weir.ledger (line, hashtext(id));

UPDATE weir.installed SET format = 2;
