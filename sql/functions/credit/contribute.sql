-- Moves unspent allowance from a line's month to its family's, once per id.
-- Locks the family's lane, so no decision can spend the same units. Raises WR409 if the line has too little.
CREATE OR REPLACE FUNCTION weir.contribute(id text, line text, amount numeric) RETURNS jsonb
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp
SET enable_seqscan = off SET jit = off AS $$
DECLARE
    _id text := weir.checked_name('id', id);
    _amount bigint := weir.checked_integer('amount', amount);
    _line integer := weir.pool_id('line', line);
    _month date := weir.open_month();
    _family integer;
    unspent bigint;
    fresh boolean;
    answer jsonb;
BEGIN
    PERFORM weir.lock_pool(_line);
    SELECT p.family INTO _family FROM weir.pools p WHERE p.id = _line;
    PERFORM FROM weir.pools p WHERE p.id IN (_family, _line) ORDER BY p.kind DESC FOR NO KEY UPDATE;
    SELECT month_left INTO unspent FROM weir.pool_balance(_line, _month);

    fresh := weir.add_credit('contribution', _id, _line, _month, -_amount, false, true);
    IF fresh THEN
        PERFORM weir.require_not_closed(_line);
        IF _family IS NULL THEN
            PERFORM weir.refuse(409, 'no_family', 'line "%s" has no family to contribute to', line);
        ELSIF unspent < _amount THEN
            PERFORM weir.refuse(409, 'insufficient_balance', 'amount is more than the %s that line "%s" has left of this month',
                unspent::text, line);
        END IF;
        PERFORM weir.add_credit('contribution', _id, _family, _month, _amount, false);
    END IF;

    SELECT jsonb_build_object('id', _id, 'line', line, 'family', f.name, 'amount', _amount,
        'month', to_char(given.month, 'YYYY-MM'), 'replayed', NOT fresh)
    INTO answer
    FROM weir.credit_entries given
    JOIN weir.credit_entries received ON (received.kind, received.id) = (given.kind, given.id) AND NOT received.outgoing
    JOIN weir.pools f ON f.id = received.pool
    WHERE given.kind = 'contribution' AND given.id = _id AND given.outgoing AND (given.pool, given.amount) = (_line, -_amount);
    IF NOT FOUND THEN
        PERFORM weir.refuse(409, 'id_conflict', 'id "%s" was used for a different contribution; a new one needs a new id', _id);
    END IF;
    RETURN answer;
END $$;
