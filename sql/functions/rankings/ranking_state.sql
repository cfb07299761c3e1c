-- What a batch of readers must know of one ranking, in one snapshot. Raises WR404 and WR422 for a wrong board, period or version.
-- stamp: pages made under the same one are still right. Null while there are unfolded changes.
-- oldest: the oldest version of that build that Redis may answer from. Null if Postgres must answer.
CREATE OR REPLACE FUNCTION weir.ranking_state(
    _board text, _period text, _version bigint,
    OUT board_id integer, OUT public boolean, OUT period text, OUT stamp text, OUT titled boolean,
    OUT snapshot bigint, OUT version integer, OUT published_at timestamptz, OUT total integer,
    OUT day date, OUT day_id integer, OUT unwanted boolean, OUT build text, OUT oldest bigint, OUT newest bigint)
LANGUAGE plpgsql STABLE SET enable_seqscan = off SET enable_bitmapscan = off SET jit = off
SET plan_cache_mode = force_generic_plan AS $$
DECLARE
    b weir.ranking_boards := weir.find_board(_board);
    p record := weir.checked_period(_period, b.time_zone);
    d weir.board_days;
    _unfolded_since timestamptz;
    _overdue timestamptz;
BEGIN
    board_id := b.id;
    public := b.public;
    period := p.label;
    titled := EXISTS (SELECT FROM weir.ranking_items i WHERE i.board = b.id);
    day := CASE p.kind WHEN 'day' THEN p.first_day END;
    SELECT u.created_at INTO _unfolded_since FROM weir.unfolded_events u
    WHERE u.board = b.id AND (u.day IS NULL OR u.day = ranking_state.day) ORDER BY u.id LIMIT 1;

    IF day IS NULL THEN
        SELECT s.id, s.version, s.published_at, s.total INTO snapshot, version, published_at, total FROM weir.snapshots s
        WHERE s.board = b.id AND s.period = p.label AND s.version = coalesce(_version, s.version) ORDER BY s.version DESC LIMIT 1;
        IF NOT FOUND AND _version IS NOT NULL THEN
            PERFORM weir.refuse(404, 'unknown_version', 'there is no version %s of %s; the last 10 are kept', _version::text, period);
        END IF;
    ELSIF _version IS NOT NULL THEN
        PERFORM weir.refuse(422, 'invalid_value', 'version is for weeks and months; a day is live');
    ELSE
        SELECT * INTO d FROM weir.board_days x WHERE x.board = b.id AND x.day = p.first_day;
        day_id := d.id;
        unwanted := FOUND AND weir.want_is_old(d.wanted_at);
        _overdue := CASE WHEN d.items <= weir.small_day() THEN 'infinity' ELSE statement_timestamp() - interval '900 ms' END;
        IF d.loaded_version IS NOT NULL AND coalesce(_unfolded_since > _overdue, true) AND d.peak * weir.heft(b.weights) <= 2 ^ 53 THEN
            SELECT left(l.head, 16) || d.build INTO build FROM weir.lanes l WHERE l.lane = weir.board_lane(b.id);
            newest := d.version;
            SELECT greatest(d.loaded_version, coalesce(min(c.version) - 1, d.version), max(c.version) FILTER (WHERE c.since <= _overdue))
            INTO oldest FROM weir.day_changes c WHERE c.day = d.id AND c.build = d.build;
        END IF;
    END IF;
    -- A failover or a restore can issue the same numbers again, for other contents.
    stamp := CASE WHEN _unfolded_since IS NULL THEN
        concat_ws(' ', extract(epoch FROM pg_postmaster_start_time()), b.id, b.revision, period, snapshot, d.revision, d.build) END;
END $$;
