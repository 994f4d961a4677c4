package bench

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"testing"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/subscriber/subscriber/internal/testenv"
)

// newDatabase returns an empty database on the server, or a path if that is nil.
// Removing it spares the next round its vacuums and unwritten pages.
func newDatabase(b *testing.B, server *testenv.PostgresServer) (database string, remove func()) {
	check := func(err error) {
		if err != nil {
			b.Fatal(err)
		}
	}
	if server == nil {
		dir := b.TempDir()
		return filepath.Join(dir, "bench.db"), func() { check(os.RemoveAll(dir)) }
	}
	database = server.Database(b)
	config, err := pgx.ParseConfig(database)
	check(err)
	name := config.Database
	config.Database = "postgres"
	return database, func() {
		conn, err := pgx.ConnectConfig(b.Context(), config)
		check(err)
		defer conn.Close(b.Context())
		_, err = conn.Exec(b.Context(), "DROP DATABASE "+pgx.Identifier{name}.Sanitize()+" WITH (FORCE)")
		check(err)
	}
}

// peerSQLite opens the file with our own cache and checkpoint sizes. A single
// connection is River's advice, and spares DBOS the sleeps of SQLite's busy handler.
func peerSQLite(r *round) (*sql.DB, error) {
	db, err := sql.Open(peerDriver, "file:"+r.task.Database+"?_txlock=immediate"+peerDriverOptions)
	if err != nil {
		return nil, err
	}
	db.SetMaxOpenConns(1)
	r.durable = func() error {
		const full, cacheSize = 2, -16384 // another size means that the connection was replaced
		var journal string
		var synchronous, cache int
		err := db.QueryRowContext(r.ctx, "SELECT * FROM pragma_journal_mode, pragma_synchronous, pragma_cache_size").Scan(&journal, &synchronous, &cache)
		if err == nil && (journal != "wal" || synchronous != full || cache != cacheSize) {
			err = fmt.Errorf("journal_mode is %s, synchronous %d and cache_size %d", journal, synchronous, cache)
		}
		return err
	}
	_, err = db.ExecContext(r.ctx, `PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL;
		PRAGMA cache_size = -16384; PRAGMA wal_autocheckpoint = 4000; PRAGMA temp_store = MEMORY`)
	return db, err
}

func transactSQL(ctx context.Context, db *sql.DB, do func(*sql.Tx) error) error {
	tx, err := db.BeginTx(ctx, nil)
	if err != nil {
		return err
	}
	if err := do(tx); err != nil {
		return errors.Join(err, tx.Rollback())
	}
	return tx.Commit()
}

func peerPostgres(r *round, connections int32) (*pgxpool.Pool, error) {
	config, err := pgxpool.ParseConfig(r.task.Database)
	if err != nil {
		return nil, err
	}
	config.MaxConns = connections
	pool, err := pgxpool.NewWithConfig(r.ctx, config)
	if err != nil {
		return nil, err
	}
	r.durable = func() error { return postgresDurable(r.ctx, pool) }
	// Logging in is slow, so every connection is made before the clock starts.
	for range connections {
		conn, err := pool.Acquire(r.ctx)
		if err != nil {
			return nil, err
		}
		defer conn.Release()
	}
	return pool, nil
}

func postgresDurable(ctx context.Context, pool *pgxpool.Pool) error {
	var fsync, commit string
	err := pool.QueryRow(ctx, "SELECT current_setting('fsync'), current_setting('synchronous_commit')").Scan(&fsync, &commit)
	if err == nil && (fsync != "on" || commit != "on") {
		err = fmt.Errorf("fsync is %s and synchronous_commit is %s", fsync, commit)
	}
	return err
}
