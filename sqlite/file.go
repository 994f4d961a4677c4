package sqlite

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"path/filepath"
	"sync/atomic"
	"syscall"

	"github.com/ncruces/go-sqlite3"

	"github.com/subscriber/subscriber/store"
)

const maxReaders = 4

// A file is the connections to one open database. Readers have their own, so
// that a long listing never delays a commit.
type file struct {
	identity identity
	replaced bool // guarded by the store's mutex

	writer  chan *writer  // has the writer while nobody uses it
	offers  chan *job     // to whoever has the writer, for its transaction
	mayRead chan struct{} // has a value for each more read that may be under way
	readers chan *conn    // the idle ones, which are opened only as they are needed

	lifetime context.Context
	end      context.CancelFunc
}

// openFile creates or migrates the file as needed.
func openFile(ctx context.Context, path string, isMigrating *atomic.Bool) (*file, error) {
	path, err := filepath.Abs(path)
	if err != nil {
		return nil, err
	}
	if err := create(path); err != nil {
		return nil, refuseIfLasting(err)
	}
	c, found, err := connect(ctx, path)
	if isFull(err) && releaseReserve(path, reserveStep) { // the side files need room
		c, found, err = connect(ctx, path)
	}
	if err != nil {
		return nil, refuseIfLasting(err)
	}
	w := newWriter(c)
	if found == empty {
		c.sql(`BEGIN IMMEDIATE`).run()
		found = c.format()
		if found == empty {
			c.createSchema()
		}
		err = c.finish()
	}
	if err == nil && (found == format1 || found == migrating) {
		isMigrating.Store(true)
		err = w.migrate(ctx)
	}
	f := &file{
		writer: make(chan *writer, 1), offers: make(chan *job),
		mayRead: make(chan struct{}, maxReaders), readers: make(chan *conn, maxReaders),
	}
	if err == nil {
		f.identity, err = identify(c, path)
	}
	if err != nil {
		return nil, errors.Join(err, c.close())
	}
	f.lifetime, f.end = context.WithCancel(context.Background())
	f.writer <- w
	for range maxReaders {
		f.mayRead <- struct{}{}
	}
	return f, nil
}

// refuseIfLasting marks the faults of a path that waiting does not mend.
func refuseIfLasting(err error) error {
	for _, lasting := range []error{fs.ErrPermission, syscall.EISDIR, syscall.ENOTDIR, syscall.EROFS, syscall.ELOOP, syscall.ENAMETOOLONG, sqlite3.READONLY} {
		if errors.Is(err, lasting) {
			return fmt.Errorf("%w: %w", store.ErrRefused, err)
		}
	}
	return err
}

// borrow takes a connection out of its pool.
func borrow[T any](ctx context.Context, f *file, pool chan T) (borrowed T, err error) {
	select {
	case borrowed = <-pool:
	case <-ctx.Done():
		err = fmt.Errorf("busy: %w", context.Cause(ctx))
	case <-f.lifetime.Done():
		err = errClosed
	}
	return borrowed, err
}

// withWriter lends the writer, outside any transaction.
func (f *file) withWriter(ctx context.Context, do func(*writer)) error {
	w, err := borrow(ctx, f, f.writer)
	if err != nil {
		return err
	}
	defer func() { f.writer <- w }()
	w.conn.patience = ctx
	do(w)
	return w.conn.finish()
}

// withReader lends a connection whose statements end when ctx does.
func (f *file) withReader(ctx context.Context, do func(*conn)) error {
	permit, err := borrow(ctx, f, f.mayRead)
	if err != nil {
		return err
	}
	defer func() { f.mayRead <- permit }()
	c, err := f.takeReader(ctx)
	if err != nil {
		return err
	}
	defer func() { f.readers <- c }()
	c.patience = ctx
	c.db.SetInterrupt(ctx)
	do(c)
	c.db.SetInterrupt(context.Background())
	err = c.finish()
	if errors.Is(err, sqlite3.INTERRUPT) {
		return context.Cause(ctx)
	}
	return err
}

func (f *file) takeReader(ctx context.Context) (*conn, error) {
	select {
	case c := <-f.readers:
		return c, nil
	default:
	}
	if err := f.identity.check(); err != nil {
		return nil, err
	}
	c, _, err := connect(ctx, f.identity.database.path)
	return c, err
}

// close waits for the calls in progress.
func (f *file) close() (err error) {
	f.end()
	for range maxReaders {
		<-f.mayRead
	}
	close(f.readers)
	w := <-f.writer
	w.conn.patience = context.Background()
	w.stopUpkeep()
	if f.identity.check() != nil {
		f.identity.abandon(w.conn)
	} else {
		w.shrinkBeforeClosing()
	}
	for c := range f.readers {
		err = errors.Join(err, c.close())
	}
	return errors.Join(err, w.conn.close())
}
