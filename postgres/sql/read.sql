-- A record as the store returns it.
CREATE TYPE subscriber_record AS (
	id text COLLATE "C", version bigint, kind text COLLATE "C", name text COLLATE "C", parent text COLLATE "C",
	state text COLLATE "C", queue text COLLATE "C", priority integer, holder text COLLATE "C", attempts bigint,
	key text COLLATE "C", blocked boolean, due timestamptz, created timestamptz, changed timestamptz, updated timestamptz,
	data bytea, log bytea[]
);

CREATE FUNCTION subscriber_get(ids text[], with_log boolean) RETURNS SETOF subscriber_record
LANGUAGE plpgsql STABLE {{settings}} AS $$
BEGIN
	RETURN QUERY SELECT {{record}} FROM subscriber_records_v2 r WHERE id = ANY (ids);
END $$;

CREATE FUNCTION subscriber_backlogs(prefix text) RETURNS TABLE (queue_name text, records bigint, oldest timestamptz)
LANGUAGE plpgsql STABLE {{settings}} AS $$
BEGIN
	RETURN QUERY SELECT queue, count(*), min(created) FROM (
		SELECT queue, created FROM subscriber_records_v2
		WHERE queue <> '' AND NOT blocked
			AND queue = ANY (ARRAY(SELECT queue FROM subscriber_levels WHERE starts_with(queue, prefix)))
		UNION ALL
		SELECT queue, created FROM subscriber_records_v2 WHERE blocked AND queue <> '' AND starts_with(queue, prefix)
	) queued GROUP BY queue;
END $$;
