package firestore

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"cloud.google.com/go/firestore"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/subscriber/subscriber/store"
)

const (
	schemaVersion = 2
	// stepTimeout bounds each step of a check, which as a whole takes as long as a migration needs.
	stepTimeout = 30 * time.Second
)

type schemaDocument struct {
	Version int `firestore:"version"`
	// Migrated says that workers of format 1 have used the database, and may still be connected.
	Migrated bool `firestore:"migrated,omitempty"`
}

// A checker creates or migrates the schema, in the background so that no caller's
// timeout cuts a migration short. While the store is in use it checks again now
// and then, to notice a newer release and what a worker of format 1 has added.
type checker struct {
	db       *db
	interval time.Duration
	ctx      context.Context
	cancel   context.CancelFunc
	running  sync.WaitGroup
	migrated atomic.Int64 // how many records

	mu     sync.Mutex
	latest *check
	usable bool
}

type check struct {
	done  chan struct{}
	err   error
	ended time.Time // zero while it runs
}

func newChecker(db *db, interval time.Duration) *checker {
	ctx, cancel := context.WithCancel(context.Background())
	return &checker{db: db, interval: interval, ctx: ctx, cancel: cancel}
}

func (c *checker) stop() {
	c.mu.Lock()
	c.cancel()
	c.mu.Unlock()
	c.running.Wait()
}

// wait returns nil once the database can be used.
func (c *checker) wait(ctx context.Context) error {
	latest, usable := c.startIfDue()
	if usable {
		return nil
	}
	if latest == nil {
		return c.ctx.Err()
	}
	select {
	case <-latest.done:
		return latest.err
	case <-ctx.Done():
		if n := c.migrated.Load(); n > 0 {
			return fmt.Errorf("the migration from format 1 is under way, with %d records done: %w", n, context.Cause(ctx))
		}
		return context.Cause(ctx)
	}
}

// startIfDue returns the latest check, or nil after stop.
func (c *checker) startIfDue() (latest *check, usable bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.ctx.Err() != nil {
		return nil, false
	}
	idle := c.latest == nil || !c.latest.ended.IsZero()
	if idle && (!c.usable || time.Since(c.latest.ended) >= c.interval) {
		next := &check{done: make(chan struct{})}
		c.latest = next
		c.running.Go(func() { c.finish(next, c.run()) })
	}
	return c.latest, c.usable
}

func (c *checker) finish(ch *check, err error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	ch.err = err
	ch.ended = time.Now()
	if err == nil {
		c.usable = true
	} else if errors.Is(err, store.ErrRefused) {
		c.usable = false
	}
	close(ch.done)
}

func (c *checker) run() error {
	ctx, cancel := context.WithTimeout(c.ctx, stepTimeout)
	defer cancel()
	var schema schemaDocument
	err := untilFresh(ctx, func() (err error) {
		schema, err = c.db.ensureSchema(ctx)
		return err
	})
	if err != nil || !schema.Migrated {
		return err
	}
	return c.db.migrateAll(c.ctx, &c.migrated)
}

func (db *db) ensureSchema(ctx context.Context) (schemaDocument, error) {
	schema := schemaDocument{Version: schemaVersion}
	snap, err := db.read(ctx, db.schema)
	if status.Code(err) == codes.InvalidArgument { // the project, database or collection
		return schema, fmt.Errorf("%w: %w", store.ErrRefused, err)
	}
	if err != nil {
		return schema, err
	}
	if !snap.Exists() {
		return schema, db.commit(ctx, []change{create(db.schema, schema), db.putEndMark()})
	}
	if err := snap.DataTo(&schema); err != nil {
		return schema, err
	}
	if schema.Version > schemaVersion {
		return schema, fmt.Errorf("%w: the schema has version %d, and this release knows only %d", store.ErrRefused, schema.Version, schemaVersion)
	}
	if schema.Version == schemaVersion {
		return schema, nil
	}
	if err := db.tryIndexes(ctx); err != nil {
		return schema, err
	}
	schema = schemaDocument{Version: schemaVersion, Migrated: true}
	raise := update(snap, firestore.Update{Path: "version", Value: schema.Version}, field("migrated", schema.Migrated))
	return schema, db.commit(ctx, append(db.fenceOff(), raise, db.putEndMark()))
}
