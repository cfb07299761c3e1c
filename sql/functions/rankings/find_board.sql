-- Raises WR404 if there is no such board.
CREATE OR REPLACE FUNCTION weir.find_board(_name text) RETURNS weir.ranking_boards
LANGUAGE plpgsql STABLE SET enable_seqscan = off SET jit = off AS $$
DECLARE
    b weir.ranking_boards;
BEGIN
    SELECT * INTO b FROM weir.ranking_boards WHERE name = _name;
    IF NOT FOUND THEN
        PERFORM weir.refuse(404, 'unknown_board', 'there is no board "%s"; create it with PUT /v1/boards/{board} or weir.put_board',
            weir.checked_name('board', _name));
    END IF;
    RETURN b;
END $$;

-- For each name, in order, whether it is a public board's.
CREATE OR REPLACE FUNCTION weir.are_public_boards(_names text[]) RETURNS boolean[]
LANGUAGE plpgsql STABLE SET enable_seqscan = off SET jit = off SET plan_cache_mode = force_generic_plan AS $$
BEGIN
    RETURN ARRAY(SELECT coalesce((SELECT public FROM weir.ranking_boards WHERE name = asked), false) FROM unnest(_names) asked);
END $$;

-- Locks a board until the transaction ends. Whatever changes its counts, or its days in Redis, does this first.
CREATE OR REPLACE FUNCTION weir.lock_board(_board integer) RETURNS weir.ranking_boards
LANGUAGE sql SET enable_seqscan = off SET jit = off SET lock_timeout = '1s' AS $$
    SELECT * FROM weir.ranking_boards WHERE id = _board FOR NO KEY UPDATE
$$;

CREATE OR REPLACE FUNCTION weir.board_lane(_board integer) RETURNS text LANGUAGE sql IMMUTABLE AS $$
    SELECT 'board:' || _board::text
$$;

-- Thousandths as the decimal that users see.
CREATE OR REPLACE FUNCTION weir.from_thousandths(_value numeric) RETURNS numeric LANGUAGE sql IMMUTABLE AS $$
    SELECT trim_scale(_value * 0.001)
$$;
