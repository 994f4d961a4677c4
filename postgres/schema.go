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
		SET jit = off SET work_mem = '32MB' SET lock_timeout = 0`,
	"{{record}}", recordColumns,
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

// A setup is one attempt to create or migrate the schema.
type setup struct {
	done chan struct{}
	err  error
}

// ready waits until the schema is current. The work goes on when ctx ends,
// since a migration may take longer than any caller waits.
func (s *Store) ready(ctx context.Context) error {
	s.mu.Lock()
	if s.setup == nil {
		s.setup = &setup{done: make(chan struct{})}
		go s.runSetup(s.setup)
	}
	attempt := s.setup
	s.mu.Unlock()
	select {
	case <-attempt.done:
		return attempt.err
	case <-s.open.Done():
		return errClosed
	case <-ctx.Done():
		return fmt.Errorf("still connecting, or migrating the schema: %w", context.Cause(ctx))
	}
}

func (s *Store) runSetup(attempt *setup) {
	attempt.err = s.ensureSchema()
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

// besideOldTables makes a migration create its tables where the old ones are.
const besideOldTables = `SELECT set_config('search_path', relnamespace::regnamespace::text, true)
FROM pg_class WHERE oid = 'subscriber_schema'::regclass;`

func (s *Store) ensureSchema() error {
	ctx, cancel := context.WithTimeout(s.open, setupTimeout)
	defer cancel()
	conn, _, err := s.acquire(ctx)
	if err != nil {
		return err
	}
	defer conn.Release()
	version, err := lockedVersion(ctx, conn.Conn())
	switch {
	case err != nil:
		return fmt.Errorf("checking the schema, which another process may be migrating: %w", err)
	case version > schemaVersion:
		return fmt.Errorf("%w: the schema has version %d, and this release knows only %d", store.ErrRefused, version, schemaVersion)
	case version == 0:
		return run(ctx, conn.Conn(), script("create", "tables", "indexes", "read", "keys", "write", "claim")+"COMMIT")
	case version == 1:
		return migrate(conn.Hijack())
	default:
		return run(ctx, conn.Conn(), "COMMIT")
	}
}

// lockedVersion returns 0 for an empty database, and leaves the transaction open.
func lockedVersion(ctx context.Context, conn *pgx.Conn) (version int, err error) {
	if err := run(ctx, conn, lockSchema); err != nil {
		return 0, err
	}
	var exists bool
	err = conn.QueryRow(ctx, `SELECT to_regclass('subscriber_schema') IS NOT NULL`, pgx.QueryExecModeExec).Scan(&exists)
	if err != nil || !exists {
		return 0, err
	}
	err = conn.QueryRow(ctx, `SELECT max(version) FROM subscriber_schema`, pgx.QueryExecModeExec).Scan(&version)
	return version, err
}

// migrate sends the whole migration with its commit at once, and never cancels
// it. So the server finishes it even if this process is a command that exits.
func migrate(conn *pgx.Conn) error {
	ctx := context.Background()
	defer conn.Close(ctx)
	err := run(ctx, conn, besideOldTables+script("tables", "read", "keys", "write", "claim", "migrate", "indexes")+"COMMIT")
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
