-- Gives a webhook a new secret, and returns it. Earlier secrets sign too, for at most overlap_seconds more.
-- Several may overlap, so that a rotation that is sent again never cuts off the secret that the receiver has.
CREATE OR REPLACE FUNCTION weir.rotate_webhook_secret(name text, overlap_seconds numeric DEFAULT NULL) RETURNS jsonb
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    _until timestamptz := weir.now()
        + make_interval(secs => weir.checked_integer('overlap_seconds', coalesce(overlap_seconds, 86400), 0, 2592000));
    _id integer := weir.endpoint_id(name);
BEGIN
    PERFORM weir.commit_durably();
    PERFORM FROM weir.endpoints WHERE id = _id FOR NO KEY UPDATE;
    UPDATE weir.endpoint_secrets SET expires_at = _until WHERE endpoint = _id AND expires_at > _until;
    DELETE FROM weir.endpoint_secrets WHERE endpoint = _id AND expires_at <= weir.now();
    IF (SELECT count(*) FROM weir.endpoint_secrets WHERE endpoint = _id) >= 10 THEN
        PERFORM weir.refuse(409, 'too_many_secrets', 'at most 10 secrets overlap; wait, or rotate with overlap_seconds 0');
    END IF;
    PERFORM weir.add_endpoint_secret(_id);
    RETURN weir.describe_webhook(name);
END $$;

CREATE OR REPLACE FUNCTION weir.add_endpoint_secret(_endpoint integer) RETURNS void LANGUAGE sql AS $$
    INSERT INTO weir.endpoint_secrets (endpoint, secret)
    VALUES (_endpoint, uuid_send(gen_random_uuid()) || uuid_send(gen_random_uuid()))
$$;
