-- The ledger: one row per answer. A settlement is a second row with its usage's id, and its amounts are signed
-- differences, so every column adds up. seq orders a line's rows.
CREATE OR REPLACE VIEW weir.usage AS
SELECT l.id, p.name AS line, f.name AS family, coalesce(l.app, 'default') AS app, weir.charged_month(l.month, l.day) AS month,
    coalesce(l.occurred_at, l.recorded_at) AS occurred_at, l.recorded_at, l.amount, coalesce(l.individual, 0) AS individual,
    coalesce(l.shared, 0) AS shared, coalesce(l.qos, 0) AS qos, coalesce(l.overage, 0) AS overage,
    CASE
        WHEN l.reason IS NULL THEN 'granted'
        WHEN l.individual > 0 OR l.shared > 0 OR l.qos > 0 THEN 'partial'
        ELSE 'denied'
    END AS outcome,
    l.reason::text,
    CASE WHEN l.settled IS NULL THEN 'usage' ELSE 'settlement' END AS kind,
    l.settled, l.day, CASE WHEN l.settled IS NULL THEN coalesce(l.mode, 'partial')::text END AS mode, l.hold_seconds,
    coalesce(l.individual_lasting, 0) AS individual_lasting, coalesce(l.shared_lasting, 0) AS shared_lasting, l.remaining, l.seq
FROM weir.ledger l
JOIN weir.pools p ON p.id = l.line AND p.kind = 'line'
LEFT JOIN weir.pools f ON f.id = l.family;

-- One ledger row as the view shows it. OFFSET 0 keeps it to one look-up in the ledger's index.
CREATE OR REPLACE FUNCTION weir.shown_row(_line integer, _id text, _seq bigint) RETURNS SETOF weir.usage LANGUAGE sql STABLE AS $$
    SELECT * FROM weir.usage
    WHERE line = (SELECT name FROM weir.pools WHERE id = _line) AND hashtext(id) = hashtext(_id) AND seq = _seq OFFSET 0
$$;
