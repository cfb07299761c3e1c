-- Closes a month that has ended, and every month before it, for good. Waits for changes of credit that are in progress
-- and locks every metering lane. Raises WR409 if the month has not ended or has an open hold.
CREATE OR REPLACE FUNCTION weir.close_month(month text) RETURNS jsonb
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    _month date := weir.checked_month('month', month);
    holds bigint;
    through date;
BEGIN
    PERFORM weir.commit_durably();
    IF _month >= weir.this_month() THEN
        PERFORM weir.refuse(409, 'month_not_ended', 'month %s has not ended yet', month);
    END IF;
    -- Changes of credit queue behind this wait.
    PERFORM set_config('lock_timeout', '2s', true);
    PERFORM pg_advisory_xact_lock(hashtext('weir'), hashtext('months'));
    PERFORM weir.lock_metering();
    SELECT count(*) INTO holds FROM weir.holds WHERE day < _month + interval '1 month';
    IF holds > 0 THEN
        PERFORM weir.refuse(409, 'holds_open', 'months through %s have %s open holds; settle them or let them expire', month, holds::text);
    END IF;
    UPDATE weir.settings SET closed_through = greatest(closed_through, _month) RETURNING closed_through INTO through;
    RETURN jsonb_build_object('month', to_char(_month, 'YYYY-MM'), 'closed_through', to_char(through, 'YYYY-MM'));
END $$;

-- The same, for the dates that the views show.
CREATE OR REPLACE FUNCTION weir.close_month(month date) RETURNS jsonb LANGUAGE sql AS $$
    SELECT weir.close_month(to_char(month, 'YYYY-MM-DD'))
$$;
