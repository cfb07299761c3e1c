-- A zone's offsets from UTC from 1970 to 2100, each with the second at which it starts. weir's processes have no other zone data.
-- It looks every 3 days, which is less than any offset has lasted, and then halves the time in which one has changed.
CREATE OR REPLACE FUNCTION weir.zone_offsets(_zone text) RETURNS TABLE (start bigint, seconds integer)
LANGUAGE plpgsql SET timezone = 'UTC' SET jit = off AS $$
DECLARE
    step constant integer := 3 * 86400;
    before bigint;
    middle bigint;
BEGIN
    PERFORM set_config('timezone', _zone, true);
    FOR start, seconds IN
        SELECT at, here FROM (
            SELECT at, here, lag(here) OVER (ORDER BY at) AS earlier
            FROM generate_series(0, 4102444800, step) at, date_part('timezone', to_timestamp(at)) here) looks
        WHERE here IS DISTINCT FROM earlier ORDER BY at
    LOOP
        before := greatest(start - step, 0);
        WHILE start - before > 1 LOOP
            middle := (before + start) / 2;
            IF date_part('timezone', to_timestamp(middle)) = seconds THEN
                start := middle;
            ELSE
                before := middle;
            END IF;
        END LOOP;
        RETURN NEXT;
    END LOOP;
END $$;
