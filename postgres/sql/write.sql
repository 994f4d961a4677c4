-- Makes one of the store's own transactions durable, and has the server end it
-- if the client is paused or cut off, because others wait for its locks.
CREATE FUNCTION subscriber_own_transaction() RETURNS void LANGUAGE plpgsql AS $$
DECLARE
	ignored text;
BEGIN
	ignored := set_config('tcp_user_timeout', '5s', true);
	IF current_setting('synchronous_commit') = 'off' THEN
		ignored := set_config('synchronous_commit', 'on', true);
	END IF;
END $$;

-- Registers the levels of the places, and tells all processes of the earliest
-- place in each level, if that is before soon. It returns the same notices.
CREATE FUNCTION subscriber_announce(sender text, places subscriber_place[], soon timestamptz) RETURNS text[]
LANGUAGE plpgsql AS $$
DECLARE
	notices text[];
BEGIN
	WITH earliest AS (
		SELECT queue, priority, min(slot) AS slot FROM unnest(places) GROUP BY queue, priority
	), registered AS (
		INSERT INTO subscriber_levels (queue, priority)
		SELECT queue, priority FROM earliest e
		WHERE NOT EXISTS (SELECT FROM subscriber_levels WHERE queue = e.queue AND priority = e.priority OFFSET 0)
	)
	SELECT array_agg(concat_ws(' ', (extract(epoch FROM slot) * 1000000)::bigint, priority, queue))
	INTO notices FROM earliest WHERE slot < soon;
	IF notices IS NOT NULL THEN
		PERFORM pg_notify('{{channel}}', sender || ' ' || notice) FROM unnest(notices) notice;
	END IF;
	RETURN notices;
END $$;

-- Applies a batch, given as one array for each field. What is missing at an array's
-- end stands for zero values. It returns the positions, from 1, of the writes that it did not apply.
--
-- It skips rows that are locked, so batches cannot deadlock and no open transaction holds one up.
--
-- The sender is empty in a program's transaction. That may stay open for long
-- and read an old snapshot, so it takes no key's lock and leaves its keys to a claim.
CREATE FUNCTION subscriber_write(
	sender text, ops text[], ids text[], versions bigint[], kinds text[], names text[], parents text[],
	states text[], queues text[], priorities bigint[], holders text[], attempt_counts bigint[],
	keys text[], repeated_keys boolean[], delays interval[], contents bytea[], entries bytea[],
	OUT conflicts bigint[], OUT busy bigint[], OUT notices text[]
) LANGUAGE plpgsql {{settings}} AS $$
DECLARE
	own CONSTANT boolean := sender <> '';
	total CONSTANT integer := cardinality(ids);
	clock CONSTANT timestamptz := clock_timestamp();
	applied integer[] := '{}';
	touched_keys text[];
	places subscriber_place[];
	addresses tid[];
	logged_ids text[];
	first integer := 1;
	span integer := total;
	busy_keys text[] := '{}';
	ignored text;
BEGIN
	conflicts := '{}';
	busy := '{}';
	IF own THEN
		ignored := subscriber_own_transaction();
		ignored := subscriber_note_time();
	END IF;

	IF ops && '{put,patch,renew}' THEN
		WITH changes AS (
			UPDATE subscriber_records_v2 r SET
				version   = CASE w.op WHEN 'renew' THEN r.version ELSE r.version + 1 END,
				attempts  = CASE w.op WHEN 'renew' THEN r.attempts ELSE coalesce(w.attempts, 0) END,
				updated   = CASE w.op WHEN 'renew' THEN r.updated ELSE clock END,
				data      = coalesce(w.data, r.data),
				log_bytes = r.log_bytes + coalesce(octet_length(w.entry), 0),
				due       = CASE w.op WHEN 'patch' THEN r.due ELSE old.new_due END,
				slot      = CASE w.op WHEN 'patch' THEN r.slot ELSE old.new_due END,
				state     = CASE w.op WHEN 'put' THEN coalesce(w.state, '') ELSE r.state END,
				queue     = CASE w.op WHEN 'put' THEN coalesce(w.queue, '') ELSE r.queue END,
				priority  = CASE w.op WHEN 'put' THEN coalesce(w.priority, 0) ELSE r.priority END,
				holder    = CASE w.op WHEN 'put' THEN coalesce(w.holder, '') ELSE r.holder END,
				key       = CASE w.op WHEN 'put' THEN coalesce(w.key, '') ELSE r.key END,
				blocked   = CASE WHEN w.op = 'put' AND coalesce(w.key, '') <> r.key THEN coalesce(w.key, '') <> '' ELSE r.blocked END,
				changed   = CASE WHEN w.op = 'put' AND coalesce(w.state, '') <> r.state THEN clock ELSE r.changed END
			FROM (
				SELECT generate_series(1, total) AS n, unnest(ops) AS op, unnest(ids) AS id, unnest(versions) AS version,
					unnest(states) AS state, unnest(queues) AS queue, unnest(priorities) AS priority, unnest(holders) AS holder,
					unnest(attempt_counts) AS attempts, unnest(keys) AS key, unnest(delays) AS delay,
					unnest(contents) AS data, unnest(entries) AS entry
			) w, LATERAL (
				SELECT ctid AS address, key,
					CASE WHEN w.delay < interval '0' THEN created + w.delay ELSE coalesce(clock + w.delay, clock) END AS new_due
				FROM subscriber_records_v2 WHERE id = w.id AND version = w.version FOR UPDATE SKIP LOCKED
			) old
			WHERE w.op IN ('put', 'patch', 'renew') AND r.ctid = old.address
			RETURNING w.n, w.op, old.key AS old_key, r.key, r.queue, r.priority, r.slot, r.blocked
		)
		SELECT applied || array_agg(n),
			array_agg(old_key) FILTER (WHERE old_key NOT IN (key, '')) || array_agg(key) FILTER (WHERE key NOT IN (old_key, '')),
			array_agg((queue, priority, slot)::subscriber_place) FILTER (WHERE op <> 'patch' AND queue <> '' AND NOT blocked)
		INTO applied, touched_keys, places FROM changes;
	END IF;

	IF 'delete' = ANY (ops) THEN
		SELECT array_agg(old.address), applied || array_agg(w.n),
			touched_keys || array_agg(old.key) FILTER (WHERE old.key <> ''), array_agg(w.id) FILTER (WHERE old.log_bytes > 0)
		INTO addresses, applied, touched_keys, logged_ids
		FROM (
			SELECT generate_series(1, total) AS n, unnest(ops) AS op, unnest(ids) AS id, unnest(versions) AS version
		) w, LATERAL (
			SELECT ctid AS address, key, log_bytes FROM subscriber_records_v2
			WHERE id = w.id AND version = w.version FOR UPDATE SKIP LOCKED
		) old
		WHERE w.op = 'delete';
		-- A join would start a scan for each row, and each start asks the system for the table's size.
		DELETE FROM subscriber_records_v2 WHERE ctid = ANY (addresses);
		IF logged_ids IS NOT NULL THEN
			DELETE FROM subscriber_log WHERE id = ANY (logged_ids);
		END IF;
	END IF;

	IF keys IS NOT NULL AND 'create' = ANY (ops) THEN
		SELECT touched_keys || array_agg(key) INTO touched_keys FROM unnest(ops, keys) w (op, key) WHERE op = 'create' AND key <> '';
	END IF;
	IF own AND touched_keys IS NOT NULL THEN
		ignored := subscriber_lock_keys(touched_keys);
	END IF;

	-- An insert cannot skip an ID that an open transaction has inserted. So it waits
	-- only briefly, and the batch is then tried in smaller spans to find that ID.
	WHILE first <= total AND 'create' = ANY (ops) LOOP
		BEGIN
			ignored := set_config('lock_timeout', '5ms', true);
			WITH w AS (
				SELECT generate_series(1, total) AS n, unnest(ops) AS op, unnest(ids) AS id, unnest(kinds) AS kind,
					unnest(names) AS name, unnest(parents) AS parent, unnest(states) AS state, unnest(queues) AS queue,
					unnest(priorities) AS priority, unnest(holders) AS holder, unnest(attempt_counts) AS attempts,
					unnest(keys) AS key, unnest(repeated_keys) AS repeated_key, unnest(delays) AS delay,
					unnest(contents) AS data, unnest(entries) AS entry
			), inserted AS (
				INSERT INTO subscriber_records_v2 (id, version, kind, name, parent, state, queue, priority, holder,
					attempts, key, data, log_bytes, created, changed, updated, due, slot, blocked)
				SELECT id, 1, coalesce(kind, ''), coalesce(name, ''), coalesce(parent, ''), coalesce(state, ''),
					coalesce(queue, ''), coalesce(priority, 0), coalesce(holder, ''), coalesce(attempts, 0), coalesce(key, ''),
					data, coalesce(octet_length(entry), 0), t.at, t.at, t.at, coalesce(t.at + delay, t.at), coalesce(t.at + delay, t.at),
					coalesce(key, '') <> '' AND (NOT own OR repeated_key IS TRUE
						OR EXISTS (SELECT FROM subscriber_records_v2 WHERE key <> '' AND NOT blocked AND key = w.key OFFSET 0)
						OR EXISTS (SELECT FROM subscriber_records_v2 WHERE blocked AND key = w.key OFFSET 0))
				FROM w, LATERAL (SELECT clock + n * interval '1 microsecond') t (at)
				WHERE op = 'create' AND n >= first AND n < first + span AND coalesce(key, '') <> ALL (busy_keys)
					-- This look saves an exception, but would make serializable transactions fail each other.
					AND (NOT own OR NOT EXISTS (SELECT FROM subscriber_records_v2 WHERE id = w.id OFFSET 0))
				-- An insert can return only its own columns, and the creation time has the position in it.
				RETURNING (extract(epoch FROM created - clock) * 1000000)::integer AS n, queue, priority, slot, blocked
			)
			SELECT applied || array_agg(n),
				places || array_agg((queue, priority, slot)::subscriber_place) FILTER (WHERE queue <> '' AND NOT blocked)
			INTO applied, places FROM inserted;
			ignored := set_config('lock_timeout', '0', true);
			first := first + span;
			span := least(span * 2, total);
		EXCEPTION WHEN lock_not_available OR unique_violation THEN
			IF span > 1 THEN
				span := (span + 7) / 8;
				CONTINUE;
			END IF;
			IF SQLSTATE = '55P03' THEN
				busy := busy || first::bigint;
				-- Later records of its key must not overtake it.
				busy_keys := array_remove(busy_keys || coalesce(keys[first], ''), '');
			END IF;
			first := first + 1;
		END;
	END LOOP;

	IF cardinality(applied) < total THEN
		SELECT coalesce(array_agg(n) FILTER (WHERE NOT may_pass), '{}'), coalesce(array_agg(n) FILTER (WHERE may_pass), '{}')
		INTO conflicts, busy FROM (
			SELECT n, n = ANY (busy) OR op = 'create' AND coalesce(key, '') = ANY (busy_keys)
				OR EXISTS (SELECT FROM subscriber_records_v2 WHERE id = w.id AND version = w.version OFFSET 0) AS may_pass
			FROM unnest(ops, ids, versions, keys) WITH ORDINALITY w (op, id, version, key, n)
			WHERE n NOT IN (SELECT unnest(applied))
		) unapplied;
	END IF;

	IF entries IS NOT NULL THEN
		INSERT INTO subscriber_log (id, version, entry)
		SELECT id, coalesce(version, 0) + 1, entry
		FROM (SELECT generate_series(1, total) AS n, unnest(ids) AS id, unnest(versions) AS version, unnest(entries) AS entry) w
		WHERE entry IS NOT NULL AND n <> ALL (conflicts) AND n <> ALL (busy);
	END IF;

	IF touched_keys IS NOT NULL AND own THEN
		places := places || subscriber_hand_on(touched_keys);
	ELSIF touched_keys IS NOT NULL THEN
		INSERT INTO subscriber_pending_keys SELECT DISTINCT unnest(touched_keys);
		PERFORM pg_notify('{{channel}}', '');
	END IF;
	IF places IS NOT NULL THEN
		-- Whatever may be due by the time of the commit is announced.
		notices := subscriber_announce(sender, places, CASE WHEN own THEN clock + interval '1 second' ELSE 'infinity' END);
	END IF;
END $$;
