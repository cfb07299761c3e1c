-- Marks an inbox's items read, by id or up to a seq, and returns how many are left unread. Unknown ids are passed over.
CREATE OR REPLACE FUNCTION weir.mark_read(_recipient text, _ids text[], _through bigint) RETURNS bigint
LANGUAGE plpgsql SET enable_seqscan = off SET jit = off AS $$
DECLARE
    was bigint;
    reached bigint;
    marked bigint;
BEGIN
    PERFORM weir.commit_durably();
    IF (_ids IS NULL) = (_through IS NULL) THEN
        PERFORM weir.refuse(422, 'invalid_value', 'give either ids or through, the last seq that is read');
    ELSIF cardinality(_ids) > 5000 THEN
        PERFORM weir.refuse(413, 'batch_too_large', 'ids holds at most 5,000 items; split it, or use through');
    ELSIF _ids IS NOT NULL THEN
        INSERT INTO weir.read_marks (recipient, seq)
        SELECT i.recipient, i.seq
        FROM unnest(_ids) asked (id), LATERAL (
            SELECT recipient, seq FROM weir.inbox_items WHERE id = asked.id AND scope IN ('', _recipient) OFFSET 0) i
        WHERE i.recipient = _recipient AND i.seq > (SELECT read_through FROM weir.inboxes WHERE recipient = _recipient)
        ORDER BY i.seq
        ON CONFLICT DO NOTHING;
    END IF;

    -- Marks that follow on from read_through are folded into it, so that counting and listing don't step over them.
    SELECT read_through, greatest(read_through, least(coalesce(_through, 0), last_seq)) INTO was, reached
    FROM weir.inboxes WHERE recipient = _recipient;
    FOR marked IN SELECT seq FROM weir.read_marks WHERE recipient = _recipient AND seq > reached ORDER BY seq LOOP
        EXIT WHEN marked > reached + 1;
        reached := marked;
    END LOOP;
    IF reached > was THEN
        UPDATE weir.inboxes SET read_through = reached WHERE recipient = _recipient AND read_through < reached;
        DELETE FROM weir.read_marks WHERE recipient = _recipient AND seq <= reached;
    END IF;
    RETURN weir.unread_count(_recipient);
END $$;
