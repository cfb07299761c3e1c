-- Columns for format 2. Nothing is rewritten, so these locks are brief, and processes of format 1 go on serving.

-- A binary refuses a format that is newer than it knows. Only a change that older binaries can't work with raises it.
ALTER TABLE weir.installed ADD format integer NOT NULL DEFAULT 1;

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
