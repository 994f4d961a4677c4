-- No predicate here implies another. A query repeats one of them, and that
-- leaves the planner no wrong index to choose.
ALTER TABLE subscriber_records_v2 ADD PRIMARY KEY (id);

CREATE INDEX subscriber_claimable ON subscriber_records_v2 (queue, priority, slot, created)
WHERE queue <> '' AND NOT blocked;

CREATE UNIQUE INDEX subscriber_key_holders ON subscriber_records_v2 (key) WHERE key <> '' AND NOT blocked;
CREATE INDEX subscriber_key_waiters ON subscriber_records_v2 (key, created) WHERE blocked;

CREATE INDEX subscriber_by_state ON subscriber_records_v2
	(kind, (CASE WHEN blocked THEN 'waiting' ELSE state END), changed, id)
WHERE state <> '';

CREATE INDEX subscriber_by_name ON subscriber_records_v2
	(name, kind, (CASE WHEN blocked THEN 'waiting' ELSE state END), changed, id)
WHERE name <> '' AND octet_length(state) > 0;

CREATE INDEX subscriber_by_parent ON subscriber_records_v2
	(parent, kind, (CASE WHEN blocked THEN 'waiting' ELSE state END), changed, id)
WHERE parent <> '' AND octet_length(state) > 0;

CREATE INDEX subscriber_levels_by_queue ON subscriber_levels (queue, priority);
