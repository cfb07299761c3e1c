-- Raises a notification in the caller's transaction, once per id. Raises WR409 if the id was used for another.
-- It takes no lock and waits for nothing, so it can't see an id that an open transaction is using. Numbering settles that.
CREATE OR REPLACE FUNCTION weir.notify(
    id text, recipient text, kind text, title text, body text DEFAULT NULL, data jsonb DEFAULT NULL)
RETURNS jsonb LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp
SET enable_seqscan = off SET jit = off AS $$
DECLARE
    _id text := weir.checked_name('id', id);
    _recipient text := weir.checked_name('recipient', recipient);
    _kind text := weir.checked_name('kind', kind);
    _data jsonb := nullif(data, 'null');
    same boolean;
BEGIN
    PERFORM weir.commit_durably();
    PERFORM weir.check_notification(_id || _recipient || _kind, title, body, _data);

    -- One statement, so that a row that is being numbered is seen in one table or the other.
    SELECT (n.recipient, n.kind, n.title, n.body, n.data) IS NOT DISTINCT FROM (_recipient, _kind, notify.title, notify.body, _data)
    INTO same
    FROM (
        SELECT 0 AS arrival, i.recipient, i.kind, i.title, i.body, i.data FROM weir.inbox_items i WHERE i.id = _id AND i.scope = ''
        UNION ALL
        SELECT r.arrival, r.recipient, r.kind, r.title, r.body, r.data FROM weir.raised_notifications r WHERE r.id = _id AND r.scope = ''
        OFFSET 0) n
    ORDER BY n.arrival LIMIT 1;

    IF same IS NULL THEN
        INSERT INTO weir.raised_notifications (created_at, id, scope, recipient, kind, title, body, data)
        VALUES (weir.now(), _id, '', _recipient, _kind, title, body, _data);
    ELSIF NOT same THEN
        PERFORM weir.refuse(409, 'id_conflict', 'id "%s" was used for a different notification; a new one needs a new id', _id);
    ELSE
        PERFORM weir.replay_durably();
    END IF;
    RETURN jsonb_build_object('id', _id, 'recipient', _recipient, 'replayed', same IS NOT NULL);
END $$;
