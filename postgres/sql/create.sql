-- The tables that an empty database needs, and that one in format 1 has already.
CREATE TABLE subscriber_schema (version integer PRIMARY KEY);
INSERT INTO subscriber_schema VALUES (2);

-- The next allowed time of each queue with a rate.
CREATE TABLE subscriber_queues (
	queue   text COLLATE "C" PRIMARY KEY,
	allowed timestamptz NOT NULL
);
