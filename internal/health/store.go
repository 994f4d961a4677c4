package health

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/subscriber/subscriber/internal/retry"
	"github.com/subscriber/subscriber/internal/storeio"
	"github.com/subscriber/subscriber/internal/wake"
	"github.com/subscriber/subscriber/store"
)

// Answered reports whether a store has said what became of a call.
func Answered(err error) bool {
	return err == nil || errors.Is(err, store.ErrConflict) || errors.Is(err, store.ErrTooLarge)
}

// ReportStore notes the result of a call to a store, unless its caller gave it up.
func (m *Monitor) ReportStore(ctx context.Context, start time.Time, err error) {
	if Answered(err) {
		m.Report(start, nil)
	} else if ctx.Err() == nil {
		m.Report(start, err)
	}
}

// Write makes one write, and notes how it went.
func (m *Monitor) Write(ctx context.Context, w store.Records, write store.Write) error {
	start := time.Now()
	err := w.Write(ctx, write)[0]
	m.ReportStore(ctx, start, err)
	return err
}

// emptyWrite returns a write that changes nothing, since its record does not exist.
func emptyWrite() store.Write {
	return store.Write{Op: store.Patch, Record: store.Record{ID: "probe", Version: 1}}
}

// Probe learns whether a store takes writes.
func (m *Monitor) Probe(ctx context.Context, w store.Records) {
	_ = m.Write(ctx, w, emptyWrite())
}

// StoreTimeout limits each call to a store.
const StoreTimeout = 10 * time.Second

// StoreBackoff is short, so that a process which was cut off from the store
// reports on its work before others take it for dead.
var StoreBackoff = retry.Policy{Backoff: 50 * time.Millisecond, MaxBackoff: time.Second}

// Outlast repeats a call to a store until it is [Answered] or ctx ends, and returns its last result.
func Outlast(ctx context.Context, call func() error) error {
	for try := 1; ; try++ {
		err := call()
		if Answered(err) || !wake.Sleep(ctx, StoreBackoff.Delay(try)) {
			return err
		}
	}
}

// A Store makes the calls to a store, with a timeout, and follows how they go. A store
// that is full or locked still answers many calls, so only a new record shows that it has recovered.
type Store struct {
	Store   store.Store
	monitor Monitor
	checked Monitor // follows the store's own Check, which knows at once of a full disk or a removed file

	mu      sync.Mutex
	probing chan struct{} // closed when the latest probe has ended
}

// NewStore returns nil if s is nil.
func NewStore(s store.Store) *Store {
	if s == nil {
		return nil
	}
	return &Store{Store: s}
}

// ReportFailure notes the result of a call if it is a failure of the store.
func (s *Store) ReportFailure(ctx context.Context, start time.Time, err error) {
	if !Answered(err) {
		s.monitor.ReportStore(ctx, start, err)
	}
}

// Write makes one write.
func (s *Store) Write(ctx context.Context, w store.Write) error {
	return s.WriteAll(ctx, []store.Write{w})[0]
}

// WriteAll makes writes in order, and returns the result of each.
func (s *Store) WriteAll(ctx context.Context, writes []store.Write) []error {
	bounded, cancel := context.WithTimeout(ctx, StoreTimeout)
	defer cancel()
	start := time.Now()
	results := s.Store.Write(bounded, writes...)
	for i, err := range results {
		if err == nil && writes[i].Version == 0 {
			s.monitor.Report(start, nil)
		}
		s.ReportFailure(ctx, start, err)
	}
	return results
}

// Lookup returns one record, with Version 0 if it is missing.
func (s *Store) Lookup(ctx context.Context, id string) (store.Record, error) {
	bounded, cancel := context.WithTimeout(ctx, StoreTimeout)
	defer cancel()
	start := time.Now()
	record, err := storeio.Lookup(bounded, s.Store, id)
	s.ReportFailure(ctx, start, err)
	return record, err
}

// Ready fails if the store refuses us, or has failed for [Patience]. It asks
// the store, because nothing else may need it for days. A nil Store is ready.
func (s *Store) Ready(ctx context.Context) error {
	if s == nil {
		return nil
	}
	patience := time.NewTimer(500 * time.Millisecond) // a slower probe counts for the next caller
	defer patience.Stop()
	select {
	case <-s.startProbe(context.WithoutCancel(ctx)):
	case <-patience.C:
	case <-ctx.Done():
	}
	if o := s.checked.outage.Load(); o != nil {
		return fmt.Errorf("the store: %w", o.err)
	}
	if o := s.monitor.outage.Load(); o != nil && errors.Is(o.err, store.ErrRefused) {
		return fmt.Errorf("the store: %w", o.err)
	}
	return s.monitor.Err("the store")
}

// startProbe starts a probe unless one is under way.
func (s *Store) startProbe(ctx context.Context) (ended <-chan struct{}) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.probing != nil {
		return s.probing
	}
	probing := make(chan struct{})
	s.probing = probing
	go func() {
		s.probe(ctx)
		s.mu.Lock()
		defer s.mu.Unlock()
		s.probing = nil
		close(probing)
	}()
	return probing
}

func (s *Store) probe(ctx context.Context) {
	if checker, ok := s.Store.(interface{ Check(context.Context) error }); ok {
		bounded, cancel := context.WithTimeout(ctx, StoreTimeout)
		defer cancel()
		start := time.Now()
		err := checker.Check(bounded)
		s.checked.Report(start, err)
		if err != nil || !s.monitor.Failing() {
			return
		}
	}
	if !s.monitor.Failing() {
		_ = s.Write(ctx, emptyWrite())
		return
	}
	// Larger than a page, so that it needs new room.
	record := store.Record{ID: "probe:" + rand.Text(), Queue: storeio.Expiring, Data: make([]byte, 64<<10)}
	if s.Write(ctx, store.Write{Record: record, After: time.Minute}) == nil {
		_ = s.Write(ctx, store.Write{Op: store.Delete, Record: store.Record{ID: record.ID, Version: 1}}) // or else it is swept
	}
}
