-- Records a turn's answers, and the holds that they open or end. Only a turn may call this.
-- Each array from _place on is a ledger column, sorted by bucket. Trailing nulls are left off. _place is the order of deciding.
CREATE OR REPLACE FUNCTION weir.record_usage(
    _recorded_at timestamptz, _last_seq bigint, _parts weir.tail_part[],
    _place integer[], _line integer[], _family integer[], _id text[], _app text[], _mode weir.mode[], _sent_at timestamptz[],
    _hold_seconds integer[], _settled bigint[], _occurred_at timestamptz[], _day date[], _month date[], _amount bigint[],
    _individual bigint[], _individual_lasting bigint[], _shared bigint[], _shared_lasting bigint[], _qos bigint[],
    _overage bigint[], _remaining bigint[], _reason weir.reason[], _wait_ms bigint[])
RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    first_seq bigint := nextval('weir.ledger_seq');
BEGIN
    -- A turn that is numbered below the folded ones would never be counted, so the sequence is not taken on trust.
    -- 8192 is its step, which is more than a turn's rows.
    IF _last_seq > 0 AND first_seq < _last_seq + 8192 THEN
        PERFORM weir.move_sequence_on('weir.ledger_seq', _last_seq);
        first_seq := nextval('weir.ledger_seq');
    END IF;

    WITH listed AS MATERIALIZED (
        SELECT ARRAY(SELECT first_seq + unnest(_place)) AS seqs, ARRAY(SELECT hashtext(unnest(_id) COLLATE "C")) AS hashes),
    tail AS (
        INSERT INTO weir.unfolded (seq, bucket, pools, tallies, lines, seqs, hashes, days)
        SELECT first_seq, p.bucket, p.pools, p.tallies, _line[p.first:p.last], l.seqs[p.first:p.last], l.hashes[p.first:p.last],
            _day[p.first:p.last]
        FROM listed l, unnest(_parts) p)
    INSERT INTO weir.ledger (
        seq, recorded_at, line, family, id, app, mode, sent_at, hold_seconds, settled, occurred_at, day, month, amount,
        individual, individual_lasting, shared, shared_lasting, qos, overage, remaining, reason, wait_ms)
    SELECT first_seq + unnest(_place), _recorded_at, unnest(_line), unnest(_family), unnest(_id), unnest(_app), unnest(_mode),
        unnest(_sent_at), unnest(_hold_seconds), unnest(_settled), unnest(_occurred_at), unnest(_day), unnest(_month), unnest(_amount),
        unnest(_individual), unnest(_individual_lasting), unnest(_shared), unnest(_shared_lasting), unnest(_qos),
        unnest(_overage), unnest(_remaining), unnest(_reason), unnest(_wait_ms);

    IF cardinality(_hold_seconds) > 0 THEN
        INSERT INTO weir.holds (line, id, day, expires_at)
        SELECT line, id, day, _recorded_at + make_interval(secs => seconds)
        FROM unnest(_line, _id, _day, _hold_seconds, _settled, _reason, _individual, _shared, _qos)
            r (line, id, day, seconds, settled, reason, individual, shared, qos)
        WHERE seconds IS NOT NULL AND settled IS NULL AND (reason IS NULL OR coalesce(individual, shared, qos) IS NOT NULL);

        -- A settlement's row repeats its usage's hold_seconds.
        DELETE FROM weir.holds WHERE ctid = ANY (ARRAY(
            SELECT (SELECT h.ctid FROM weir.holds h WHERE h.line = r.line AND h.id = r.id)
            FROM unnest(_line, _id, _hold_seconds, _settled) r (line, id, seconds, settled)
            WHERE seconds IS NOT NULL AND settled IS NOT NULL));
    END IF;
END $$;
