-- Checks a policy and returns the rules that src/metering/pool.rs reads: times in epoch milliseconds, and windows as
-- [start, length] in minutes from Monday 00:00. Raises WR422 naming the first bad field.
CREATE OR REPLACE FUNCTION weir.compile_policy(policy jsonb) RETURNS jsonb LANGUAGE plpgsql AS $$
DECLARE
    blocked_from timestamptz;
    blocked_until timestamptz;
BEGIN
    PERFORM weir.check_policy_keys(policy);
    policy := jsonb_strip_nulls(policy);
    blocked_from := weir.checked_time('blocked_from', policy ->> 'blocked_from');
    blocked_until := weir.checked_time('blocked_until', policy ->> 'blocked_until');
    IF blocked_until <= blocked_from THEN
        PERFORM weir.refuse(422, 'invalid_value', 'blocked_until must be after blocked_from');
    END IF;
    RETURN jsonb_strip_nulls(jsonb_build_object(
        'daily_limit', weir.policy_amount('daily_limit', policy -> 'daily_limit'),
        'shared_limit', weir.policy_amount('shared_limit', policy -> 'shared_limit'),
        'blocked_from', (extract(epoch FROM blocked_from) * 1000)::bigint,
        'blocked_until', (extract(epoch FROM blocked_until) * 1000)::bigint,
        'windows', weir.compile_windows(policy -> 'block_windows'),
        'apps', weir.compile_apps(policy -> 'apps')));
END $$;

CREATE OR REPLACE FUNCTION weir.check_policy_keys(policy jsonb) RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    PERFORM weir.checked_object('the policy', policy, '{daily_limit,shared_limit,blocked_from,blocked_until,block_windows,apps}');
    IF jsonb_typeof(policy -> 'apps') = 'object' THEN
        PERFORM weir.checked_object('apps.' || weir.checked_name('each name in apps', key), value, '{daily_limit,rate,exempt}')
        FROM jsonb_each(policy -> 'apps') WHERE value <> 'null';
    ELSIF policy -> 'apps' <> 'null' THEN
        PERFORM weir.refuse(422, 'invalid_value', 'apps must be a JSON object with an entry for each app');
    END IF;
END $$;

CREATE OR REPLACE FUNCTION weir.policy_amount(field text, value jsonb) RETURNS bigint LANGUAGE plpgsql STRICT AS $$
BEGIN
    RETURN weir.checked_integer(field, CASE jsonb_typeof(value) WHEN 'number' THEN value::numeric END);
END $$;

CREATE OR REPLACE FUNCTION weir.compile_apps(apps jsonb) RETURNS jsonb LANGUAGE plpgsql STRICT AS $$
BEGIN
    IF (SELECT count(*) FROM jsonb_object_keys(apps)) > 256 THEN
        PERFORM weir.refuse(422, 'invalid_value', 'apps may have at most 256 entries');
    END IF;
    PERFORM weir.refuse(422, 'invalid_value', 'apps.%s.exempt must be true or false', key)
    FROM jsonb_each(apps) WHERE jsonb_typeof(value -> 'exempt') <> 'boolean';
    RETURN (
        SELECT jsonb_object_agg(key, jsonb_build_object(
            'daily_limit', weir.policy_amount(format('apps.%s.daily_limit', key), value -> 'daily_limit'),
            'rate', weir.policy_amount(format('apps.%s.rate', key), value -> 'rate'),
            'exempt', nullif(value -> 'exempt', 'false')))
        FROM jsonb_each(apps));
END $$;

CREATE OR REPLACE FUNCTION weir.compile_windows(windows jsonb) RETURNS jsonb LANGUAGE plpgsql STRICT AS $$
DECLARE
    week constant text[] := '{mon,tue,wed,thu,fri,sat,sun}';
    spans jsonb := '[]';
    field text;
    given jsonb;
    days jsonb;
    starts integer;
    ends integer;
BEGIN
    IF jsonb_typeof(windows) <> 'array' OR windows -> 64 IS NOT NULL THEN
        PERFORM weir.refuse(422, 'invalid_value', 'block_windows must be a list of at most 64 windows');
    END IF;
    FOR n IN 0 .. jsonb_array_length(windows) - 1 LOOP
        field := format('block_windows[%s]', n);
        given := weir.checked_object(field, windows -> n, '{days,from,to}');
        days := coalesce(given -> 'days', to_jsonb(week));
        IF jsonb_typeof(days) <> 'array' OR days = '[]' OR days -> 7 IS NOT NULL OR NOT days <@ to_jsonb(week) THEN
            PERFORM weir.refuse(422, 'invalid_value', '%s.days must list some of %s', field, array_to_string(week, ', '));
        END IF;
        starts := weir.minute_of_day(field || '.from', nullif(given ->> 'from', '24:00'));
        ends := weir.minute_of_day(field || '.to', given ->> 'to');
        spans := spans || (
            SELECT jsonb_agg(ARRAY[(array_position(week, day) - 1) * 1440 + starts,
                ends - starts + CASE WHEN ends <= starts THEN 1440 ELSE 0 END])
            FROM jsonb_array_elements_text(days) day);
    END LOOP;
    RETURN nullif(spans, '[]');
END $$;

CREATE OR REPLACE FUNCTION weir.minute_of_day(field text, value text) RETURNS integer LANGUAGE plpgsql AS $$
BEGIN
    IF value IS NULL OR value COLLATE "C" !~ '^(([01]\d|2[0-3]):[0-5]\d|24:00)$' THEN
        PERFORM weir.refuse(422, 'invalid_value', '%s must be a time of day such as 07:00 or 22:30', field);
    END IF;
    RETURN left(value, 2)::integer * 60 + right(value, 2)::integer;
END $$;
