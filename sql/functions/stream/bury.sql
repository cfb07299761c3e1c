-- Stores stream entries that can never succeed. One that is already there, as after a replay, gets the new reason.
CREATE OR REPLACE FUNCTION weir.bury(_stream text, _entries text[], _payloads bytea[], _codes text[], _reasons text[])
RETURNS void LANGUAGE sql AS $$
    SELECT weir.commit_durably();
    INSERT INTO weir.dead_entries (stream, entry, payload, code, reason)
    SELECT _stream, * FROM unnest(_entries, _payloads, _codes, _reasons)
    ON CONFLICT (stream, entry, md5(payload))
    DO UPDATE SET code = excluded.code, reason = excluded.reason, dead_at = now(), replay_asked_at = NULL
$$;

-- Notes that a producer's MAXLEN removed entries before they were read, adding to the last such note if it is still there.
CREATE OR REPLACE FUNCTION weir.bury_loss(_stream text, _entries bigint) RETURNS void LANGUAGE sql AS $$
    SELECT weir.commit_durably();
    INSERT INTO weir.dead_entries AS d (stream, entry, payload, code, reason)
    VALUES (_stream, '', '', 'trimmed_unread', _entries || ' entries were trimmed before they were read; their producer must send them again')
    ON CONFLICT (stream, entry, md5(payload))
    DO UPDATE SET reason = regexp_replace(d.reason, '^\d+', (split_part(d.reason, ' ', 1)::bigint + _entries)::text), dead_at = now()
$$;
