-- For the rest of the transaction, has each statement planned once and kept on the indexes. A plan may be made while a
-- table is empty, and be used when it is huge. This costs less than settings on each of a turn's functions would.
CREATE OR REPLACE FUNCTION weir.keep_to_indexes() RETURNS text LANGUAGE plpgsql AS $$
BEGIN
    RETURN concat(
        set_config('enable_seqscan', 'off', true), set_config('enable_bitmapscan', 'off', true), set_config('jit', 'off', true),
        set_config('plan_cache_mode', 'force_generic_plan', true));
END $$;
