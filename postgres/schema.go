package postgres

import (
	"context"
	"embed"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"

	"github.com/subscriber/subscriber/store"
)

const (
	schemaVersion = 2
	setupTimeout  = 10 * time.Second
)

// Writes and claims are functions in the database. So each is one round trip,
// the server keeps their plans even behind a pooler, and their settings end
// when they return. A change to these files needs a new schemaVersion.
//
//go:embed sql/*.sql
var scripts embed.FS

// The first keys of the store's advisory locks.
const (
	schemaLock = "1937072755" // format 1 takes it too
	queueLock  = "1937072756"
	keyLock    = "1937072757"
	holderLock = "1937072758"
)

// recordColumns is a row r as a subscriber_record, in the order of [fields].
const recordColumns = `r.id, r.version, r.kind, r.name, r.parent, r.state, r.queue, r.priority, r.holder, r.attempts,
	r.key, r.blocked, r.due, r.created, r.changed, r.updated, r.data,
	CASE WHEN with_log AND r.log_bytes > 0 THEN ARRAY(SELECT entry FROM subscriber_log e WHERE e.id = r.id ORDER BY e.version) END`

// fragments fills in what the scripts have in common.
var fragments = strings.NewReplacer(
	// Every statement runs on its index, with one plan, whatever the statistics
	// say: a plan that was made for an empty table must suit a full one.
	"{{settings}}", `SET plan_cache_mode = force_generic_plan SET enable_seqscan = off SET enable_bitmapscan = off
		SET enable_hashjoin = off SET enable_mergejoin = off SET enable_memoize = off SET enable_material = off
		SET jit = off SET work_mem = '32MB' SET lock_timeout = 0 SET search_path FROM CURRENT`,
	"{{record}}", recordColumns,
	"{{lease}}", `UPDATE subscriber_records_v2 r SET
		version = version + 1, attempts = attempts + 1, holder = claimer, updated = clock, due = clock + lease,
		slot = CASE WHEN level.concurrency > 0 THEN clock + lease ELSE slot END`,
	"{{inLevel}}", `queue <> '' AND NOT blocked AND queue = l.queue AND priority = l.priority`,
	"{{floor}}", `floors[array_position(floor_levels, l.priority || ' ' || l.queue)]`,
	// Reading a page of entries that are known to be dead costs about as much as 20 that are not.
	"{{effort}}", `pg_stat_get_xact_tuples_returned(claimable) + 20 * pg_stat_get_xact_blocks_fetched(claimable)`,
	"{{channel}}", channel,
	"{{queueLock}}", queueLock,
	"{{keyLock}}", keyLock,
	"{{holderLock}}", holderLock,
)

func script(names ...string) string {
	var all strings.Builder
	for _, name := range names {
		text, err := scripts.ReadFile("sql/" + name + ".sql")
		if err != nil {
			panic(err) // the names are constants
		}
		all.Write(text)
	}
	return fragments.Replace(all.String())
}

// A database is what the store has learnt of its own.
type database struct {
	schema string // where the tables are, quoted for SQL
	direct bool   // there is no pooler in between
}

// A setup is one attempt to create or migrate the schema.
type setup struct {
	done chan struct{}
	db   database
	err  error
}

// ready waits until the tables are current. The work goes on when ctx ends,
// since a migration may take longer than any caller waits.
func (s *Store) ready(ctx context.Context) (database, error) {
	s.mu.Lock()
	if s.setup == nil {
		s.setup = &setup{done: make(chan struct{})}
		go s.runSetup(s.setup)
	}
	attempt := s.setup
	s.mu.Unlock()
	select {
	case <-attempt.done:
		return attempt.db, attempt.err
	case <-s.open.Done():
		return database{}, errClosed
	case <-ctx.Done():
		return database{}, fmt.Errorf("still connecting, or migrating the schema: %w", context.Cause(ctx))
	}
}

func (s *Store) runSetup(attempt *setup) {
	attempt.db, attempt.err = s.ensureSchema()
	if attempt.err != nil {
		s.forgetSchema()
	}
	close(attempt.done)
}

// forgetSchema makes the next call check the schema again.
func (s *Store) forgetSchema() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.setup = nil
}

// lockSchema begins a transaction that no setting of the role can cut short,
// and that the server ends if its client stalls.
const lockSchema = `BEGIN ISOLATION LEVEL READ COMMITTED;
SET LOCAL statement_timeout = 0;
SET LOCAL lock_timeout = 0;
SET LOCAL idle_in_transaction_session_timeout = '5s';
SELECT pg_advisory_xact_lock(` + schemaLock + `, 0)`

// enterSchema narrows the search path to the schema that has the tables, or else to the one that will.
// The functions keep that path, so they work in a program's transaction whatever its own is.
const enterSchema = `SELECT tables.oid IS NOT NULL, pg_backend_pid(),
	set_config('search_path', coalesce(relnamespace::regnamespace::text, quote_ident(current_schema()), ''), true)
FROM to_regclass('subscriber_schema') name LEFT JOIN pg_class tables ON tables.oid = name`

func functions() string { return script("read", "clock", "keys", "write", "claim") }

func (s *Store) ensureSchema() (database, error) {
	ctx, cancel := context.WithTimeout(s.open, setupTimeout)
	defer cancel()
	conn, _, err := s.acquire(ctx)
	if err != nil {
		return database{}, err
	}
	defer conn.Release()
	db, version, err := lockedVersion(ctx, conn.Conn())
	switch {
	case err != nil:
		err = fmt.Errorf("checking the schema, which another process may be migrating: %w", err)
	case version > schemaVersion:
		err = fmt.Errorf("%w: the schema has version %d, and this release knows only %d", store.ErrRefused, version, schemaVersion)
	case version == 0:
		err = run(ctx, conn.Conn(), script("create", "tables", "indexes")+functions()+"COMMIT")
	case version == 1:
		err = migrate(conn.Hijack())
	default:
		err = run(ctx, conn.Conn(), "COMMIT")
	}
	return db, err
}

// lockedVersion returns the version 0 for an empty database, and leaves the transaction open.
func lockedVersion(ctx context.Context, conn *pgx.Conn) (db database, version int, err error) {
	if err := run(ctx, conn, lockSchema); err != nil {
		return db, 0, err
	}
	var exists bool
	var pid int64
	err = conn.QueryRow(ctx, enterSchema, pgx.QueryExecModeExec).Scan(&exists, &pid, &db.schema)
	db.direct = pid == int64(conn.PgConn().PID()) // a pooler makes up the ID that it gives its clients
	if err == nil && exists {
		err = conn.QueryRow(ctx, `SELECT max(version) FROM subscriber_schema`, pgx.QueryExecModeExec).Scan(&version)
	}
	return db, version, err
}

// migrate sends the whole migration with its commit at once, and never cancels
// it. So the server finishes it even if this process is a command that exits.
func migrate(conn *pgx.Conn) error {
	ctx := context.Background()
	defer conn.Close(ctx)
	err := run(ctx, conn, script("tables")+functions()+script("migrate", "indexes")+"COMMIT")
	if answer, ok := errors.AsType[*pgconn.PgError](err); ok && answer.Code == noPrivilege {
		return fmt.Errorf("the tables are in format 1, and only their owner can migrate them, so connect once as that role: %w", err)
	}
	if err != nil {
		return fmt.Errorf("migrating from format 1: %w", err)
	}
	return nil
}

func run(ctx context.Context, conn *pgx.Conn, statements string) error {
	return conn.PgConn().Exec(ctx, statements).Close()
}
