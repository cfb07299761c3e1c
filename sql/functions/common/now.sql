-- The one clock, and the deployment's local calendar.
CREATE OR REPLACE FUNCTION weir.now() RETURNS timestamptz LANGUAGE sql STABLE AS $$
    SELECT date_trunc('milliseconds', statement_timestamp())
$$;

-- weir.now(), moved on by however long this statement has waited. Read under a lock, it never runs backwards.
CREATE OR REPLACE FUNCTION weir.clock() RETURNS timestamptz LANGUAGE sql AS $$
    SELECT date_trunc('milliseconds', weir.now() + (clock_timestamp() - date_trunc('milliseconds', statement_timestamp())))
$$;

CREATE OR REPLACE FUNCTION weir.today() RETURNS date LANGUAGE plpgsql STABLE AS $$
BEGIN
    RETURN (SELECT (weir.now() AT TIME ZONE time_zone)::date FROM weir.settings WHERE only_row);
END $$;

CREATE OR REPLACE FUNCTION weir.month_of(day date) RETURNS date LANGUAGE sql IMMUTABLE AS $$
    SELECT date_trunc('month', day::timestamp)::date
$$;

CREATE OR REPLACE FUNCTION weir.this_month() RETURNS date LANGUAGE sql STABLE AS $$
    SELECT weir.month_of(weir.today())
$$;
