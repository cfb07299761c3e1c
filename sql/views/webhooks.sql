-- Webhooks, without their secrets. Deliveries are counted up to 10,000, so that reading this is always quick.
-- overdue_since is when the longest-waiting delivery became due, or null if the webhook is disabled.
-- failing is whether the breaker has deliveries to hold back. With none, no probe is made, so it can't close.
CREATE OR REPLACE VIEW weir.webhooks AS
SELECT e.name, e.url, e.kinds, e.created_at, e.disabled_at IS NOT NULL AS disabled, e.disabled_at,
    CASE WHEN e.open_until IS NULL THEN 'closed'
        WHEN e.probe IS NULL AND e.open_until > weir.now() THEN 'open' ELSE 'probing' END AS breaker,
    CASE WHEN e.probe IS NULL THEN e.open_until END AS open_until,
    (SELECT count(*) FROM (SELECT FROM weir.endpoint_deliveries d WHERE d.endpoint = e.id AND d.status = 'pending' ORDER BY d.place LIMIT 10000) d) AS pending,
    (SELECT count(*) FROM (SELECT FROM weir.endpoint_deliveries d WHERE d.endpoint = e.id AND d.status = 'failed' ORDER BY d.place LIMIT 10000) d) AS failed,
    (SELECT count(*) FROM (SELECT FROM weir.endpoint_deliveries d WHERE d.endpoint = e.id AND d.status = 'dead' ORDER BY d.place LIMIT 10000) d) AS dead,
    CASE WHEN e.disabled_at IS NULL THEN
        (SELECT min(d.due_at) FROM weir.endpoint_deliveries d WHERE d.endpoint = e.id AND d.due_at <= weir.now()) END AS overdue_since,
    e.disabled_at IS NULL AND e.open_until IS NOT NULL
        AND (SELECT min(d.due_at) FROM weir.endpoint_deliveries d WHERE d.endpoint = e.id) IS NOT NULL AS failing
FROM weir.endpoints e
WHERE e.deleted_at IS NULL;
