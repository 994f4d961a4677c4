-- The statement of each call of release ee94b0a, cut short, and prepared as on its connections.
PREPARE get AS SELECT r.id, r.leased, r.data FROM unnest('{run:done}'::text[]) WITH ORDINALITY AS w (id, position)
	JOIN subscriber_records r ON r.id = ANY (ARRAY[w.id]);
PREPARE list AS SELECT r.id, r.leased FROM subscriber_records r WHERE kind = 'run' AND state = 'done' AND state <> ''
	ORDER BY created DESC, id DESC LIMIT 9;
PREPARE count AS SELECT count(*) FROM subscriber_records r WHERE kind = 'run' AND state = 'done' AND state <> '';
PREPARE due AS SELECT queue, due FROM subscriber_records WHERE queue <> '' AND queue >= '' ORDER BY queue, due LIMIT 1;
PREPARE claim AS UPDATE subscriber_records r SET version = version + 1, leased = true WHERE queue = 'none';
PREPARE write AS UPDATE subscriber_records r SET attempts = 0 WHERE id = 'none';
PREPARE sweep AS DELETE FROM subscriber_records WHERE id = ANY ('{none}') AND version = 0;
