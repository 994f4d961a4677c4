-- Patches and claims change no indexed column, and the fill factor leaves room
-- for a second copy of every row on its page, so neither touches an index.
--
-- That is why the queues are indexed by slot and not by due. The two are equal,
-- except that a new lease leaves slot as it was: most records are gone again
-- within milliseconds. A later claim brings the slots of the rest up to date.
CREATE TABLE subscriber_records_v2 (
	version   bigint NOT NULL,
	attempts  bigint NOT NULL,
	log_bytes bigint NOT NULL,
	due       timestamptz NOT NULL,
	slot      timestamptz NOT NULL,
	created   timestamptz NOT NULL,
	changed   timestamptz NOT NULL,
	updated   timestamptz NOT NULL,
	priority  integer NOT NULL,
	blocked   boolean NOT NULL,
	id        text COLLATE "C" NOT NULL,
	queue     text COLLATE "C" NOT NULL,
	key       text COLLATE "C" NOT NULL,
	kind      text COLLATE "C" NOT NULL,
	name      text COLLATE "C" NOT NULL,
	parent    text COLLATE "C" NOT NULL,
	state     text COLLATE "C" NOT NULL,
	holder    text COLLATE "C" NOT NULL,
	data      bytea
) WITH (fillfactor = 40, autovacuum_vacuum_scale_factor = 0.01, autovacuum_vacuum_threshold = 1000);

-- An entry has the version that its write gave the record. It is stored in its row if it fits in a page.
CREATE TABLE subscriber_log (
	version bigint,
	id      text COLLATE "C",
	entry   bytea NOT NULL,
	PRIMARY KEY (id, version)
) WITH (toast_tuple_target = 8160, autovacuum_vacuum_scale_factor = 0.05);

-- A level is one priority of one queue. This table has every level that was
-- ever used, so that a claim need not search for them among deleted records.
-- It allows duplicates, since a unique index would make writers wait for each other.
CREATE TABLE subscriber_levels (
	priority integer NOT NULL,
	queue    text COLLATE "C" NOT NULL
);

-- The keys that the next claim must give a holder, if they have none.
CREATE TABLE subscriber_pending_keys (key text COLLATE "C" NOT NULL)
WITH (autovacuum_vacuum_scale_factor = 0, autovacuum_vacuum_threshold = 1000);

-- One row, with the time of a recent write, which shows if the clock is set back.
CREATE TABLE subscriber_clock (latest timestamptz NOT NULL);
INSERT INTO subscriber_clock VALUES (now());

-- Without this, a database that publishes all its tables would refuse to change their rows.
ALTER TABLE subscriber_clock REPLICA IDENTITY FULL;
ALTER TABLE subscriber_pending_keys REPLICA IDENTITY FULL;

-- Where a write has put a record.
CREATE TYPE subscriber_place AS (queue text COLLATE "C", priority integer, slot timestamptz);

DO $$ BEGIN
	ALTER TABLE subscriber_records_v2 ALTER data SET COMPRESSION lz4;
	ALTER TABLE subscriber_log ALTER entry SET COMPRESSION lz4;
EXCEPTION WHEN feature_not_supported THEN -- a server built without it keeps its slower default
END $$;
