-- No score may pass 2^53 thousandths, beyond which Redis would round it. A cheap bound shows that for nearly every
-- batch. Only a board near the limit pays for exact sums.

-- The most that a count of 1 in every metric can score, and at least 1.
CREATE OR REPLACE FUNCTION weir.heft(_weights bigint[]) RETURNS numeric LANGUAGE plpgsql IMMUTABLE AS $$
BEGIN
    RETURN (SELECT greatest(sum(abs(weight)), 1) FROM unnest(_weights) weight);
END $$;

-- No item's count of one metric, over any of these days, is further from 0, apart from light unfolded events.
CREATE OR REPLACE FUNCTION weir.count_bound(_board integer, _first date, _last date) RETURNS numeric LANGUAGE plpgsql STABLE AS $$
BEGIN
    RETURN (SELECT coalesce(sum(peak), 0) FROM weir.board_days WHERE board = _board AND day BETWEEN _first AND _last)
        + (SELECT coalesce(sum(mass), 0) FROM weir.unfolded_events WHERE board = _board AND heavy);
END $$;

-- Whether one item's counts pass the limit in some day, week or month: any, or only those that _within is in.
CREATE OR REPLACE FUNCTION weir.past_score_limit(_weights bigint[], _day date[], _slot smallint[], _count bigint[], _within date)
RETURNS boolean LANGUAGE sql IMMUTABLE AS $$
    SELECT EXISTS (
        SELECT FROM (
            SELECT kind, weir.period_start(kind, day) AS first_day, slot, sum(count) AS count
            FROM unnest(_day, _slot, _count) c (day, slot, count), unnest('{day,week,month}'::text[]) kind
            WHERE _within IS NULL OR weir.period_start(kind, day) = weir.period_start(kind, _within)
            GROUP BY 1, 2, 3) counts
        GROUP BY kind, first_day HAVING greatest(abs(sum(count * _weights[slot])), max(abs(count))) > 9007199254740992)
$$;

-- The places of the events in a batch that would pass the limit. Such batches take turns, so a transaction that then
-- sits idle for 3 s is ended.
CREATE OR REPLACE FUNCTION weir.events_too_large(
    b weir.ranking_boards, _id text[], _item text[], _slot smallint[], _count bigint[], _day date[])
RETURNS bigint[] LANGUAGE plpgsql SET lock_timeout = '250ms' AS $$
DECLARE
    _refused bigint[] := '{}';
    _taken text[] := '{}';
    _risky text[];
    _first date := (SELECT min(day) - 30 FROM unnest(_day) day);
    _last date := (SELECT max(day) + 30 FROM unnest(_day) day);
    _counts record;
    e record;
BEGIN
    PERFORM weir.prepare_to_lock(), pg_advisory_xact_lock(hashtext('weir score limit'), b.id), weir.note_lock_held();
    _risky := ARRAY(
        SELECT item FROM (
            SELECT item, count FROM weir.item_counts(b.id, _first, _last, ARRAY(SELECT DISTINCT unnest(_item)))
            UNION ALL SELECT unnest(_item), unnest(_count)) counts
        GROUP BY item HAVING sum(abs(coalesce(count, 1))) * weir.heft(b.weights) > 9007199254740992);

    FOR e IN
        SELECT * FROM unnest(_id, _item, _slot, _count, _day) WITH ORDINALITY s (id, item, slot, count, day, place)
        WHERE cardinality(_risky) > 0 AND b.weights[slot] IS NOT NULL
            AND NOT EXISTS (SELECT FROM weir.ranking_events r WHERE r.board = b.id AND r.id = s.id OFFSET 0)
    LOOP
        -- _taken has the id of each event that will be stored, in that event's place.
        CONTINUE WHEN e.id = ANY (_taken);
        _taken := _taken || array_fill(NULL::text, ARRAY[(e.place - 1 - cardinality(_taken))::integer]) || e.id;
        CONTINUE WHEN e.item <> ALL (_risky);
        SELECT array_agg(day) AS days, array_agg(slot) AS slots, array_agg(count) AS counts INTO _counts FROM (
            SELECT day, slot, count FROM weir.item_counts(b.id, e.day - 30, e.day + 30, ARRAY[e.item])
            UNION ALL
            SELECT day, slot, coalesce(count, 1) FROM unnest(_taken, _item, _slot, _count, _day) s (id, item, slot, count, day)
            WHERE id IS NOT NULL AND item = e.item) counts;
        IF weir.past_score_limit(b.weights, _counts.days, _counts.slots, _counts.counts, e.day) THEN
            _refused := _refused || e.place;
            _taken[e.place] := NULL;
        END IF;
    END LOOP;
    RETURN _refused;
END $$;

-- Raises WR422 if these weights would take a score of the board past the limit.
CREATE OR REPLACE FUNCTION weir.require_scores_fit(_board integer, _weights bigint[]) RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    _heft numeric := weir.heft(_weights);
    _item text;
BEGIN
    IF (SELECT coalesce(sum(mass), 0) + weir.count_bound(_board, '-infinity', 'infinity')
        FROM weir.unfolded_events WHERE board = _board) * _heft <= 9007199254740992
    THEN
        RETURN;
    END IF;
    SELECT item INTO _item FROM weir.item_counts(_board, '-infinity', 'infinity', NULL) GROUP BY item
    HAVING sum(abs(count)) * _heft > 9007199254740992
        AND weir.past_score_limit(_weights, array_agg(day), array_agg(slot), array_agg(count), NULL)
    LIMIT 1;
    IF FOUND THEN
        PERFORM weir.refuse(422, 'score_too_large', 'weights would take a score of item "%s" past 2^53 thousandths', _item);
    END IF;
END $$;
