-- Logical replication copies rows but no sequence, so after a cutover each would issue its numbers again.

-- The greatest seq that a committed turn has taken.
CREATE OR REPLACE FUNCTION weir.last_turn_seq() RETURNS TABLE (seq bigint) LANGUAGE sql STABLE AS $$
    SELECT greatest((SELECT max(last_seq) FROM weir.lanes WHERE lane LIKE 'metering:%'), through) FROM weir.folded WHERE only_row
$$;

-- The sequences that would issue a number which is in use, each with the greatest in use. Every numbered column leads an index.
CREATE OR REPLACE FUNCTION weir.lagging_sequences() RETURNS TABLE (sequence regclass, used bigint) LANGUAGE plpgsql AS $$
DECLARE
    _greatest text;
BEGIN
    FOR sequence, _greatest IN
        SELECT 'weir.ledger_seq'::regclass, 'SELECT nullif(seq, 0) FROM weir.last_turn_seq()'
        UNION ALL
        SELECT pg_get_serial_sequence(c.oid::regclass::text, a.attname)::regclass, format('SELECT max(%I) FROM %s', a.attname, c.oid::regclass)
        FROM pg_class c JOIN pg_attribute a ON a.attrelid = c.oid
        WHERE c.relnamespace = 'weir'::regnamespace AND c.relkind = 'r' AND a.attidentity <> ''
    LOOP
        -- The rows are read first, so a number that is issued meanwhile can't make the sequence look behind.
        EXECUTE _greatest INTO used;
        IF used > coalesce(pg_sequence_last_value(sequence), 0) THEN
            RETURN NEXT;
        END IF;
    END LOOP;
END $$;

-- Moves a sequence past a number, unless it is past it already.
CREATE OR REPLACE FUNCTION weir.move_sequence_on(_sequence regclass, _used bigint) RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    PERFORM pg_advisory_xact_lock(hashtext('weir'), hashtext('sequences'));
    PERFORM setval(_sequence, _used) WHERE _used > coalesce(pg_sequence_last_value(_sequence), 0);
END $$;

-- Mends them all, and returns how many there were. A process calls this before it uses a server, and then now and again.
CREATE OR REPLACE FUNCTION weir.move_sequences_on() RETURNS integer LANGUAGE sql SET lock_timeout = '1s' AS $$
    SELECT count(weir.move_sequence_on(sequence, used)::text)::integer FROM weir.lagging_sequences()
$$;
