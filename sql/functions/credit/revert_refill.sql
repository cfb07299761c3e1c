-- Takes a refill back, at most once, and no more of it than its pool has left of that kind of credit.
-- Tells the pool's lines with refill.reverted.
-- Locks the pool's lane, so no decision can spend the same units. Raises WR422 if the refill expired with a closed month.
CREATE OR REPLACE FUNCTION weir.revert_refill(id text) RETURNS jsonb
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp
SET enable_seqscan = off SET jit = off AS $$
DECLARE
    _id text := weir.checked_name('id', id);
    _month date := weir.open_month();
    refill weir.credit_entries;
    reverted bigint;
BEGIN
    SELECT * INTO refill FROM weir.credit_entries e WHERE e.kind = 'refill' AND e.id = _id;
    IF NOT FOUND THEN
        PERFORM weir.refuse(404, 'unknown_refill', 'there is no refill with id "%s"', _id);
    END IF;
    PERFORM weir.lock_pool(refill.pool);
    PERFORM FROM weir.pools p WHERE p.id = refill.pool FOR NO KEY UPDATE;

    SELECT -e.amount INTO reverted FROM weir.credit_entries e WHERE e.kind = 'revert' AND e.id = _id;
    IF FOUND THEN
        RETURN jsonb_build_object('id', _id, 'reverted', reverted, 'replayed', true);
    END IF;

    IF NOT refill.lasting THEN
        _month := refill.month;
        PERFORM weir.require_open(_month);
    END IF;
    -- Credit that a line can't spend yet, before its since, is taken back too.
    SELECT least(refill.amount, CASE WHEN refill.lasting THEN lasting_left ELSE month_left END) INTO reverted
    FROM weir.pool_holdings(refill.pool, _month);
    PERFORM weir.add_credit('revert', _id, refill.pool, _month, -reverted, refill.lasting);
    PERFORM weir.tell_lines(p.id, 'refill.reverted',
        format(CASE reverted WHEN 0 THEN 'A refill of %s was reverted, with nothing left to take back'
            ELSE 'A refill of %s was taken back' END, p.name),
        jsonb_build_object('id', _id, 'pool', p.name, 'reverted', reverted))
    FROM weir.pools p WHERE p.id = refill.pool;
    RETURN jsonb_build_object('id', _id, 'reverted', reverted, 'replayed', false);
END $$;
