-- What a copy made by logical replication needs, and what notices a clock that has been set back.

-- A table in a publication needs an identity before a row can be deleted. These two have no unique index.
ALTER TABLE weir.audit_findings REPLICA IDENTITY FULL;
ALTER TABLE weir.ledger REPLICA IDENTITY FULL;

-- The greatest seq of a turn that has left weir.unfolded. Between them, the two tables know the ledger's last turn.
CREATE TABLE weir.folded (
    only_row boolean PRIMARY KEY DEFAULT true CHECK (only_row),
    through bigint NOT NULL
) WITH (fillfactor = 10);
INSERT INTO weir.folded (through) VALUES (0);

-- The latest time that weir has seen, to the second.
CREATE TABLE weir.clock_readings (
    only_row boolean PRIMARY KEY DEFAULT true CHECK (only_row),
    at timestamptz NOT NULL
) WITH (fillfactor = 10);
INSERT INTO weir.clock_readings (at) VALUES (now());
