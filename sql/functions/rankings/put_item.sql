-- Replaces an item's title and whether it is hidden. Items need not be put in order to rank. Locks only the item.
CREATE OR REPLACE FUNCTION weir.put_item(board text, item text, title text DEFAULT NULL, hidden boolean DEFAULT NULL)
RETURNS void LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp SET enable_seqscan = off SET jit = off AS $$
DECLARE
    _board integer := (weir.find_board(board)).id;
    _item text COLLATE "C" := weir.checked_name('item', item);
    _hidden boolean := coalesce(hidden, false);
    _was_hidden boolean := false;
    _old_title text;
BEGIN
    PERFORM weir.commit_durably();
    IF octet_length(title) > 1024 THEN
        PERFORM weir.refuse(422, 'invalid_value', 'title must be at most 1,024 bytes long');
    END IF;
    INSERT INTO weir.ranking_items VALUES (_board, _hidden, _item, title) ON CONFLICT DO NOTHING;
    IF NOT FOUND THEN
        SELECT i.hidden, i.title INTO _was_hidden, _old_title
        FROM weir.ranking_items i WHERE i.board = _board AND i.item = _item FOR NO KEY UPDATE;
        UPDATE weir.ranking_items i SET hidden = _hidden, title = put_item.title
        WHERE i.board = _board AND i.item = _item AND (i.hidden, i.title) IS DISTINCT FROM (_hidden, put_item.title);
    END IF;

    IF _hidden <> _was_hidden THEN
        -- The fold looks for the item in every day.
        INSERT INTO weir.unfolded_events (board, size, items) VALUES (_board, 50, ARRAY[_item]);
    ELSIF title IS DISTINCT FROM _old_title THEN
        INSERT INTO weir.unfolded_events (board, size, items) VALUES (_board, 1, '{}');
    END IF;
END $$;
