package postgres

import (
	"context"
	"fmt"

	"github.com/jackc/pgx/v5"

	"github.com/subscriber/subscriber/store"
)

const schemaVersion = 1

// A patch changes no indexed column, and the fill factor leaves room for a
// larger copy of every row on its page, so patches touch no index.
//
// The predicates of the three listing indexes do not imply one another. A query
// repeats one of them, and that leaves the planner no wrong index to choose.
const schema = `
CREATE TABLE subscriber_schema (version integer PRIMARY KEY);

CREATE TABLE subscriber_records (
	version  bigint NOT NULL,
	attempts bigint NOT NULL,
	due      timestamptz NOT NULL,
	created  timestamptz NOT NULL,
	updated  timestamptz NOT NULL,
	leased   boolean NOT NULL,
	id       text COLLATE "C" PRIMARY KEY,
	kind     text COLLATE "C" NOT NULL,
	name     text COLLATE "C" NOT NULL,
	parent   text COLLATE "C" NOT NULL,
	state    text COLLATE "C" NOT NULL,
	queue    text COLLATE "C" NOT NULL,
	data     bytea
) WITH (fillfactor = 40, autovacuum_vacuum_scale_factor = 0.01, autovacuum_vacuum_threshold = 1000);

CREATE INDEX subscriber_by_queue ON subscriber_records (queue, due, created) WHERE ` + inQueue + `;
CREATE INDEX subscriber_by_state ON subscriber_records (kind, state, created, id) WHERE ` + inState + `;
CREATE INDEX subscriber_by_name ON subscriber_records (name, kind, state, created, id) WHERE ` + inName + `;
CREATE INDEX subscriber_by_parent ON subscriber_records (parent, kind, state, created, id) WHERE ` + inParent + `;

CREATE TABLE subscriber_queues (
	queue   text COLLATE "C" PRIMARY KEY,
	allowed timestamptz NOT NULL
);

DO $$ BEGIN
	ALTER TABLE subscriber_records ALTER data SET COMPRESSION lz4;
EXCEPTION WHEN feature_not_supported THEN -- a server built without it keeps its slower default
END $$`

const (
	inQueue  = `queue <> ''`
	inState  = `state <> ''`
	inName   = `name <> '' AND octet_length(state) > 0`
	inParent = `parent <> '' AND octet_length(state) > 0`
)

// The first keys of the store's advisory locks.
const (
	schemaLock int32 = 0x73756273 + iota
	queueLock
)

// ensureSchema runs on each new connection.
func ensureSchema(ctx context.Context, conn *pgx.Conn) error {
	return pgx.BeginTxFunc(ctx, conn, pgx.TxOptions{IsoLevel: pgx.ReadCommitted}, func(tx pgx.Tx) error {
		var exists bool
		b := new(pgx.Batch)
		b.Queue(dropStalled)
		b.Queue(`SELECT pg_advisory_xact_lock($1, 0)`, schemaLock)
		scan(b.Queue(`SELECT to_regclass('subscriber_schema') IS NOT NULL`), &exists)
		if err := tx.SendBatch(ctx, b).Close(); err != nil {
			return err
		}
		if !exists {
			_, err := tx.Exec(ctx, fmt.Sprintf("%s; INSERT INTO subscriber_schema VALUES (%d)", schema, schemaVersion))
			return err
		}
		var version int
		if err := tx.QueryRow(ctx, `SELECT max(version) FROM subscriber_schema`).Scan(&version); err != nil {
			return err
		}
		if version > schemaVersion {
			return fmt.Errorf("%w: the schema has version %d, and this release knows only %d", store.ErrRefused, version, schemaVersion)
		}
		return nil
	})
}
