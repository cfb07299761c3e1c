-- Adds a row to weir.admin_log, and returns its result. A success is logged by the statement that does the work.
CREATE OR REPLACE FUNCTION weir.log_action(_key text, _address inet, _action text, _summary text, _succeeded boolean, _result text)
RETURNS text LANGUAGE sql AS $$
    SELECT weir.commit_durably();
    INSERT INTO weir.admin_actions (at, key, address, action, summary, succeeded, result)
    VALUES (weir.now(), _key, _address, _action, _summary, _succeeded, _result) RETURNING result
$$;
