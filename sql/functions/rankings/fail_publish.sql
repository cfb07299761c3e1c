-- Whether an error with this code is a run that failed, and not a call that was refused before one began.
-- The schedule's arguments are never wrong, and the record of a failure is what makes it wait a minute.
CREATE OR REPLACE FUNCTION weir.is_failed_run(_code text, _scheduled boolean) RETURNS boolean LANGUAGE sql IMMUTABLE AS $$
    SELECT _code <> 'publish_running' AND (_scheduled OR _code NOT IN ('unknown_board', 'invalid_value', 'wrong_isolation'))
$$;

-- Takes the error of any call to publish that has rolled back, and records it if it is a failed run.
-- A day has no runs, even if the call failed before it could be refused.
CREATE OR REPLACE FUNCTION weir.fail_publish(_board text, _period text, _scheduled boolean, _seconds double precision, _code text, _error text)
RETURNS void LANGUAGE plpgsql SET lock_timeout = '3s' AS $$
DECLARE
    b weir.ranking_boards;
    p record;
BEGIN
    IF NOT weir.is_failed_run(_code, _scheduled) THEN
        RETURN;
    END IF;
    b := weir.find_board(_board);
    p := weir.checked_period(_period, b.time_zone);
    IF p.kind = 'day' THEN
        RETURN;
    END IF;
    PERFORM weir.commit_durably();
    INSERT INTO weir.publications AS old (board, kind, first_day, attempted_at, failures) VALUES (b.id, p.kind, p.first_day, weir.now(), 1)
    ON CONFLICT (board, kind, first_day) DO UPDATE SET attempted_at = weir.now(), failures = old.failures + 1;
    INSERT INTO weir.publish_runs (board, kind, period, scheduled, started_at, status, code, error)
    VALUES (b.id, p.kind, p.label, _scheduled, clock_timestamp() - make_interval(secs => _seconds), 'failed', _code, left(_error, 1000));
END $$;
