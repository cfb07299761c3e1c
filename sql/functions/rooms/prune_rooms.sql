-- Deletes a step's worth of the tickets that ended over a week ago, and the blocks that have been empty for as long.
-- Returns whether there may be more.
CREATE OR REPLACE FUNCTION weir.prune_rooms() RETURNS boolean LANGUAGE plpgsql AS $$
DECLARE
    _before timestamptz := weir.now() - interval '7 days';
BEGIN
    DELETE FROM weir.room_tickets WHERE ctid = ANY (ARRAY(
        SELECT ctid FROM weir.room_tickets WHERE ended_at < _before ORDER BY ended_at LIMIT 10000 FOR UPDATE SKIP LOCKED));
    IF FOUND THEN
        RETURN true;
    END IF;
    DELETE FROM weir.room_blocks WHERE ctid = ANY (ARRAY(
        SELECT ctid FROM weir.room_blocks WHERE changed_at < _before AND bit_count(bits) = 0
        ORDER BY changed_at LIMIT 10000 FOR UPDATE SKIP LOCKED));
    RETURN FOUND;
END $$;
