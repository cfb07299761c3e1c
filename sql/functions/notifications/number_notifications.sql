-- Moves a step's worth of raised notifications into their inboxes, oldest first, and also any with these ids.
-- Returns how many it took. One that lost its id to different content, while its transaction was open, is a dead letter.
CREATE OR REPLACE FUNCTION weir.number_notifications(_also_ids text[] DEFAULT '{}') RETURNS integer LANGUAGE plpgsql
SET plan_cache_mode = force_generic_plan SET enable_seqscan = off SET enable_bitmapscan = off SET jit = off AS $$
DECLARE
    taken record;
    outcomes text[];
BEGIN
    IF (SELECT min(arrival) FROM weir.raised_notifications) IS NULL THEN
        RETURN 0;
    END IF;
    PERFORM weir.lock_inboxes();

    WITH gone AS (
        DELETE FROM weir.raised_notifications WHERE arrival = ANY (ARRAY(
            (SELECT arrival FROM weir.raised_notifications ORDER BY arrival LIMIT 2000)
            UNION ALL SELECT arrival FROM weir.raised_notifications WHERE id = ANY (_also_ids)))
        RETURNING *)
    SELECT array_agg(arrival) AS arrivals, array_agg(id) AS ids, array_agg(scope) AS scopes, array_agg(recipient) AS recipients,
        array_agg(kind) AS kinds, array_agg(title) AS titles, array_agg(body) AS bodies, array_agg(data) AS data,
        array_agg(created_at) AS times
    INTO taken FROM (SELECT * FROM gone ORDER BY arrival) g;

    outcomes := weir.append_notifications(
        taken.ids, taken.scopes, taken.recipients, taken.kinds, taken.titles, taken.bodies, taken.data, taken.times);
    IF 'conflict' = ANY (outcomes) THEN
        PERFORM weir.bury('notifications', array_agg('sql-' || c.arrival),
            array_agg(convert_to((to_jsonb(c) - '{arrival,scope,outcome}'::text[])::text, 'UTF8')), array_agg('id_conflict'::text),
            array_agg('a different notification took this id while the transaction that called weir.notify was open'::text))
        FROM unnest(taken.arrivals, taken.scopes, outcomes, taken.ids, taken.recipients, taken.kinds, taken.titles, taken.bodies, taken.data)
            c (arrival, scope, outcome, id, recipient, kind, title, body, data)
        WHERE c.outcome = 'conflict' AND c.scope = '';
    END IF;
    RETURN cardinality(outcomes);
END $$;
