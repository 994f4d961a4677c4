-- Only the store's own transactions, which are short, decide who holds a key.
-- They take turns through advisory locks, all taken at once and in order, so
-- they cannot deadlock. Keys share 32 locks, since the server has room for few.
CREATE FUNCTION subscriber_lock_keys(keys text[]) RETURNS void LANGUAGE plpgsql AS $$
BEGIN
	PERFORM pg_advisory_xact_lock({{keyLock}}, bucket)
	FROM (SELECT DISTINCT hashtext(key) & 31 AS bucket FROM unnest(keys) key ORDER BY 1) buckets;
END $$;

-- Gives each of the locked keys that has no holder to its oldest record. If
-- another transaction has that record, the key is left for a claim to hand on.
CREATE FUNCTION subscriber_hand_on(keys text[]) RETURNS subscriber_place[] LANGUAGE plpgsql AS $$
DECLARE
	places subscriber_place[];
BEGIN
	WITH oldest AS MATERIALIZED (
		SELECT waiter.* FROM (SELECT DISTINCT unnest(keys) AS key) k, LATERAL (
			SELECT key, ctid AS address FROM subscriber_records_v2
			WHERE blocked AND key = k.key AND NOT EXISTS (
				SELECT FROM subscriber_records_v2 WHERE key <> '' AND NOT blocked AND key = k.key)
			ORDER BY created LIMIT 1
		) waiter
	), unblocked AS (
		UPDATE subscriber_records_v2 r SET blocked = false
		WHERE r.ctid = ANY (ARRAY(
			SELECT ctid FROM subscriber_records_v2 WHERE ctid = ANY (ARRAY(SELECT address FROM oldest)) FOR UPDATE SKIP LOCKED))
		RETURNING r.key, r.queue, r.priority, r.slot
	), postponed AS (
		INSERT INTO subscriber_pending_keys SELECT key FROM oldest EXCEPT SELECT key FROM unblocked
	)
	SELECT array_agg((queue, priority, slot)::subscriber_place) INTO places FROM unblocked WHERE queue <> '';
	RETURN places;
END $$;
