-- Indexes by which upkeep finds the boards that need work, without reading the others.

CREATE INDEX board_days_loading ON weir.board_days (board)
    WHERE wanted_at IS NOT NULL AND (build IS NULL OR loaded_through IS NOT NULL);
CREATE INDEX board_days_least_wanted ON weir.board_days (wanted_at) WHERE wanted_at IS NOT NULL;
CREATE INDEX period_changes_stalest ON weir.period_changes (stale_since) WHERE stale_since IS NOT NULL;
CREATE INDEX publish_runs_failed ON weir.publish_runs (id) WHERE status = 'failed';

-- Every board has a lane.
ALTER TABLE weir.lanes SET (fillfactor = 50);
