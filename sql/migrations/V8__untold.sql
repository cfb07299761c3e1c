-- Turns note what lines are to be told, and no longer tell them. This is apart from V7, which locks the ledger.

-- Turns start at 1, and 8192 apart.
UPDATE weir.folded SET through = (SELECT coalesce((max(folded_seq) - 1) / 8192 * 8192 + 1, 0) FROM weir.monthly_totals);

-- Finds the greatest seq, which a sequence must be past.
CREATE INDEX credit_entries_in_order ON weir.credit_entries (seq);

ALTER TABLE weir.untold
    -- Set for the alerts that one decision crossed, from high to low. Each is a notification, and has its own title.
    ADD percents integer[],
    ALTER title DROP NOT NULL,
    -- Pools take turns. One that has had its turn goes to the back.
    ADD queued_at timestamptz NOT NULL DEFAULT statement_timestamp(),
    SET (autovacuum_vacuum_scale_factor = 0, autovacuum_vacuum_threshold = 2000, vacuum_truncate = false);
CREATE INDEX untold_in_turn ON weir.untold (queued_at, id);
CREATE INDEX untold_by_pool ON weir.untold (pool, id);
