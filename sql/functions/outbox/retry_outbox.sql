-- Sends a failed or dead row round again, with its attempts back at 0. Raises WR404 if there is no such row.
CREATE OR REPLACE FUNCTION weir.retry_outbox(id bigint) RETURNS void
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    _lane text;
BEGIN
    PERFORM weir.commit_durably();
    UPDATE weir.outbox o SET status = 'pending', attempts = 0, due_at = DEFAULT
    WHERE o.id = retry_outbox.id AND status IN ('failed', 'dead') RETURNING lane INTO _lane;
    IF NOT FOUND THEN
        PERFORM weir.refuse(404, 'unknown_outbox_row', 'there is no failed or dead outbox row %s; see weir.outbox_failures', id::text);
    END IF;
    PERFORM pg_notify('weir', 'outbox ' || _lane);
END $$;
