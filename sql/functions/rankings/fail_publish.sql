-- Records a run that has rolled back. A day has no runs, even if the call failed before it could be refused.
CREATE OR REPLACE FUNCTION weir.fail_publish(_board text, _period text, _scheduled boolean, _seconds double precision, _code text, _error text)
RETURNS void LANGUAGE plpgsql SET lock_timeout = '3s' AS $$
DECLARE
    b weir.ranking_boards := weir.find_board(_board);
    p record := weir.checked_period(_period, b.time_zone);
BEGIN
    PERFORM weir.commit_durably();
    IF p.kind = 'day' THEN
        RETURN;
    END IF;
    INSERT INTO weir.publications AS old (board, kind, first_day, attempted_at, failures) VALUES (b.id, p.kind, p.first_day, weir.now(), 1)
    ON CONFLICT (board, kind, first_day) DO UPDATE SET attempted_at = weir.now(), failures = old.failures + 1;
    INSERT INTO weir.publish_runs (board, kind, period, scheduled, started_at, status, code, error)
    VALUES (b.id, p.kind, p.label, _scheduled, clock_timestamp() - make_interval(secs => _seconds), 'failed', _code, left(_error, 1000));
END $$;
