-- Records a turn's answers, and the holds that they open or end. Only a turn, which holds _lane, may call this.
-- Each array is a ledger column. One whose values would all be null is empty.
-- _former_families are refunded by lines that have left them; the lane of each is reset if it is not this one.
CREATE OR REPLACE FUNCTION weir.record_usage(
    _lane text, _recorded_at timestamptz, _pools integer[], _former_families integer[],
    _line integer[], _family integer[], _id text[], _app text[], _mode weir.mode[], _sent_at timestamptz[],
    _hold_seconds integer[], _settled bigint[], _occurred_at timestamptz[], _day integer[], _amount bigint[],
    _individual bigint[], _individual_lasting bigint[], _shared bigint[], _shared_lasting bigint[], _qos bigint[],
    _overage bigint[], _remaining bigint[], _reason weir.reason[], _wait_ms bigint[])
RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    others text[];
    last_seq bigint;
    first_seq bigint;
BEGIN
    IF cardinality(_line) = 0 THEN
        RETURN;
    ELSIF cardinality(_former_families) > 0 THEN
        others := array_remove(ARRAY(SELECT weir.lane_of(unnest(_former_families), lanes) FROM weir.settings), _lane);
        PERFORM weir.lock_lanes(others), weir.void_lanes(others);
    END IF;

    -- Rows numbered below a pool's folded ones would never be counted, so the sequence is not taken on trust.
    SELECT seq INTO last_seq FROM weir.last_turn_seq();
    first_seq := nextval('weir.ledger_seq');
    -- 8192 is the sequence's step, which is more than a turn's rows.
    IF last_seq > 0 AND first_seq < last_seq + 8192 THEN
        PERFORM weir.move_sequence_on('weir.ledger_seq', last_seq);
        first_seq := nextval('weir.ledger_seq');
    END IF;
    INSERT INTO weir.unfolded (seq, entries, pools) VALUES (first_seq, cardinality(_line), _pools);
    INSERT INTO weir.ledger (
        seq, recorded_at, line, family, id, app, mode, sent_at, hold_seconds, settled, occurred_at, day, amount,
        individual, individual_lasting, shared, shared_lasting, qos, overage, remaining, reason, wait_ms)
    SELECT generate_series(first_seq, first_seq + cardinality(_line) - 1), _recorded_at, unnest(_line), unnest(_family),
        unnest(_id), unnest(_app), unnest(_mode), unnest(_sent_at), unnest(_hold_seconds), unnest(_settled),
        unnest(_occurred_at), date '1970-01-01' + unnest(_day), unnest(_amount),
        unnest(_individual), unnest(_individual_lasting), unnest(_shared), unnest(_shared_lasting), unnest(_qos),
        unnest(_overage), unnest(_remaining), unnest(_reason), unnest(_wait_ms);

    IF cardinality(_hold_seconds) > 0 THEN
        INSERT INTO weir.holds (line, id, day, expires_at)
        SELECT line, id, date '1970-01-01' + day, _recorded_at + make_interval(secs => seconds)
        FROM unnest(_line, _id, _day, _hold_seconds, _settled, _reason, _individual, _shared, _qos)
            r (line, id, day, seconds, settled, reason, individual, shared, qos)
        WHERE seconds IS NOT NULL AND settled IS NULL AND (reason IS NULL OR individual + shared + coalesce(qos, 0) > 0);

        -- A settlement's row repeats its usage's hold_seconds.
        DELETE FROM weir.holds WHERE ctid = ANY (ARRAY(
            SELECT (SELECT h.ctid FROM weir.holds h WHERE h.line = r.line AND h.id = r.id)
            FROM unnest(_line, _id, _hold_seconds, _settled) r (line, id, seconds, settled)
            WHERE seconds IS NOT NULL AND settled IS NOT NULL));
    END IF;
END $$;
