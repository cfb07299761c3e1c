-- Creates or replaces a webhook, and returns it with its secret, which stays the same. Null kinds is every kind.
-- It enables a disabled endpoint and closes its breaker. SQL can't resolve a host: that is checked at each connection.
CREATE OR REPLACE FUNCTION weir.put_webhook(name text, url text, kinds text[] DEFAULT NULL) RETURNS jsonb
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    _name text := weir.checked_name('name', name);
    _id integer;
BEGIN
    PERFORM weir.commit_durably();
    IF url IS NULL OR octet_length(url) > 2048 OR url COLLATE "C" !~* '^https?://[^/?#\u0001- \u007f][^\u0001- \u007f]*$' THEN
        PERFORM weir.refuse(422, 'invalid_value', 'url must be an http or https URL of at most 2,048 bytes, without spaces');
    ELSIF cardinality(kinds) NOT BETWEEN 1 AND 100 OR array_ndims(kinds) > 1 THEN
        PERFORM weir.refuse(422, 'invalid_value', 'kinds must list 1 to 100 kinds; leave it out for every kind');
    END IF;
    PERFORM weir.checked_name('each of kinds', kind) FROM unnest(kinds) kind;

    PERFORM pg_advisory_xact_lock(hashtext('weir'), hashtext('webhooks'));
    UPDATE weir.endpoints e
    SET url = put_webhook.url, kinds = put_webhook.kinds, disabled_at = NULL, failures = DEFAULT, open_until = NULL, probe = NULL
    WHERE e.name = _name AND e.deleted_at IS NULL;
    IF NOT FOUND THEN
        IF (SELECT count(*) FROM weir.endpoints WHERE deleted_at IS NULL) >= 100 THEN
            PERFORM weir.refuse(409, 'too_many_webhooks', 'there are at most 100 webhooks; delete one first');
        END IF;
        INSERT INTO weir.endpoints (name, url, kinds, created_at) VALUES (_name, url, kinds, weir.now()) RETURNING id INTO _id;
        PERFORM weir.add_endpoint_secret(_id);
    END IF;
    RETURN weir.describe_webhook(_name);
END $$;
