-- A page of any period from Postgres alone: a day as it is now, or the served version of a week or month.
-- previous_rank is the item's rank in the period before. A day takes time in proportion to its items.
CREATE OR REPLACE FUNCTION weir.ranking_page(board text, period text, page numeric DEFAULT 1, size numeric DEFAULT 20)
RETURNS TABLE (rank bigint, item text, title text, score numeric, previous_rank bigint, total bigint)
LANGUAGE plpgsql STABLE SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    _last bigint := weir.checked_integer('page', page, 1, 1000000000) * weir.checked_integer('size', size, 1, 100);
    s record := weir.ranking_state(board, period, NULL);
    p record := weir.checked_period(s.period, 'UTC');
    -- The first period that can be named has none before it. Nothing ranks before 1969, so any period there will do.
    s_before record := weir.ranking_state(board, weir.period_label(p.kind, greatest(p.first_day - 1, '1968-01-01')), NULL);
    e record := weir.ranking_excerpt(s.board_id, s.day, s.snapshot, '{NULL}', ARRAY[_last - size::bigint + 1], ARRAY[_last]);
    _zeros bigint[] := array_fill(0, ARRAY[cardinality(e.items)]);
    e_before record := weir.ranking_excerpt(s.board_id, s_before.day, s_before.snapshot, e.items, _zeros, _zeros);
BEGIN
    RETURN QUERY
    SELECT r.rank, r.item, t.title, weir.from_thousandths(r.score), e_before.ranks[array_position(e_before.items, r.item)], e.total
    FROM unnest(e.ranks, e.items, e.scores) r (rank, item, score) LEFT JOIN weir.item_titles(s.board_id, e.items) t ON t.item = r.item
    ORDER BY 1;
END $$;
