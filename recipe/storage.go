package recipe

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"iter"
	"sync/atomic"
	"time"

	"github.com/subscriber/subscriber"
	"github.com/subscriber/subscriber/internal/flow"
	"github.com/subscriber/subscriber/internal/health"
	"github.com/subscriber/subscriber/internal/storeio"
	"github.com/subscriber/subscriber/internal/wake"
	"github.com/subscriber/subscriber/store"
)

const (
	storeTimeout = 10 * time.Second
	// listPage bounds a listing's memory, since each run can be near a megabyte.
	listPage = 100
)

// waitIfBusy pauses before another try at a record that an open transaction has.
// It gives up after about 5 s, since two transactions may be waiting for each other.
func waitIfBusy(ctx context.Context, err error, try int) bool {
	const tries = 7
	return errors.Is(err, store.ErrBusy) && try <= tries && wake.Sleep(ctx, health.StoreBackoff.Delay(try))
}

// storage makes an engine's calls to its store, with a timeout, and follows the store's health and clock.
type storage struct {
	store   store.Store
	claimer *storeio.Claimer
	// A store that is locked or full can still be read.
	reads, writes health.Monitor
	clockAhead    atomic.Int64
}

func newStorage(s store.Store) *storage { return &storage{store: s, claimer: storeio.NewClaimer(s)} }

func (s *storage) now() time.Time {
	// Without its monotonic reading, the time compares with stored ones as it will once it is stored.
	return time.Now().Add(time.Duration(s.clockAhead.Load())).Round(0)
}

func (s *storage) ready(ctx context.Context) error {
	if s.reads.Failing() || s.writes.Failing() { // nothing else may notice that the store is back
		_, _ = s.peek(ctx, "probe")
		s.writes.Probe(ctx, s.store)
	}
	return cmp.Or(s.writes.Err("the store"), s.reads.Err("the store"))
}

func read[T any](ctx context.Context, s *storage, call func(context.Context) (T, error)) (T, error) {
	bounded, cancel := context.WithTimeout(ctx, storeTimeout)
	defer cancel()
	start := time.Now()
	result, err := call(bounded)
	s.reads.ReportStore(ctx, start, err)
	return result, err
}

// Get implements [store.Records].
func (s *storage) Get(ctx context.Context, ids ...string) ([]store.Record, error) {
	return read(ctx, s, func(ctx context.Context) ([]store.Record, error) { return s.store.Get(ctx, ids...) })
}

func (s *storage) peek(ctx context.Context, ids ...string) ([]store.Record, error) {
	return read(ctx, s, func(ctx context.Context) ([]store.Record, error) { return s.store.Peek(ctx, ids...) })
}

func (s *storage) list(ctx context.Context, f store.Filter) ([]store.Record, error) {
	return read(ctx, s, func(ctx context.Context) ([]store.Record, error) { return s.store.List(ctx, f) })
}

func (s *storage) count(ctx context.Context, f store.Filter) (int, error) {
	return read(ctx, s, func(ctx context.Context) (int, error) { return s.store.Count(ctx, f) })
}

// Write implements [store.Records]. The store limits the time of each commit itself.
func (s *storage) Write(ctx context.Context, writes ...store.Write) []error {
	start := time.Now()
	results := s.store.Write(ctx, writes...)
	if n := len(results); n > 0 && !errors.Is(results[n-1], store.ErrBusy) {
		s.writes.ReportStore(ctx, start, results[n-1])
	}
	return results
}

func (s *storage) claim(ctx context.Context, c store.Claim) (store.Claimed, error) {
	start := time.Now()
	claimed, err := s.claimer.Claim(ctx, c)
	if err != nil || len(claimed.Records) > 0 { // a claim that found nothing has only read
		s.writes.ReportStore(ctx, start, err)
	}
	if err == nil {
		s.clockAhead.Store(int64(time.Until(claimed.Now.Round(0))))
	}
	return claimed, err
}

// loadFrom returns a run, or [subscriber.ErrNotFound].
func loadFrom(ctx context.Context, records store.Records, id string) (flow.Run, error) {
	record, err := storeio.Lookup(ctx, records, flow.IDPrefix+id)
	if err != nil {
		return flow.Run{}, err
	}
	if record.Version == 0 {
		return flow.Run{}, notFound(id)
	}
	return flow.Decode(record)
}

func notFound(id string) error { return fmt.Errorf("run %.300q: %w", id, subscriber.ErrNotFound) }

func (s *storage) load(ctx context.Context, id string) (flow.Run, error) { return loadFrom(ctx, s, id) }

// loadHead is load without the run's log, input and plan.
func (s *storage) loadHead(ctx context.Context, id string) (flow.Run, error) {
	records, err := s.peek(ctx, flow.IDPrefix+id)
	if err != nil {
		return flow.Run{}, err
	}
	if records[0].Version == 0 {
		return flow.Run{}, notFound(id)
	}
	return flow.DecodeHead(records[0])
}

func runsIn(state flow.State, family string) store.Filter {
	return store.Filter{Kind: flow.RecordKind, State: string(state), Parent: family, Brief: true}
}

// first returns the newest record that matches, or nil.
func (s *storage) first(ctx context.Context, f store.Filter) (*store.Record, error) {
	f.Limit = 1
	records, err := s.list(ctx, f)
	if len(records) == 0 {
		return nil, err
	}
	return &records[0], nil
}

func (s *storage) walk(ctx context.Context, f store.Filter) iter.Seq2[store.Record, error] {
	f.Limit = listPage
	return storeio.Walk(ctx, s.store, f)
}

// consume passes pages of the records that match to do, which must make each stop matching, until there are none.
func (s *storage) consume(ctx context.Context, f store.Filter, do func([]store.Record) error) error {
	f.Limit = listPage
	for {
		page, err := s.list(ctx, f)
		if err != nil || len(page) == 0 {
			return err
		}
		if err := do(page); err != nil {
			return err
		}
	}
}

// remove deletes records, but not those that have changed since they were read.
func (s *storage) remove(ctx context.Context, records []store.Record) error {
	return firstFailure(s.Write(ctx, storeio.Deletions(records)...))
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
