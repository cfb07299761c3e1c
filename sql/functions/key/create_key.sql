-- Stores a key's SHA-256 digest and returns the key's name, by default key- and the digest's first 8 hex digits.
-- Raises WR409 if a live key has that name.
CREATE OR REPLACE FUNCTION weir.create_key(_name text, _digest bytea, _scopes text[], _rate integer)
RETURNS text LANGUAGE plpgsql AS $$
BEGIN
    PERFORM weir.commit_durably();
    _name := weir.checked_name('name', coalesce(_name, 'key-' || left(encode(_digest, 'hex'), 8)));
    PERFORM weir.checked_integer('rate', coalesce(_rate, 1), 1, 1000000000);
    IF NOT coalesce(cardinality(_scopes) > 0 AND _scopes <@ '{usage,manage,read,admin}', false) THEN
        PERFORM weir.refuse(422, 'invalid_value', 'scopes must be some of usage, manage, read and admin');
    END IF;
    INSERT INTO weir.keys (name, digest, scopes, rate) VALUES (_name, _digest, _scopes, _rate) ON CONFLICT DO NOTHING;
    IF NOT FOUND THEN
        PERFORM weir.refuse(409, 'name_taken', 'a key named %s exists; revoke it or choose another name', _name);
    END IF;
    RETURN _name;
END $$;
