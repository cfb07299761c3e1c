-- One row for each notification and each webhook that takes it. id is unique within the webhook, and grows with time.
-- history has each attempt's at, status, error and duration_ms.
CREATE OR REPLACE VIEW weir.deliveries AS
SELECT e.name AS webhook, d.place AS id, weir.message_id(i.scope, i.id) AS webhook_id, i.id AS notification, i.recipient, i.kind,
    d.status::text, d.attempts, d.created_at, CASE WHEN d.claimed_at IS NULL THEN d.due_at END AS next_attempt_at,
    (d.history -> -1 ->> 'at')::timestamptz AS last_attempt_at, (d.history -> -1 ->> 'status')::integer AS last_status,
    d.history -> -1 ->> 'error' AS last_error, d.history
FROM weir.endpoints e
JOIN weir.endpoint_deliveries d ON d.endpoint = e.id
JOIN weir.inbox_items i ON i.place = d.place
WHERE e.deleted_at IS NULL;
