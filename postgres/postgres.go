// Package postgres is a [store.Store] on PostgreSQL 14 or later, for workers on
// several machines.
package postgres

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"strings"
	"sync"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/subscriber/subscriber/internal/wake"
	"github.com/subscriber/subscriber/store"
)

// A Store keeps records in a PostgreSQL database. All processes that use the
// same database and search path share them.
type Store struct {
	url      string
	sender   string // tells this store's notifications from others'
	watchers wake.Watchers
	open     context.Context // ends with Close
	close    context.CancelFunc

	mu   sync.Mutex
	pool *pgxpool.Pool
}

var _ store.Store = (*Store)(nil)

// New returns a store for a URL such as postgres://user:password@host/database.
// It connects, and creates its tables, on first use.
func New(url string) *Store {
	s := &Store{url: url, sender: rand.Text()}
	s.open, s.close = context.WithCancel(context.Background())
	return s
}

// Close implements [store.Store].
func (s *Store) Close() error {
	s.close()
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.pool != nil {
		s.pool.Close()
	}
	return nil
}

func (s *Store) connections() (*pgxpool.Pool, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.open.Err() != nil {
		return nil, errors.New("the store is closed")
	}
	if s.pool != nil {
		return s.pool, nil
	}
	config, err := parseURL(s.url)
	if err != nil {
		return nil, fmt.Errorf("the URL is %w: %w", store.ErrRefused, err)
	}
	config.AfterConnect = ensureSchema
	config.PingTimeout = cmp.Or(config.PingTimeout, 3*time.Second)
	config.ConnConfig.ConnectTimeout = cmp.Or(config.ConnConfig.ConnectTimeout, 10*time.Second)
	s.pool, err = pgxpool.NewWithConfig(s.open, config)
	return s.pool, err
}

// parseURL never quotes the URL: in a malformed one, any part may be the password.
func parseURL(url string) (*pgxpool.Config, error) {
	scheme, rest, found := strings.Cut(strings.TrimSpace(url), "://")
	if !found || scheme != "postgres" && scheme != "postgresql" {
		return nil, errors.New("it must begin with postgres://")
	}
	const escape = "special characters in the password must be percent-encoded"
	if path, _, _ := strings.Cut(rest[strings.IndexAny(rest, "@/")+1:], "?"); strings.Contains(path, "@") {
		return nil, errors.New("it has a stray @; " + escape)
	}
	config, err := pgxpool.ParseConfig(scheme + "://" + rest)
	if bad, ok := errors.AsType[*pgconn.ParseConfigError](err); ok {
		bad.ConnString = ""
		cause, _, _ := strings.Cut(strings.TrimPrefix(bad.Error(), "cannot parse ``: "), " (")
		return nil, fmt.Errorf("%s (%s)", cause, escape)
	}
	return config, err
}

// use lends do a connection. One that is left inside a transaction is closed.
func (s *Store) use(ctx context.Context, do func(*pgx.Conn) error) error {
	pool, err := s.connections()
	if err != nil {
		return explain(err)
	}
	return explain(pool.AcquireFunc(ctx, func(c *pgxpool.Conn) error {
		err := do(c.Conn())
		if c.Conn().IsClosed() && ctx.Err() == nil {
			pool.Reset() // after a restart, each of the others would fail a call too
		}
		return err
	}))
}

func explain(err error) error {
	if err == nil {
		return nil
	}
	if answer, ok := errors.AsType[*pgconn.PgError](err); ok {
		switch answer.Code {
		case "28000", "28P01", // role or password
			"3D000", "3F000", // no such database or schema
			"42501", // privileges
			"42704": // an unknown setting in the URL
			return fmt.Errorf("postgres: %w: %w", store.ErrRefused, err)
		}
	}
	return fmt.Errorf("postgres: %w", err)
}

// settings make every statement run on its index, with one plan, whatever the
// table's statistics say: a plan made for an empty table must suit a full one.
// They last for one transaction, so they never reach a pooler's other clients.
const settings = `SELECT
	set_config('plan_cache_mode', 'force_generic_plan', true),
	set_config('enable_seqscan', 'off', true),
	set_config('enable_bitmapscan', 'off', true),
	set_config('jit', 'off', true),
	CASE current_setting('synchronous_commit') WHEN 'off' THEN set_config('synchronous_commit', 'on', true) END`

func begin() *pgx.Batch {
	b := new(pgx.Batch)
	b.Queue("BEGIN ISOLATION LEVEL READ COMMITTED")
	b.Queue(settings)
	return b
}

// commit runs a batch from begin in one round trip.
func (s *Store) commit(ctx context.Context, b *pgx.Batch) error {
	b.Queue("COMMIT")
	return s.use(ctx, func(conn *pgx.Conn) error { return conn.SendBatch(ctx, b).Close() })
}
