-- Notes that each open line of a pool is to be told something. The caller holds a lane, so the telling, whose work grows
-- with the family, is left to weir.tell_untold.
CREATE OR REPLACE FUNCTION weir.tell_lines(_pool integer, _kind text, _title text, _data jsonb, _after text DEFAULT '')
RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    INSERT INTO weir.untold (pool, after, kind, title, data) VALUES (_pool, _after, _kind, _title, _data);
END $$;

-- Tells up to _most lines the next thing in a note, saves how far it got, and returns how many it told.
CREATE OR REPLACE FUNCTION weir.tell_some(_note weir.untold, _most integer) RETURNS integer LANGUAGE plpgsql AS $$
DECLARE
    _percent integer := _note.percents[1];
    _members text[] := ARRAY(
        SELECT name FROM weir.pools WHERE family = _note.pool AND name > _note.after AND closed_at IS NULL ORDER BY name LIMIT _most);
    _lines text[] := ARRAY(SELECT name FROM weir.pools WHERE id = _note.pool AND kind = 'line') || _members;
    _copies integer[] := ARRAY[cardinality(_lines)];
BEGIN
    IF _percent IS NOT NULL THEN
        _note.title := format(CASE _percent WHEN 0 THEN '%s is used up' ELSE '%s is down to %s%%' END, _note.data ->> 'pool', _percent);
        _note.data := _note.data || jsonb_build_object('percent', _percent);
    END IF;
    PERFORM weir.raise_notifications(ARRAY(SELECT gen_random_uuid()::text FROM unnest(_lines)), _lines,
        array_fill(_note.kind, _copies), array_fill(_note.title, _copies), array_fill(_note.data, _copies));

    IF cardinality(_members) = _most THEN
        UPDATE weir.untold SET after = _members[_most] WHERE id = _note.id;
    ELSIF cardinality(_note.percents) > 1 THEN
        UPDATE weir.untold SET after = '', percents = percents[2:] WHERE id = _note.id;
    ELSE
        DELETE FROM weir.untold WHERE id = _note.id;
    END IF;
    RETURN cardinality(_lines);
END $$;

-- Does a step's worth of telling, and returns whether there is more. A pool's notes are told in order, and pools take
-- turns, so a large family delays nobody else's alert. One caller works at a time.
-- The table is usually empty when it is analyzed, so the planner is kept to the indexes.
CREATE OR REPLACE FUNCTION weir.tell_untold() RETURNS boolean LANGUAGE plpgsql
SET enable_seqscan = off SET enable_bitmapscan = off SET enable_sort = off SET jit = off AS $$
DECLARE
    step constant integer := 2000;
    _room integer := step;
    _note weir.untold;
BEGIN
    -- Applications' notifications are numbered in the same queue, so that is kept short.
    IF NOT EXISTS (SELECT FROM weir.untold ORDER BY id) OR EXISTS (SELECT FROM weir.raised_notifications ORDER BY arrival OFFSET 4 * step)
        OR NOT pg_try_advisory_xact_lock(hashtext('weir'), hashtext('tell'))
    THEN
        RETURN false;
    END IF;
    WHILE _room > 0 LOOP
        SELECT * INTO _note FROM weir.untold WHERE pool = (SELECT pool FROM weir.untold ORDER BY queued_at, id LIMIT 1) ORDER BY pool, id LIMIT 1;
        IF NOT FOUND THEN
            RETURN false;
        END IF;
        -- A call costs about as much as 5 lines, besides its own.
        _room := _room - weir.tell_some(_note, _room) - 5;
    END LOOP;
    UPDATE weir.untold SET queued_at = statement_timestamp() WHERE pool = _note.pool;
    RETURN true;
END $$;
