-- Raises the error that an HTTP caller sees as a problem: SQLSTATE WR + status, with the problem's code as DETAIL.
CREATE OR REPLACE FUNCTION weir.refuse(status integer, code text, message text, VARIADIC parts text[] DEFAULT '{}')
RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    RAISE USING ERRCODE = 'WR' || status, DETAIL = code, MESSAGE = format(message, VARIADIC parts);
END $$;

-- The code that an HTTP caller would see for an error that has been caught, given its SQLSTATE and DETAIL.
CREATE OR REPLACE FUNCTION weir.error_code(_state text, _detail text) RETURNS text LANGUAGE sql IMMUTABLE AS $$
    SELECT CASE WHEN _state LIKE 'WR%' THEN _detail WHEN _state = '57014' THEN 'timeout' WHEN _state = '55P03' THEN 'locked' ELSE 'internal' END
$$;
