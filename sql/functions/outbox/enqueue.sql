-- Adds an outbox row, and wakes the relay when the caller commits. Not for use inside a turn: see docs/architecture.md.
CREATE OR REPLACE FUNCTION weir.enqueue(_lane text, _kind text, _entity bigint) RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    PERFORM weir.commit_durably();
    INSERT INTO weir.outbox (lane, kind, entity) VALUES (_lane, _kind, _entity);
    PERFORM pg_notify('weir', 'outbox ' || _lane);
END $$;
