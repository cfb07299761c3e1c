-- Revokes the live key of that name, and tells every process. Raises WR404 if there is none.
CREATE OR REPLACE FUNCTION weir.revoke_key(_name text) RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    PERFORM weir.commit_durably();
    UPDATE weir.keys SET revoked_at = now() WHERE name = _name AND revoked_at IS NULL;
    IF NOT FOUND THEN
        PERFORM weir.refuse(404, 'unknown_key', 'there is no live key named %s; see weir key list', _name);
    END IF;
    PERFORM pg_notify('weir', 'keys');
END $$;
