-- Adds credit to a line or a family, once per id. It expires 'never' (the default) or with this 'month'.
-- Takes no lane's lock, since adding can't overspend. Raises WR409 if the id was used for another refill.
CREATE OR REPLACE FUNCTION weir.refill(
    id text, amount numeric, line text DEFAULT NULL, family text DEFAULT NULL, expires text DEFAULT NULL)
RETURNS jsonb LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp
SET enable_seqscan = off SET jit = off AS $$
DECLARE
    _id text := weir.checked_name('id', id);
    _amount bigint := weir.checked_integer('amount', amount);
    _kind weir.pool_kind := CASE WHEN line IS NULL THEN 'family' ELSE 'line' END;
    _pool integer;
    fresh boolean;
    stored weir.credit_entries;
BEGIN
    IF (line IS NULL) = (family IS NULL) THEN
        PERFORM weir.refuse(422, 'invalid_value', 'give either line or family, the pool to refill');
    ELSIF expires NOT IN ('never', 'month') THEN
        PERFORM weir.refuse(422, 'invalid_value', 'expires must be never or month');
    END IF;
    _pool := weir.pool_id(_kind, coalesce(line, family));
    fresh := weir.add_credit('refill', _id, _pool, weir.open_month(), _amount, expires IS DISTINCT FROM 'month', false, expires);

    SELECT * INTO STRICT stored FROM weir.credit_entries e WHERE e.kind = 'refill' AND e.id = _id;
    IF (stored.pool, stored.amount, stored.sent_expires) IS DISTINCT FROM (_pool, _amount, expires) THEN
        PERFORM weir.refuse(409, 'id_conflict', 'id "%s" was used for a different refill; a new refill needs a new id', _id);
    END IF;
    IF fresh THEN
        PERFORM weir.require_not_closed(_pool);
    END IF;
    RETURN jsonb_build_object('id', _id, _kind, coalesce(line, family), 'amount', _amount, 'expires', coalesce(expires, 'never'),
        'month', to_char(stored.month, 'YYYY-MM'), 'replayed', NOT fresh);
END $$;
