-- Raises WR409 if the pool is a closed line.
CREATE OR REPLACE FUNCTION weir.require_not_closed(_pool integer) RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    PERFORM weir.refuse(409, 'line_closed', 'line "%s" is closed; PUT it to open it again', name)
    FROM weir.pools WHERE id = _pool AND closed_at IS NOT NULL;
END $$;
