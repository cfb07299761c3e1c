-- Sends a webhook's dead deliveries again, with fresh attempts: the one with that id, or all made since a time.
-- One call takes at most 20,000, and says if there are more. Raises WR409 while the endpoint is disabled.
CREATE OR REPLACE FUNCTION weir.replay_deliveries(webhook text, id bigint DEFAULT NULL, since timestamptz DEFAULT NULL)
RETURNS jsonb LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp
SET plan_cache_mode = force_custom_plan SET enable_seqscan = off SET jit = off AS $$
DECLARE
    _endpoint integer := weir.endpoint_id(webhook);
    dead bigint[];
    requeued bigint;
BEGIN
    PERFORM weir.commit_durably();
    IF (id IS NULL) = (since IS NULL) THEN
        PERFORM weir.refuse(422, 'invalid_value', 'give either id, a delivery''s, or since, a time');
    ELSIF (SELECT e.disabled_at IS NOT NULL FROM weir.endpoints e WHERE e.id = _endpoint) THEN
        PERFORM weir.refuse(409, 'webhook_disabled', 'webhook "%s" answered 410 and is disabled; PUT it to enable it', webhook);
    ELSIF id IS NOT NULL AND NOT EXISTS (SELECT FROM weir.endpoint_deliveries WHERE endpoint = _endpoint AND place = id) THEN
        PERFORM weir.refuse(404, 'unknown_delivery', 'webhook "%s" has no delivery with id %s', webhook, id::text);
    END IF;
    dead := ARRAY(
        SELECT place FROM weir.endpoint_deliveries
        WHERE endpoint = _endpoint AND status = 'dead' AND (place = id OR created_at >= since) ORDER BY place LIMIT 20001);
    UPDATE weir.endpoint_deliveries SET status = 'pending', attempts = 0, due_at = weir.now()
    WHERE endpoint = _endpoint AND place = ANY (dead[:20000]) AND status = 'dead';
    GET DIAGNOSTICS requeued = ROW_COUNT;
    RETURN jsonb_build_object('requeued', requeued, 'more', cardinality(dead) > 20000);
END $$;
