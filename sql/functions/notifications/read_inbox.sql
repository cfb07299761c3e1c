-- Reading inboxes. Each has one plan, by index, however small the tables were when it was made.

CREATE OR REPLACE FUNCTION weir.unread_count(_recipient text) RETURNS bigint LANGUAGE plpgsql STABLE
SET enable_seqscan = off SET jit = off AS $$
BEGIN
    RETURN coalesce((
        SELECT b.last_seq - b.read_through
            - (SELECT count(*) FROM weir.read_marks m WHERE m.recipient = b.recipient AND m.seq > b.read_through)
        FROM weir.inboxes b WHERE b.recipient = _recipient), 0);
END $$;

-- An inbox's items between two seqs, newest first. _unread keeps only the unread if true, or only the read if false.
CREATE OR REPLACE FUNCTION weir.list_inbox(_recipient text, _after bigint, _before bigint, _unread boolean, _limit bigint)
RETURNS TABLE (seq bigint, id text, kind text, title text, body text, data jsonb, created_at timestamptz, read boolean)
LANGUAGE plpgsql STABLE
SET plan_cache_mode = force_generic_plan SET enable_seqscan = off SET enable_sort = off SET jit = off AS $$
DECLARE
    _read_through bigint := (SELECT b.read_through FROM weir.inboxes b WHERE b.recipient = _recipient);
    _marked bigint;
BEGIN
    IF _unread THEN
        _after := greatest(_after, _read_through);
    ELSIF NOT _unread THEN
        -- Past _read_through only marked items are read, so the marks are walked, and not the items between them.
        RETURN QUERY
        SELECT i.seq, i.id, i.kind, i.title, i.body, i.data, i.created_at, true
        FROM weir.read_marks m, LATERAL (SELECT * FROM weir.inbox_items x WHERE x.recipient = _recipient AND x.seq = m.seq LIMIT 1) i
        WHERE m.recipient = _recipient AND m.seq > greatest(_after, _read_through) AND m.seq < _before
        ORDER BY m.seq DESC LIMIT _limit;
        GET DIAGNOSTICS _marked = ROW_COUNT;
        _limit := _limit - _marked;
        _before := least(_before, _read_through + 1);
    END IF;
    RETURN QUERY
    SELECT n.seq, n.id, n.kind, n.title, n.body, n.data, n.created_at, n.read FROM weir.notifications n
    WHERE n.recipient = _recipient AND n.seq > _after AND n.seq < _before AND (_unread IS NULL OR n.read <> _unread)
    ORDER BY n.seq DESC LIMIT _limit;
END $$;

-- For each of many sockets, numbered from 1, the next items of its inbox: at most 100, and about 32 KiB.
CREATE OR REPLACE FUNCTION weir.follow_inboxes(_recipients text[], _afters bigint[])
RETURNS TABLE (socket bigint, last_seq bigint,
    seq bigint, id text, kind text, title text, body text, data jsonb, created_at timestamptz, read boolean)
LANGUAGE plpgsql STABLE
SET plan_cache_mode = force_generic_plan SET enable_seqscan = off SET enable_sort = off SET jit = off AS $$
BEGIN
    RETURN QUERY
    SELECT s.socket, (SELECT b.last_seq FROM weir.inboxes b WHERE b.recipient = s.recipient),
        p.seq, p.id, p.kind, p.title, p.body, p.data, p.created_at, p.read
    FROM unnest(_recipients, _afters) WITH ORDINALITY s (recipient, after, socket), LATERAL (
        SELECT n.*, sum(octet_length(concat(n.title, n.body, n.data)))
            OVER (ORDER BY n.seq ROWS BETWEEN UNBOUNDED PRECEDING AND 1 PRECEDING) AS bytes_before
        FROM weir.notifications n WHERE n.recipient = s.recipient AND n.seq > s.after ORDER BY n.seq LIMIT 100) p
    WHERE coalesce(p.bytes_before, 0) < 32768;
END $$;

-- The latest place, and whose inboxes have grown since an earlier one. Null recipients means anyone's: there was no
-- earlier place, or it is too far back to be worth listing them.
CREATE OR REPLACE FUNCTION weir.grown_inboxes(_since bigint, OUT latest bigint, OUT recipients text[])
LANGUAGE plpgsql STABLE SET enable_seqscan = off SET jit = off AS $$
BEGIN
    latest := (SELECT coalesce(max(place), 0) FROM weir.inbox_items);
    IF latest - _since BETWEEN 0 AND 50000 THEN
        recipients := ARRAY(
            SELECT DISTINCT recipient FROM (SELECT recipient FROM weir.inbox_items WHERE place > _since AND place <= latest OFFSET 0) i);
    END IF;
END $$;
