// Package postgres keeps runs, dead letters and queues in PostgreSQL 14 or later,
// for workers on several machines. It works through PgBouncer too.
//
// A program can start runs, signal them and send messages in its own
// transactions, with [Store.Tx] or [Store.SQLTx]. A step can write to the
// database in the transaction that records it as done: see [Store.Begin].
package postgres

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"

	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/subscriber/subscriber/internal/groupcommit"
	"github.com/subscriber/subscriber/internal/wake"
	"github.com/subscriber/subscriber/store"
)

// commitsInFlight lets batches overlap their round trips and syncs. More would only make them smaller.
const commitsInFlight = 3

var errClosed = errors.New("the store is closed")

// A Store keeps records in a PostgreSQL database. All processes that use the
// same database and search path share them.
type Store struct {
	url         string
	programPool *pgxpool.Pool // nil if the store has a URL
	sender      string        // tells this store's notifications from others'
	committer   *groupcommit.Committer
	floors      floors
	watchers    wake.Watchers
	listener    listener
	listening   atomic.Int32    // the connections that hear notifications
	open        context.Context // ends with Close
	close       context.CancelFunc

	mu    sync.Mutex
	pools pools
	setup *setup // nil until the first call, and after a failure
}

var _ store.Store = (*Store)(nil)

// New returns a store for a URL such as postgres://user:password@host/database.
// It connects, and creates or migrates its tables, on first use.
func New(url string) *Store {
	s := &Store{url: url, sender: rand.Text()}
	s.committer = groupcommit.New(s.commitBatch, commitsInFlight)
	s.open, s.close = context.WithCancel(context.Background())
	return s
}

// FromPool returns a store that uses the program's pool, which Close leaves open.
// With the pool's settings it opens a connection of its own for notifications,
// and up to two more while the pool has none free.
func FromPool(pool *pgxpool.Pool) *Store {
	s := New("")
	s.programPool = pool
	return s
}

// Close implements [store.Store].
func (s *Store) Close() error {
	s.close()
	s.mu.Lock()
	p := s.pools
	s.mu.Unlock()
	if p.own == nil {
		return nil
	}
	p.own.Close()
	if s.programPool == nil {
		// Closing a pool waits for its connections, and a step that ignores its context may keep one.
		go p.steps.Close()
	}
	return nil
}

const noPrivilege = "42501"

// explain names the store in an error, and marks one that trying again will not cure.
func explain(err error) error {
	if err == nil {
		return nil
	}
	if answer, ok := errors.AsType[*pgconn.PgError](err); ok {
		switch answer.Code {
		case "28000", "28P01", // role or password
			"3D000", "3F000", // no such database or schema
			noPrivilege,
			"2BP01", // a view of the program's depends on a table that a migration drops
			"42704": // an unknown setting in the URL
			return fmt.Errorf("postgres: %w: %w", store.ErrRefused, err)
		}
	}
	return fmt.Errorf("postgres: %w", err)
}
