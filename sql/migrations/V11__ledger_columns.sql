-- Columns for format 2. Nothing is rewritten, so these locks are brief, and processes of format 1 go on serving.

-- A binary refuses a format that is newer than it knows. Only a change that older binaries can't work with raises it.
ALTER TABLE weir.installed ADD format integer NOT NULL DEFAULT 1;

-- The names that were last installed, so that those which are gone can be told from an operator's own functions.
ALTER TABLE weir.installed ADD routines text[] NOT NULL
    DEFAULT '{begin_metering_turn,begin_sweeps,bury_entries,due_rooms,end_overdue_turns,lane_states,live_days,project_pool,raise_alerts,record_cursors,record_sweep,relay_pools,watch_interval}';

-- The seq that the lane's latest turn took.
ALTER TABLE weir.lanes ADD last_seq bigint NOT NULL DEFAULT 0;

ALTER TABLE weir.ledger
    -- The month that the row was charged in. Rows of format 1 have none: see weir.charged_month.
    ADD month date,
    -- Null when it is recorded_at.
    ALTER occurred_at DROP NOT NULL,
    -- Null when 0, like the other sources.
    ALTER individual DROP NOT NULL,
    ALTER shared DROP NOT NULL;
