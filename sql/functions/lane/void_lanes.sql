-- Gives locked lanes a head that Redis doesn't hold, so that their next turn resets them, and a new epoch.
CREATE OR REPLACE FUNCTION weir.void_lanes(_lanes text[]) RETURNS void LANGUAGE sql AS $$
    UPDATE weir.lanes SET head = DEFAULT, epoch = DEFAULT WHERE lane = ANY (_lanes)
$$;

-- Gives locked lanes a new epoch, so that processes look up their routes again. What Redis holds stays good.
-- A transaction does this once to a lane, which keeps a bulk change linear.
CREATE OR REPLACE FUNCTION weir.void_routes(_lanes text[]) RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    UPDATE weir.lanes SET epoch = DEFAULT, voided_by = pg_current_xact_id(), voided_at = now()
    WHERE lane = ANY (_lanes) AND (voided_by, voided_at) IS DISTINCT FROM (pg_current_xact_id(), now());
END $$;
