-- Locks a lane, and then reads what a turn needs to know of its pools and its ids. Days are counted from 1970-01-01.
-- It is volatile, so the reading has a snapshot that is newer than the lock.
CREATE OR REPLACE FUNCTION weir.begin_metering_turn(_lane text, _pools integer[], _lines integer[], _ids text[],
    OUT head text, OUT now_ms bigint, OUT time_zone text, OUT epoch bigint, OUT switches_off text,
    OUT any_unrelayed boolean, OUT any_stored boolean, OUT open_from integer, OUT kept_from integer)
LANGUAGE plpgsql AS $$
DECLARE
    -- These hold until the commit, which costs less than setting them around each function of the turn.
    _settings text := concat(
        set_config('enable_seqscan', 'off', true), set_config('enable_bitmapscan', 'off', true), set_config('jit', 'off', true),
        set_config('plan_cache_mode', 'force_generic_plan', true));
BEGIN
    head := weir.begin_turn(_lane);
    now_ms := extract(epoch FROM weir.clock()) * 1000;
    SELECT s.time_zone, (SELECT weir.route_epoch(l.epoch) FROM weir.lanes l WHERE l.lane = _lane),
        (SELECT off.switches_off FROM weir.switches_off() off),
        EXISTS (SELECT FROM weir.unrelayed(_pools)), EXISTS (SELECT FROM weir.ledger_rows(_lines, _ids)),
        (s.closed_through + interval '1 month')::date - date '1970-01-01', s.pruned_before - date '1970-01-01'
    INTO STRICT time_zone, epoch, switches_off, any_unrelayed, any_stored, open_from, kept_from
    FROM weir.settings s WHERE s.only_row;
END $$;
