-- Begins a claim's transaction, and hands on the keys that were left for it.
CREATE FUNCTION subscriber_begin_claim(sender text, claimer text, recovering boolean) RETURNS text[]
LANGUAGE plpgsql {{settings}} AS $$
DECLARE
	keys text[];
	ignored text;
BEGIN
	ignored := subscriber_own_transaction();
	ignored := subscriber_follow_clock();
	-- A recovery must wait for the claim that it recovers, which may still be running.
	IF recovering THEN
		ignored := pg_advisory_xact_lock({{holderLock}}, hashtext(claimer));
	ELSE
		ignored := pg_advisory_xact_lock_shared({{holderLock}}, hashtext(claimer));
	END IF;
	IF NOT EXISTS (SELECT FROM subscriber_pending_keys) THEN
		RETURN NULL;
	END IF;
	WITH taken AS (
		DELETE FROM subscriber_pending_keys
		WHERE ctid = ANY (ARRAY(SELECT ctid FROM subscriber_pending_keys LIMIT 10000 FOR UPDATE SKIP LOCKED))
		RETURNING key
	)
	SELECT array_agg(key) INTO keys FROM taken;
	ignored := subscriber_lock_keys(keys);
	RETURN subscriber_announce(sender, subscriber_hand_on(keys), 'infinity');
END $$;

-- Leases due records. The asks come as one array for each field. A level that
-- is named in floor_levels is searched from its floor on: see floors.go.
CREATE FUNCTION subscriber_claim(
	claimer text, lease interval, horizon interval, bytes_left bigint,
	queues text[], maxima bigint[], concurrencies bigint[], spacings interval[],
	floor_levels text[], floors timestamptz[]
) RETURNS SETOF subscriber_record LANGUAGE plpgsql {{settings}} AS $$
DECLARE
	with_log CONSTANT boolean := true;
	clock timestamptz := clock_timestamp();
	-- A lease that ends between these has only just begun.
	fresh_from CONSTANT timestamptz := clock + lease - interval '250 ms';
	fresh_until CONSTANT timestamptz := clock + lease + interval '1 s';
	level record;
	current_queue text;
	room bigint;
	next_turn timestamptz;
	earliest_turn timestamptz;
	picked tid[];
	ignored text;
BEGIN
	-- The levels come in the order of their queues' names, which keeps the queues' locks from deadlocking.
	FOR level IN
		SELECT l.queue, l.priority, ask.max, ask.concurrency, ask.spacing, head.slot AS head, head.due AS head_due, (
			SELECT slot FROM subscriber_records_v2
			WHERE {{inLevel}} AND slot BETWEEN head.slot AND clock AND due <= clock ORDER BY slot LIMIT 1
		) AS first_due
		FROM unnest(queues, maxima, concurrencies, spacings) ask (queue, max, concurrency, spacing),
		LATERAL (SELECT DISTINCT queue, priority FROM subscriber_levels WHERE queue = ask.queue) l,
		LATERAL (
			SELECT slot, due FROM subscriber_records_v2
			WHERE {{inLevel}} AND slot BETWEEN coalesce({{floor}}, '-infinity') AND clock ORDER BY slot LIMIT 1
		) head
		ORDER BY l.queue, l.priority DESC
	LOOP
		-- Leases that last are moved from the head of the level, where every claim
		-- would step over them. Under a concurrency limit all are, to be counted.
		IF level.head_due > clock AND (level.concurrency > 0 OR level.head_due NOT BETWEEN fresh_from AND fresh_until) THEN
			UPDATE subscriber_records_v2 SET slot = due WHERE ctid = ANY (ARRAY(
				SELECT ctid FROM subscriber_records_v2
				WHERE queue <> '' AND NOT blocked AND queue = level.queue AND priority = level.priority
					AND slot BETWEEN level.head AND coalesce(level.first_due, clock) AND due > clock
					AND (level.concurrency > 0 OR due NOT BETWEEN fresh_from AND fresh_until)
				FOR UPDATE SKIP LOCKED));
		END IF;
		CONTINUE WHEN level.first_due IS NULL;

		-- This is store.Ask.Admit. It runs here so that no lock is held across a round trip.
		IF level.queue IS DISTINCT FROM current_queue THEN
			current_queue := level.queue;
			room := level.max;
			IF level.concurrency > 0 OR level.spacing > interval '0' THEN
				ignored := pg_advisory_xact_lock({{queueLock}}, hashtext(level.queue));
				clock := clock_timestamp();
			END IF;
			IF level.concurrency > 0 THEN
				SELECT least(room, level.concurrency - count(*)) INTO room
				FROM (SELECT DISTINCT queue, priority FROM subscriber_levels WHERE queue = level.queue) l, LATERAL (
					SELECT FROM subscriber_records_v2
					WHERE {{inLevel}} AND slot > clock AND slot <= clock + horizon AND holder <> '' LIMIT level.concurrency
				) leases;
			END IF;
			IF level.spacing > interval '0' THEN
				earliest_turn := clock - greatest(interval '20 ms' - level.spacing, interval '0');
				next_turn := greatest(earliest_turn, (
					SELECT allowed FROM subscriber_queues
					WHERE queue = level.queue AND allowed <= clock + level.spacing + interval '1 s'));
				room := least(room, 1 + floor(extract(epoch FROM clock - next_turn) / extract(epoch FROM level.spacing)));
			END IF;
		END IF;
		CONTINUE WHEN room <= 0;

		-- Each level gets one record at least, so that large ones cannot starve other queues.
		SELECT array_agg(address), bytes_left - coalesce(sum(size), 0) INTO picked, bytes_left FROM (
			SELECT address, size, sum(size::integer) OVER (ROWS UNBOUNDED PRECEDING) AS running FROM (
				SELECT ctid AS address, least(log_bytes + coalesce(octet_length(data), 0), 1 << 30) AS size
				FROM subscriber_records_v2
				WHERE queue <> '' AND NOT blocked AND queue = level.queue AND priority = level.priority
					AND slot BETWEEN level.first_due AND clock AND due <= clock
				ORDER BY slot, created LIMIT room FOR UPDATE SKIP LOCKED
			) locked
		) sized WHERE running - size < greatest(bytes_left, 1);
		CONTINUE WHEN picked IS NULL;

		-- One scan is quicker than one for each row, but it returns them in the table's order.
		IF picked = ARRAY(SELECT unnest(picked) ORDER BY 1) THEN
			RETURN QUERY {{lease}} WHERE ctid = ANY (picked) RETURNING {{record}};
		ELSE
			RETURN QUERY {{lease}} FROM unnest(picked) address WHERE r.ctid = address RETURNING {{record}};
		END IF;

		room := room - cardinality(picked);
		IF level.spacing > interval '0' THEN
			next_turn := next_turn + cardinality(picked) * level.spacing;
			INSERT INTO subscriber_queues VALUES (level.queue, next_turn) ON CONFLICT (queue) DO UPDATE SET allowed = next_turn;
		END IF;
	END LOOP;
END $$;

-- Renews and returns what a claim has leased.
CREATE FUNCTION subscriber_recover(claimer text, lease interval, horizon interval, queues text[], keep_due boolean)
RETURNS SETOF subscriber_record LANGUAGE plpgsql {{settings}} AS $$
DECLARE
	with_log CONSTANT boolean := true;
	clock CONSTANT timestamptz := clock_timestamp();
BEGIN
	RETURN QUERY UPDATE subscriber_records_v2 r SET updated = clock,
		due = CASE WHEN keep_due THEN r.due ELSE clock + lease END,
		slot = CASE WHEN keep_due THEN r.slot ELSE clock + lease END
	FROM (
		SELECT held.address FROM (SELECT DISTINCT queue, priority FROM subscriber_levels WHERE queue = ANY (queues)) l, LATERAL (
			SELECT ctid AS address, created FROM subscriber_records_v2
			WHERE {{inLevel}} AND slot <= clock + horizon AND holder = claimer FOR UPDATE SKIP LOCKED
		) held
		ORDER BY l.priority DESC, held.created OFFSET 0
	) found
	WHERE r.ctid = found.address
	RETURNING {{record}};
END $$;

-- Describes each level under the prefix: the slot of its first record, the
-- effort of finding that, in index entries, and when a record is due. A level
-- with a floor is searched only up to lookahead.
CREATE FUNCTION subscriber_next(prefix text, lookahead interval, floor_levels text[], floors timestamptz[])
RETURNS TABLE (queue_name text, queue_priority integer, head timestamptz, effort bigint, next_due timestamptz, next_turn timestamptz)
LANGUAGE plpgsql {{settings}} AS $$
DECLARE
	clock CONSTANT timestamptz := clock_timestamp();
	claimable CONSTANT oid := 'subscriber_claimable'::regclass;
BEGIN
	RETURN QUERY
	SELECT l.queue, l.priority, l.head, l.effort_after - l.effort_before,
		CASE WHEN l.head <= clock THEN coalesce(
			(SELECT due FROM subscriber_records_v2 WHERE {{inLevel}} AND slot BETWEEN l.head AND clock AND due <= clock ORDER BY slot LIMIT 1),
			least(
				(SELECT min(due) FROM subscriber_records_v2 WHERE {{inLevel}} AND slot BETWEEN l.head AND clock),
				(SELECT slot FROM subscriber_records_v2 WHERE {{inLevel}} AND slot > clock AND slot <= l.until ORDER BY slot LIMIT 1))
		) ELSE l.head END,
		CASE WHEN l.head IS NOT NULL THEN (SELECT allowed FROM subscriber_queues WHERE queue = l.queue) END
	FROM (
		SELECT l.queue, l.priority, l.until,
			{{effort}} AS effort_before,
			(SELECT slot FROM subscriber_records_v2 WHERE {{inLevel}} AND slot BETWEEN l.since AND l.until ORDER BY slot LIMIT 1) AS head,
			{{effort}} AS effort_after
		FROM (
			SELECT queue, priority, coalesce({{floor}}, '-infinity') AS since,
				CASE WHEN {{floor}} IS NULL THEN 'infinity' ELSE clock + lookahead END AS until
			FROM subscriber_levels l WHERE queue >= prefix AND starts_with(queue, prefix) GROUP BY queue, priority
		) l OFFSET 0
	) l;
END $$;
