-- Rooms say when they next need work, so that upkeep costs nothing for those that need none.

ALTER TABLE weir.rooms
    -- When time alone will next change it, and whether anybody is waiting for that.
    ADD due_at timestamptz NOT NULL DEFAULT '-infinity',
    ADD queued boolean NOT NULL DEFAULT false,
    -- Its count of visitors, in binary digits. That seldom changes, so the index doesn't slow joins.
    ADD crowd smallint NOT NULL DEFAULT 0,
    SET (fillfactor = 50);
CREATE INDEX rooms_due ON weir.rooms (queued, due_at);
CREATE INDEX rooms_by_crowd ON weir.rooms (crowd);
CREATE INDEX rooms_shortest_limit ON weir.rooms ((id % 8), least(absent_seconds, claim_seconds));

-- A member's ticket is looked up by room + 0, which no other index serves. With that in this one, the look-up no longer
-- steps over the member's tickets in other rooms.
DROP INDEX weir.room_tickets_live;
CREATE UNIQUE INDEX room_tickets_live ON weir.room_tickets (member, (room + 0)) WHERE ended_at IS NULL;

CREATE INDEX room_blocks_empty ON weir.room_blocks (changed_at) WHERE bit_count(bits) = 0;

-- From here on, token names the room's set of heartbeats in Redis, and is 0 while it has none. redis_run, idle, due_at,
-- round and round_began_at are used only by version 0.1.0.
ALTER TABLE weir.room_watches
    -- When a waiter is next to be enrolled, or may have been silent for too long.
    ADD look_at timestamptz NOT NULL DEFAULT '-infinity',
    SET (fillfactor = 50);
CREATE INDEX room_watches_due ON weir.room_watches ((room % 8), look_at);

-- A room's shard is its id modulo 8. What is known of Redis's health is known for a whole shard.
CREATE TABLE weir.sweep_shards (
    shard integer PRIMARY KEY,
    -- The health token that Redis must hold, the run of Redis that took it, and when.
    token bigint NOT NULL DEFAULT 0,
    redis_run text NOT NULL DEFAULT '',
    heard_at timestamptz NOT NULL DEFAULT '-infinity',
    -- Every heartbeat since then is in Redis. cause says what broke the run before.
    listening_since timestamptz NOT NULL DEFAULT '-infinity',
    cause text,
    -- Element n is when the last gap between rounds ended that was too long for a room whose shorter limit is n seconds.
    -- The fourth is for all longer limits too.
    gap_ended_at timestamptz[] NOT NULL DEFAULT '{-infinity,-infinity,-infinity,-infinity}',
    due_at timestamptz NOT NULL DEFAULT '-infinity',
    round bigint NOT NULL DEFAULT 0,
    round_began_at timestamptz
) WITH (fillfactor = 10);
INSERT INTO weir.sweep_shards (shard) SELECT generate_series(0, 7);
