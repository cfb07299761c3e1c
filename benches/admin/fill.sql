-- Adds lines :from to :to, with 10 ledger rows, a waiter and an outbox row for each, and a delivery and a dead letter for
-- each ten. Rows are written straight to the tables, as weir leaves them once its totals are folded.
SET synchronous_commit = off;
SET maintenance_work_mem = '512MB';
SET work_mem = '256MB';

-- Line n has the id 2,000,000 + n. A tenth of the lines are in family 0, and the rest in families of up to four.
INSERT INTO weir.pools (id, kind, name, family, since, alert_percents, created_at) OVERRIDING SYSTEM VALUE
SELECT 1000000 + n, 'family'::weir.pool_kind, 'family-' || n, NULL, (SELECT weir.this_month()) - 62, '{}'::integer[], now()
FROM generate_series(:from / 4, :to / 4 - 1) n
UNION ALL
SELECT 2000000 + n, 'line', 'line-' || n, 1000000 + CASE WHEN n % 10 = 0 THEN 0 ELSE n / 4 END, (SELECT weir.this_month()) - 62, '{}', now()
FROM generate_series(:from, :to - 1) n;
INSERT INTO weir.allowances SELECT id, '-infinity', 1e10 FROM weir.pools WHERE id % 1000000 >= CASE kind WHEN 'line' THEN :from ELSE :from / 4 END;

-- Building the ledger's indexes afterwards is several times quicker than keeping them up.
CREATE TEMP TABLE ledger_indexes AS SELECT indexname, indexdef FROM pg_indexes WHERE (schemaname, tablename) = ('weir', 'ledger');
SELECT 'DROP INDEX weir.' || indexname FROM ledger_indexes \gexec
SELECT weir.today() AS today \gset
INSERT INTO weir.ledger (seq, occurred_at, recorded_at, amount, individual, shared, remaining, line, day, reason, id, app)
SELECT :from * 10 + round * (:to - :from) + n - :from + 1, now(), now(), 1000, CASE WHEN (n + round) % 20 = 0 THEN 0 ELSE 1000 END, 0, 5000000,
    2000000 + CASE round WHEN 1 THEN 0 ELSE n END, :'today'::date - CASE round WHEN 1 THEN n % 31 ELSE round / 9 END,
    CASE WHEN (n + round) % 20 = 0 THEN 'no_balance'::weir.reason END, n || '-' || round,
    CASE round WHEN 1 THEN 'app-' || n % 7 ELSE 'video' END
FROM generate_series(0, 9) round, LATERAL (SELECT generate_series(:from, :to - 1) + 0 * round AS n) lines;
SELECT indexdef FROM ledger_indexes \gexec

\ir ../history.sql
INSERT INTO weir.outbox (lane, kind, entity, status, done_at)
SELECT 'metering:' || n % 4, 'line', 2000000 + n, 'done', now() FROM generate_series(:from, :to - 1) n;

SELECT format($$SELECT count(*) FROM weir.join_room('launch', ARRAY(SELECT 'visitor-' || generate_series(%s, %s)))$$, n, n + 9999)
FROM generate_series(:from, :to - 1, 10000) n \gexec
SELECT count(*) FROM weir.join_room('launch', ARRAY(SELECT 'admitted-' || generate_series(1, 100)));

WITH items AS (
    INSERT INTO weir.inbox_items (seq, created_at, id, scope, recipient, kind, title)
    SELECT 1, now(), 'note-' || n, '', 'line-' || n, 'past', 'Your invoice is ready' FROM generate_series(:from, :to - 1, 10) n RETURNING place)
INSERT INTO weir.endpoint_deliveries (place, created_at, endpoint, status, attempts, history)
SELECT place, now(), (SELECT weir.endpoint_id('billing')), CASE WHEN place % 5 = 0 THEN 'dead' ELSE 'succeeded' END::weir.delivery_status, 1,
    (SELECT weir.with_attempt('[]', now(), 200, NULL, 12))
FROM items;
INSERT INTO weir.dead_entries (stream, entry, payload, code, reason)
SELECT 'usage', n || '-0', '{}', 'invalid_value', 'id is missing' FROM generate_series(:from, :to - 1, 10) n;
INSERT INTO weir.admin_actions (at, key, address, action, summary, succeeded)
SELECT now(), 'root', '127.0.0.1', 'audit', 'Start an audit', true FROM generate_series(:from, :to - 1, 10) n;

VACUUM ANALYZE;
CHECKPOINT;
