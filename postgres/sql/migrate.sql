-- Moves the records of format 1 into the new table. The old one is dropped, so
-- that every call of a released process fails, prepared or not.
LOCK TABLE subscriber_records;

INSERT INTO subscriber_records_v2 (id, version, kind, name, parent, state, queue, priority, holder,
	attempts, key, blocked, data, log_bytes, due, slot, created, updated, changed)
SELECT id, version, kind, name, parent, state, queue, 0, CASE WHEN leased THEN 'format 1' ELSE '' END,
	attempts, '', false, data, 0, due, due, created, updated,
	CASE WHEN kind = 'run' AND state IN ('done', 'dead', 'cancelled') THEN updated ELSE created END
FROM subscriber_records;

INSERT INTO subscriber_levels (queue, priority) SELECT DISTINCT queue, 0 FROM subscriber_records WHERE queue <> '';

-- What is new gets the old table's owner and grants.
DO $$
DECLARE
	old pg_class := (SELECT c FROM pg_class c WHERE oid = 'subscriber_records'::regclass);
	object record;
	granted record;
BEGIN
	FOR object IN
		SELECT 'TABLE' AS kind, unnest('{subscriber_records_v2,subscriber_log,subscriber_levels,subscriber_pending_keys,subscriber_clock}'::text[]) AS name
		UNION ALL
		SELECT 'TYPE', unnest('{subscriber_record,subscriber_place}'::text[])
		UNION ALL
		-- The functions that this transaction has made.
		SELECT 'FUNCTION', oid::regprocedure::text FROM pg_proc WHERE pronamespace = old.relnamespace AND xmin = pg_current_xact_id()::xid
	LOOP
		EXECUTE format('ALTER %s %s OWNER TO %s', object.kind, object.name, old.relowner::regrole);
		FOR granted IN SELECT * FROM aclexplode(old.relacl) LOOP
			EXECUTE format('GRANT %s ON %s %s TO %s %s',
				CASE object.kind WHEN 'TABLE' THEN granted.privilege_type WHEN 'TYPE' THEN 'USAGE' ELSE 'EXECUTE' END,
				object.kind, object.name,
				CASE granted.grantee WHEN 0 THEN 'PUBLIC' ELSE granted.grantee::regrole::text END,
				CASE WHEN granted.is_grantable THEN 'WITH GRANT OPTION' END);
		END LOOP;
	END LOOP;
END $$;

DROP TABLE subscriber_records;

UPDATE subscriber_schema SET version = 2;
