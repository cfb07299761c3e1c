-- Does a step of applying retention_days, and returns whether there is more to do.
-- Once a day it moves the cut, never past an open hold. It then walks the pages of the ledger and of
-- weir.history, which needs no index.
CREATE OR REPLACE FUNCTION weir.prune_ledger() RETURNS boolean LANGUAGE plpgsql SET enable_seqscan = off SET jit = off AS $$
DECLARE
    step_pages constant integer := 500;
    s weir.settings;
    cut date;
    next_page bigint;
BEGIN
    IF NOT pg_try_advisory_xact_lock(hashtext('weir'), hashtext('prune ledger')) THEN
        RETURN false;
    END IF;
    SELECT * INTO s FROM weir.settings;
    cut := weir.today() - s.retention_days;

    IF s.prune_page IS NULL THEN
        IF cut IS NULL OR least(cut, (SELECT min(day) FROM weir.holds)) <= s.pruned_before THEN
            RETURN false;
        END IF;
        PERFORM weir.lock_metering();
        UPDATE weir.settings SET prune_page = 0, pruned_before = greatest(pruned_before, least(cut, (SELECT min(day) FROM weir.holds)));
        RETURN true;
    END IF;

    -- Nothing is added before the cut any more, so once those rows are folded they can all go.
    IF s.prune_page = 0 THEN
        PERFORM pg_advisory_xact_lock(hashtext('weir'), hashtext('fold'));
        WHILE weir.fold_totals() LOOP END LOOP;
    END IF;
    next_page := s.prune_page + step_pages;
    WITH pruned AS (
        DELETE FROM weir.ledger
        WHERE ctid >= format('(%s,0)', s.prune_page)::tid AND ctid < format('(%s,0)', next_page)::tid AND day < s.pruned_before
        RETURNING *)
    INSERT INTO weir.pruned_totals AS t
    SELECT pool, weir.charged_month(month, day), coalesce(sum(taken), 0), coalesce(sum(lasting), 0), coalesce(sum(shared), 0),
        coalesce(sum(qos), 0), coalesce(sum(overage), 0)
    FROM (
        SELECT line AS pool, month, day, individual AS taken, individual_lasting AS lasting, shared, qos, overage FROM pruned
        UNION ALL
        SELECT family, month, day, shared, shared_lasting, 0, 0, 0 FROM pruned WHERE shared <> 0) parts
    GROUP BY 1, 2
    ON CONFLICT (pool, month) DO UPDATE
    SET taken = t.taken + excluded.taken, lasting = t.lasting + excluded.lasting, shared = t.shared + excluded.shared,
        qos = t.qos + excluded.qos, overage = t.overage + excluded.overage;
    DELETE FROM weir.history
    WHERE ctid >= format('(%s,0)', s.prune_page)::tid AND ctid < format('(%s,0)', next_page)::tid AND last_day < s.pruned_before;
    UPDATE weir.settings SET prune_page = CASE
        WHEN next_page * current_setting('block_size')::integer < greatest(pg_relation_size('weir.ledger'), pg_relation_size('weir.history'))
        THEN next_page END;
    RETURN true;
END $$;
