// Package sqlite is the embedded store and queue: one file, no server, and safe
// for several processes on one machine. Every commit is synced to disk.
//
// The file must be on a local disk, since SQLite's write-ahead log needs shared memory.
package sqlite

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"

	"github.com/ncruces/go-sqlite3"

	"github.com/subscriber/subscriber/internal/groupcommit"
	"github.com/subscriber/subscriber/internal/storequeue"
	"github.com/subscriber/subscriber/internal/wake"
	"github.com/subscriber/subscriber/queue"
	"github.com/subscriber/subscriber/store"
)

var _ store.Store = (*Store)(nil)

var errClosed = errors.New("the store is closed")

// A Store is a [store.Store] in a SQLite file.
type Store struct {
	path     string
	commits  *groupcommit.Committer
	watchers wake.Watchers
	polling  chan struct{} // has a value while a watcher polls

	lifetime context.Context // ends with Close
	end      context.CancelFunc

	mu      sync.Mutex
	opening *opening // the latest, or nil
}

// An opening is an attempt to open the file. It runs apart from the calls that
// wait for it, because a migration may take longer than any of them is given.
type opening struct {
	migrating atomic.Bool
	done      chan struct{}
	file      *file
	err       error
}

// New returns the store in a file. The file, with mode 0600, and its directory are created on first use.
func New(path string) *Store {
	s := &Store{path: path, polling: make(chan struct{}, 1)}
	s.commits = groupcommit.New(s.commit, 1)
	s.lifetime, s.end = context.WithCancel(context.Background())
	return s
}

// Queue returns a durable queue in the store's file. A message of up to 16 MiB
// stays until it is acked, and is redelivered at most 15 s after its receiver dies.
func (s *Store) Queue(name string) queue.Queue {
	return storequeue.New(s, queue.Info{System: "sqlite", Name: name}, storequeue.Lease)
}

// use calls do with the open file. It fails unless that file is still at the
// store's path afterwards, and later calls then use the one that is.
func (s *Store) use(ctx context.Context, do func(*file) error) error {
	f, err := s.file(ctx)
	if err == nil {
		err = do(f)
		if gone := f.identity.check(); gone != nil {
			s.replace(f)
			err = gone
		}
	}
	if err != nil {
		return s.describe(err)
	}
	return nil
}

func (s *Store) describe(err error) error {
	switch {
	case errors.Is(err, sqlite3.IOERR):
		err = fmt.Errorf("%w; the disk may be full", err)
	case isFull(err) && !errors.Is(err, errFull):
		err = fmt.Errorf("%w (%w)", errFull, err)
	}
	return fmt.Errorf("sqlite %s: %w", s.path, err)
}

// file waits until the file is open.
func (s *Store) file(ctx context.Context) (*file, error) {
	s.mu.Lock()
	if s.lifetime.Err() != nil {
		s.mu.Unlock()
		return nil, errClosed
	}
	if s.opening == nil {
		s.startOpening(nil)
	}
	o := s.opening
	s.mu.Unlock()

	select {
	case <-o.done:
		return o.file, o.err
	case <-ctx.Done():
	}
	if o.migrating.Load() {
		return nil, fmt.Errorf("the file is still being migrated to this release's format: %w", context.Cause(ctx))
	}
	return nil, context.Cause(ctx)
}

// replace gives up a file that is no longer at the path.
func (s *Store) replace(f *file) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if !f.replaced && s.lifetime.Err() == nil {
		f.replaced = true
		s.startOpening(f)
	}
}

// startOpening first closes the previous file, if there is one. The caller holds s.mu.
func (s *Store) startOpening(previous *file) {
	o := &opening{done: make(chan struct{})}
	s.opening = o
	go func() {
		defer close(o.done)
		if previous != nil {
			_ = previous.close() // the call that found it gone has reported that
		}
		o.file, o.err = openFile(s.lifetime, s.path, &o.migrating)
		if o.err != nil {
			s.mu.Lock()
			defer s.mu.Unlock()
			s.opening = nil
		}
	}()
}

// Close waits for calls in progress and closes the file. A migration stops, and goes on at the next use.
func (s *Store) Close() error {
	s.mu.Lock()
	s.end()
	o := s.opening
	s.opening = nil
	s.mu.Unlock()
	if o == nil {
		return nil
	}
	<-o.done
	if o.file == nil {
		return nil
	}
	return o.file.close()
}
