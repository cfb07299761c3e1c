-- The secret that all processes share. _candidate becomes it if there is none yet.
CREATE OR REPLACE FUNCTION weir.adopt_admin_secret(_candidate bytea) RETURNS bytea LANGUAGE sql AS $$
    SELECT weir.commit_durably();
    INSERT INTO weir.admin_secrets (secret) VALUES (_candidate) ON CONFLICT DO NOTHING;
    SELECT secret FROM weir.admin_secrets;
$$;

-- Ends a session or uses up a sign-in link. Returns false if it had expired or was spent already.
CREATE OR REPLACE FUNCTION weir.spend_admin_pass(_id text, _expires_at timestamptz) RETURNS boolean LANGUAGE plpgsql AS $$
BEGIN
    PERFORM weir.commit_durably();
    DELETE FROM weir.admin_spent_passes WHERE expires_at < weir.now() - interval '1 day';
    INSERT INTO weir.admin_spent_passes VALUES (_id, _expires_at) ON CONFLICT DO NOTHING;
    RETURN FOUND AND _expires_at > weir.now();
END $$;
