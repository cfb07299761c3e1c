-- Stores the head that a turn's last script minted, and counts the turn's reset if it made one.
CREATE OR REPLACE FUNCTION weir.finish_turn(_lane text, _head text, _reset boolean)
RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    UPDATE weir.lanes
    SET head = _head, resets = resets + _reset::integer, reset_at = CASE WHEN _reset THEN weir.now() ELSE reset_at END
    WHERE lane = _lane AND head <> _head;
END $$;
