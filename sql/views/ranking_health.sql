-- How publishing is going, for each board and kind of period. stale_since is the oldest change that is not published.
CREATE OR REPLACE VIEW weir.ranking_health AS
SELECT b.name AS board, k.kind, coalesce(p.failures, 0) AS failures, p.last_success_at, s.stale_since
FROM weir.ranking_boards b, (VALUES ('week'), ('month')) k (kind),
LATERAL (
    SELECT sum(failures)::bigint AS failures, max(succeeded_at) AS last_success_at FROM weir.publications
    WHERE board = b.id AND kind = k.kind) p,
LATERAL (SELECT min(since) AS stale_since FROM weir.stale_periods() WHERE board = b.id AND kind = k.kind) s;
