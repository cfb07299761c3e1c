-- Metering's part of weir.reconcile(): daily, monthly and credit totals, that each line's history is long enough
-- to list its rows, and that no id is in the ledger twice. The tail counts as stored.
-- Days before the retention cut are checked a month at a time, against what was pruned.
CREATE OR REPLACE FUNCTION weir.reconcile_metering()
RETURNS TABLE (total text, kind text, name text, period date, item text, field text, stored numeric, expected numeric)
LANGUAGE sql STABLE
SET max_parallel_workers_per_gather = 0 SET work_mem = '128MB' SET jit = off SET enable_nestloop = off AS $$
    WITH cut AS (SELECT coalesce(pruned_before, '-infinity') AS day FROM weir.settings),
    tail AS MATERIALIZED (SELECT u.* FROM weir.buckets() b, LATERAL (SELECT * FROM weir.tail_of(b.bucket) OFFSET 0) u),
    tallies AS MATERIALIZED (
        SELECT t.pool, t.month, t.day, t.app, sum(t.taken) AS taken, sum(t.lasting) AS lasting, sum(t.shared) AS shared,
            sum(t.qos) AS qos, sum(t.overage) AS overage
        FROM tail, unnest(tallies) t GROUP BY 1, 2, 3, 4),
    line_days AS MATERIALIZED (
        SELECT line, family, weir.charged_month(month, day) AS month, day, coalesce(app, 'default') AS app, count(*) AS answers,
            sum(individual) AS individual, sum(individual_lasting) AS lasting, sum(shared) AS shared,
            sum(shared_lasting) AS shared_lasting, sum(qos) AS qos, sum(overage) AS overage
        FROM weir.ledger GROUP BY line, family, ledger.month, day, ledger.app),
    -- Each check lists what is stored (sign 1) and what it should equal (sign -1), field by field.
    sides (total, pool, period, item, sign, fields, amounts) AS (
        SELECT 'daily', line, CASE WHEN kept THEN day ELSE weir.month_of(day) END, CASE WHEN kept THEN app ELSE '' END, sign,
            '{individual,shared,qos,overage}'::text[], amounts
        FROM (
            SELECT line, day, app, 1 AS sign, ARRAY[individual, shared, qos, overage]::numeric[] AS amounts FROM weir.daily_totals
            UNION ALL
            SELECT pool, day, app, 1, ARRAY[taken, shared, qos, overage] FROM tallies WHERE day IS NOT NULL
            UNION ALL
            SELECT line, day, app, -1, ARRAY[individual, shared, qos, overage] FROM line_days
            UNION ALL
            SELECT t.pool, t.month, '', -1, ARRAY[t.taken, t.shared, t.qos, t.overage]
            FROM weir.pruned_totals t JOIN weir.pools p ON p.id = t.pool AND p.kind = 'line') days,
            LATERAL (SELECT day >= (SELECT day FROM cut) AS kept) retention
        UNION ALL
        SELECT 'monthly', pool, month, '', sign, '{taken,lasting,shared,qos,overage}', amounts
        FROM (
            SELECT pool, month, 1 AS sign, ARRAY[taken, lasting, shared, qos, overage]::numeric[] AS amounts FROM weir.monthly_totals
            UNION ALL
            SELECT pool, month, 1, ARRAY[taken, lasting, shared, qos, overage] FROM tallies
            UNION ALL
            SELECT pool, month, -1, ARRAY[taken, lasting, shared, qos, overage] FROM weir.pruned_totals
            UNION ALL
            SELECT line, month, -1, ARRAY[sum(individual), sum(lasting), sum(shared), sum(qos), sum(overage)]
            FROM line_days GROUP BY 1, 2
            UNION ALL
            SELECT family, month, -1, ARRAY[sum(shared), sum(shared_lasting)] FROM line_days WHERE family IS NOT NULL GROUP BY 1, 2) months
        UNION ALL
        SELECT 'credit', pool, month, '', 1, '{monthly,lasting}', ARRAY[monthly, lasting] FROM weir.credit_totals
        UNION ALL
        SELECT 'credit', pool, month, '', -1, ARRAY[CASE WHEN lasting THEN 'lasting' ELSE 'monthly' END], ARRAY[sum(amount)]
        FROM weir.credit_entries GROUP BY pool, month, lasting),
    mismatches AS (
        SELECT total, pool, period, item, field, coalesce(sum(amount) FILTER (WHERE sign = 1), 0) AS stored,
            coalesce(sum(amount) FILTER (WHERE sign = -1), 0) AS expected
        FROM (SELECT total, pool, period, item, sign, unnest(fields) AS field, unnest(amounts) AS amount FROM sides) cells
        WHERE amount <> 0 GROUP BY 1, 2, 3, 4, 5 HAVING sum(sign * amount) <> 0
        UNION ALL
        SELECT 'history', line, NULL, '', 'rows', sum(listed), sum(answers)
        FROM (
            SELECT line, cardinality(seqs) AS listed, 0 AS answers FROM weir.history
            UNION ALL
            SELECT unnest(lines), 1, 0 FROM tail
            UNION ALL
            SELECT line, 0, answers FROM line_days) counts
        GROUP BY line HAVING sum(listed) < sum(answers)
        UNION ALL
        SELECT 'ledger', line, min(day), id, 'rows', count(*), 1
        FROM weir.stored_twice() GROUP BY line, id, settled IS NULL HAVING count(*) > 1)
    SELECT m.total, p.kind::text, p.name, m.period, nullif(m.item, ''), m.field, m.stored, m.expected
    FROM mismatches m LEFT JOIN weir.pools p ON p.id = m.pool
    ORDER BY 1, 2, 3, 4, 5, 6
$$;

-- Ledger rows that may repeat another. Sorting 8-byte hashes is much quicker than sorting the ids. A settlement has its
-- usage's id, so it is hashed with another seed.
CREATE OR REPLACE FUNCTION weir.stored_twice() RETURNS SETOF weir.ledger LANGUAGE plpgsql STABLE SET enable_hashagg = off AS $$
DECLARE
    repeated constant bigint[] := ARRAY(
        SELECT hashtextextended(id, CASE WHEN settled IS NULL THEN line ELSE -line END) FROM weir.ledger GROUP BY 1 HAVING count(*) > 1);
BEGIN
    IF cardinality(repeated) > 0 THEN
        RETURN QUERY SELECT * FROM weir.ledger
        WHERE hashtextextended(id, CASE WHEN settled IS NULL THEN line ELSE -line END) IN (SELECT unnest(repeated));
    END IF;
END $$;
