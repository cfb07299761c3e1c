-- Numbers and stores the notifications whose ids are new, in order, with their webhook deliveries.
-- The caller holds weir.lock_inboxes. Returns 'stored', 'replayed' or 'conflict' for each.
CREATE OR REPLACE FUNCTION weir.append_notifications(
    _ids text[], _scopes text[], _recipients text[], _kinds text[], _titles text[], _bodies text[], _data jsonb[],
    _times timestamptz[])
RETURNS text[] LANGUAGE plpgsql
SET plan_cache_mode = force_generic_plan SET enable_seqscan = off SET enable_nestloop = off SET jit = off AS $$
DECLARE
    -- Null for a repeat.
    seqs bigint[];
BEGIN
    PERFORM weir.commit_durably();
    WITH sent AS MATERIALIZED (
        SELECT s.n, s.recipient COLLATE "C" AS recipient,
            row_number() OVER (PARTITION BY s.id COLLATE "C", s.scope COLLATE "C" ORDER BY s.n) = 1
                AND (SELECT true FROM weir.inbox_items i WHERE i.id = s.id AND i.scope = s.scope) IS NULL AS fresh
        FROM unnest(_ids, _scopes, _recipients) WITH ORDINALITY s (id, scope, recipient, n)),
    counted AS (
        INSERT INTO weir.inboxes AS b (recipient, last_seq)
        SELECT recipient, count(*) FROM sent WHERE fresh GROUP BY recipient
        ON CONFLICT (recipient) DO UPDATE SET last_seq = b.last_seq + excluded.last_seq
        RETURNING recipient, last_seq)
    SELECT array_agg(seq ORDER BY n) INTO seqs
    FROM (
        SELECT n, CASE WHEN fresh THEN last_seq + 1 - row_number() OVER (PARTITION BY recipient, fresh ORDER BY n DESC) END AS seq
        FROM sent LEFT JOIN counted USING (recipient)) numbered;

    WITH stored AS (
        INSERT INTO weir.inbox_items (seq, created_at, id, scope, recipient, kind, title, body, data)
        SELECT * FROM unnest(seqs, _times, _ids, _scopes, _recipients, _kinds, _titles, _bodies, _data) s (seq)
        WHERE s.seq IS NOT NULL
        RETURNING place, created_at, kind),
    listening AS MATERIALIZED (SELECT id, kinds FROM weir.endpoints WHERE deleted_at IS NULL AND disabled_at IS NULL)
    INSERT INTO weir.endpoint_deliveries (endpoint, place, created_at, due_at)
    SELECT e.id, s.place, s.created_at, (SELECT weir.now())
    FROM listening e JOIN stored s ON e.kinds IS NULL OR s.kind = ANY (e.kinds);

    IF array_position(seqs, NULL) IS NOT NULL THEN
        PERFORM weir.replay_durably();
    END IF;
    RETURN ARRAY(
        SELECT CASE
            WHEN s.seq IS NOT NULL THEN 'stored'
            WHEN (
                SELECT (i.recipient, i.kind, i.title, i.body, i.data) IS NOT DISTINCT FROM (s.recipient, s.kind, s.title, s.body, s.data)
                FROM weir.inbox_items i WHERE i.id = s.id AND i.scope = s.scope) THEN 'replayed'
            ELSE 'conflict' END
        FROM unnest(seqs, _ids, _scopes, _recipients, _kinds, _titles, _bodies, _data)
            s (seq, id, scope, recipient, kind, title, body, data));
END $$;
