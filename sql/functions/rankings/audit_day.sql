-- What the audit compares a live day in Redis with.

-- Redis should hold a version of this build from applied to newest, and those differ only in the waiting items.
-- The build starts with its lane's generation. Returns no row if the day is not whole in Redis.
CREATE OR REPLACE FUNCTION weir.day_in_redis(_day integer) RETURNS TABLE (build text, applied bigint, newest bigint, waiting text[])
LANGUAGE plpgsql STABLE SET jit = off AS $$
BEGIN
    RETURN QUERY
    SELECT (SELECT left(l.head, 16) FROM weir.lanes l WHERE l.lane = weir.board_lane(d.board)) || d.build, relayed.version, d.version,
        ARRAY(SELECT DISTINCT unnest(c.items) COLLATE "default" FROM weir.day_changes c WHERE c.day = d.id AND c.build = d.build)
    FROM weir.board_days d, LATERAL (
        SELECT coalesce(min(c.version) - 1, d.version) AS version FROM weir.day_changes c WHERE c.day = d.id AND c.build = d.build) relayed
    WHERE d.id = _day AND relayed.version >= d.loaded_version;
END $$;

-- The next page, without the waiting items. It is for a turn, during which Redis stays at the applied version.
CREATE OR REPLACE FUNCTION weir.audit_day(_day integer, _after text) RETURNS TABLE (expected text, last text)
LANGUAGE plpgsql STABLE SET jit = off AS $$
DECLARE
    step constant integer := weir.change_size();
    d weir.board_days;
    b weir.ranking_boards;
    held record;
    page record;
BEGIN
    SELECT * INTO held FROM weir.day_in_redis(_day);
    IF NOT FOUND THEN
        RETURN;
    END IF;
    SELECT * INTO d FROM weir.board_days WHERE id = _day;
    SELECT * INTO b FROM weir.ranking_boards WHERE id = d.board;
    page := weir.live_scores(b, _day, _after, step);
    RETURN QUERY SELECT json_build_object(
        'build', d.build, 'version', held.applied, 'items', coalesce(array_agg(item), '{}'),
        'scores', coalesce(array_agg(score::text), '{}'))::text, page.items[step] COLLATE "default"
    FROM unnest(page.items, page.scores) p (item, score) WHERE item NOT IN (SELECT unnest(held.waiting));
END $$;

-- How many items rank, apart from these. It reads the whole day, so it is not for a turn.
CREATE OR REPLACE FUNCTION weir.count_ranked(_day integer, _except text[]) RETURNS bigint LANGUAGE plpgsql STABLE SET jit = off AS $$
DECLARE
    b weir.ranking_boards;
    ranked bigint;
BEGIN
    SELECT * INTO b FROM weir.ranking_boards WHERE id = (SELECT board FROM weir.board_days WHERE id = _day);
    EXECUTE format($sql$
        SELECT count(*) FROM weir.day_counts WHERE day = $1 AND %s > 0 AND item NOT IN (SELECT unnest($2))
            AND NOT EXISTS (SELECT FROM weir.ranking_items i WHERE i.board = $3 AND i.hidden AND i.item = day_counts.item)
    $sql$, weir.score_sql(b.weights, 'numeric')) INTO ranked USING _day, _except, b.id;
    RETURN ranked;
END $$;

-- Stores an audit's differences: an item's score in thousandths, or with no item, how many items rank.
CREATE OR REPLACE FUNCTION weir.record_day_drift(_audit bigint, _day integer, _item text[], _redis text[], _postgres text[])
RETURNS void LANGUAGE sql AS $$
    INSERT INTO weir.audit_findings
    SELECT _audit, 'board', b.name, concat_ws(' ', weir.period_label('day', d.day), coalesce('score of ' || nullif(f.item, ''), 'total')),
        f.redis, f.postgres
    FROM unnest(_item, _redis, _postgres) f (item, redis, postgres), weir.board_days d JOIN weir.ranking_boards b ON b.id = d.board
    WHERE d.id = _day
$$;
