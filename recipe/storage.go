package recipe

import (
	"context"
	"errors"
	"fmt"
	"iter"
	"time"

	"github.com/subscriber/subscriber"
	"github.com/subscriber/subscriber/internal/health"
	"github.com/subscriber/subscriber/store"
)

const (
	storeTimeout = 10 * time.Second
	// listPage bounds a listing's memory, since each run can be near a megabyte.
	listPage = 100
)

var storeRetry = subscriber.Retry{Backoff: 50 * time.Millisecond, MaxBackoff: 2 * time.Second}

// ask makes one call to the store, with a timeout, and notes how it went.
func ask[T any](ctx context.Context, monitor *health.Monitor, call func(context.Context) (T, error)) (T, error) {
	bounded, cancel := context.WithTimeout(ctx, storeTimeout)
	defer cancel()
	start := time.Now()
	result, err := call(bounded)
	monitor.ReportStore(ctx, start, err)
	return result, err
}

func (e *Engine) due(ctx context.Context) (map[string]time.Duration, error) {
	return ask(ctx, &e.reads, func(ctx context.Context) (map[string]time.Duration, error) { return e.store.Due(ctx, lanePrefix) })
}

func (e *Engine) get(ctx context.Context, ids ...string) ([]store.Record, error) {
	return ask(ctx, &e.reads, func(ctx context.Context) ([]store.Record, error) { return e.store.Get(ctx, ids...) })
}

func (e *Engine) list(ctx context.Context, f store.Filter) ([]store.Record, error) {
	return ask(ctx, &e.reads, func(ctx context.Context) ([]store.Record, error) { return e.store.List(ctx, f) })
}

func (e *Engine) count(ctx context.Context, f store.Filter) (int, error) {
	return ask(ctx, &e.reads, func(ctx context.Context) (int, error) { return e.store.Count(ctx, f) })
}

func (e *Engine) write(ctx context.Context, w store.Write) error {
	return e.writes.Write(ctx, e.writer, w)
}

func (e *Engine) load(ctx context.Context, id string) (*run, error) {
	records, err := e.get(ctx, runPrefix+id)
	if err != nil {
		return nil, err
	}
	if records[0].Version == 0 {
		return nil, fmt.Errorf("run %q: %w", id, subscriber.ErrNotFound)
	}
	return decode(records[0])
}

// update stores what change makes of a run, and starts over if the run changes
// meanwhile. change returns when the run is due, and false to write nothing.
func (e *Engine) update(ctx context.Context, id string, change func(*run) (time.Duration, bool, error)) (*run, error) {
	for {
		r, err := e.load(ctx, id)
		if err != nil {
			return nil, err
		}
		after, changed, err := change(r)
		if err != nil || !changed {
			return r, err
		}
		if err = e.write(ctx, r.write(store.Put, after)); err == nil {
			r.Version++
			e.ring()
		}
		if !errors.Is(err, store.ErrConflict) {
			return r, err
		}
	}
}

// consume yields pages of the records that match, for a caller that makes each
// stop matching, until there are none. An error ends it.
func (e *Engine) consume(ctx context.Context, f store.Filter) iter.Seq2[[]store.Record, error] {
	f.Limit = listPage
	return func(yield func([]store.Record, error) bool) {
		for {
			page, err := e.list(ctx, f)
			if len(page) == 0 && err == nil || !yield(page, err) || err != nil {
				return
			}
		}
	}
}

// remove deletes records, but not those that have changed since they were read.
func (e *Engine) remove(ctx context.Context, records []store.Record) error {
	writes := make([]store.Write, len(records))
	for i, r := range records {
		writes[i] = store.Write{Op: store.Delete, Record: store.Record{ID: r.ID, Version: r.Version}}
	}
	return firstFailure(e.writer.WriteAll(ctx, writes))
}

// firstFailure returns the first result that is neither a success nor a conflict.
func firstFailure(results []error) error {
	for _, err := range results {
		if err != nil && !errors.Is(err, store.ErrConflict) {
			return err
		}
	}
	return nil
}
