-- Deletes a webhook. Nothing more is sent to it, and its deliveries are pruned in the background.
CREATE OR REPLACE FUNCTION weir.delete_webhook(name text) RETURNS jsonb
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    _id integer := weir.endpoint_id(name);
BEGIN
    PERFORM weir.commit_durably();
    UPDATE weir.endpoints SET deleted_at = weir.now() WHERE id = _id;
    DELETE FROM weir.endpoint_secrets WHERE endpoint = _id;
    RETURN jsonb_build_object('name', name, 'deleted', true);
END $$;
