// Package sqlite is the embedded store and queue: one file, no server, and safe
// for several processes on one machine. Every commit is synced to disk.
//
// The file must be on a local disk, since SQLite's write-ahead log needs shared memory.
package sqlite

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/ncruces/go-sqlite3"

	"github.com/subscriber/subscriber"
	"github.com/subscriber/subscriber/internal/storeio"
	"github.com/subscriber/subscriber/internal/storequeue"
	"github.com/subscriber/subscriber/internal/wake"
)

// A Store is a [store.Store] in a SQLite file.
type Store struct {
	path     string
	messages *storeio.Writer // shared by the queues, so that a response and an ack can share a commit
	watchers wake.Watchers
	polling  chan struct{}

	// Each slot holds a connection, or nil until one is needed. Readers have
	// their own so that a long listing never delays a commit.
	writer, readers chan *conn
	closed          context.Context
	close           context.CancelFunc
}

// New returns the store in a file. The file, with mode 0600, and its directory are created on first use.
func New(path string) *Store {
	s := &Store{path: path, polling: make(chan struct{}, 1), writer: slots(1), readers: slots(3)}
	s.messages = storeio.NewWriter(s)
	s.closed, s.close = context.WithCancel(context.Background())
	return s
}

func slots(n int) chan *conn {
	c := make(chan *conn, n)
	for range n {
		c <- nil
	}
	return c
}

// Queue returns a durable queue in the store's file. A message of up to 16 MiB
// stays until it is acked, and is redelivered at most 15 s after its receiver dies.
func (s *Store) Queue(name string) subscriber.Queue {
	return storequeue.New(s, s.messages, subscriber.QueueInfo{System: "sqlite", Name: name}, storequeue.Lease)
}

// use lends a connection to do.
func (s *Store) use(ctx context.Context, pool chan *conn, do func(*conn) error) (err error) {
	var c *conn
	select {
	case c = <-pool:
	case <-ctx.Done():
		return fmt.Errorf("sqlite %s is busy: %w", s.path, ctx.Err())
	case <-s.closed.Done():
		return fmt.Errorf("sqlite %s is closed", s.path)
	}
	defer func() { pool <- c }()
	if c == nil {
		c, err = open(ctx, s.path)
	}
	if err == nil {
		c.ctx = ctx
		err = do(c)
	}
	if errors.Is(err, sqlite3.FULL) && c != nil {
		_, _, _ = c.db.WALCheckpoint("", sqlite3.CHECKPOINT_PASSIVE) // so that the log can reuse its own space
	}
	if errors.Is(err, sqlite3.IOERR) {
		return fmt.Errorf("sqlite %s: %w; the disk may be full", s.path, err)
	}
	if err != nil {
		return fmt.Errorf("sqlite %s: %w", s.path, err)
	}
	return nil
}

// Watch implements [store.Store]. It sees another process's write within 10 ms
// of a recent one, and within 100 ms otherwise.
func (s *Store) Watch(ctx context.Context, ring func()) {
	polled := make(chan struct{})
	go func() {
		defer close(polled)
		select { // one watcher polls for all
		case s.polling <- struct{}{}:
			s.poll(ctx)
			<-s.polling
		case <-ctx.Done():
		}
	}()
	s.watchers.Watch(ctx, ring)
	<-polled
}

func (s *Store) poll(ctx context.Context) {
	var seen int64
	for changed := time.Now(); wake.Sleep(ctx, min(max(time.Since(changed)/20, 10*time.Millisecond), 100*time.Millisecond)); {
		// The writer's data version changes only with other connections' commits.
		_ = s.use(ctx, s.writer, func(c *conn) error { // the watchers' own polling reports errors
			version, err := c.number(`PRAGMA data_version`, nil)
			if err == nil && version != seen {
				seen, changed = version, time.Now()
				s.watchers.Wake()
			}
			return err
		})
	}
}

// Close waits for calls in progress and closes the file.
func (s *Store) Close() (err error) {
	if s.closed.Err() != nil {
		return nil
	}
	s.close()
	for _, pool := range []chan *conn{s.readers, s.writer} {
		for range cap(pool) {
			if c := <-pool; c != nil {
				err = errors.Join(err, c.close())
			}
		}
	}
	return err
}
