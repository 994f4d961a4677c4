package health

import (
	"context"
	"errors"
	"time"

	"github.com/subscriber/subscriber/internal/storeio"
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

// Probe learns whether a store takes writes, with one that changes nothing.
func (m *Monitor) Probe(ctx context.Context, w store.Records) {
	_ = m.Write(ctx, w, store.Write{Op: store.Patch, Record: store.Record{ID: "probe", Version: 1}})
}

// storeTimeout limits each call to a store.
const storeTimeout = 10 * time.Second

// A Store makes the calls to a store, with a timeout, and follows how they go.
type Store struct {
	Store   store.Store
	monitor Monitor
}

// NewStore returns nil if s is nil.
func NewStore(s store.Store) *Store {
	if s == nil {
		return nil
	}
	return &Store{Store: s}
}

// Write makes one write.
func (s *Store) Write(ctx context.Context, w store.Write) error {
	return s.monitor.Write(ctx, s.Store, w)
}

// Lookup returns one record, with Version 0 if it is missing.
func (s *Store) Lookup(ctx context.Context, id string) (store.Record, error) {
	bounded, cancel := context.WithTimeout(ctx, storeTimeout)
	defer cancel()
	start := time.Now()
	record, err := storeio.Lookup(bounded, s.Store, id)
	if err != nil { // a store that is locked or full can still be read, so a success says little
		s.monitor.ReportStore(ctx, start, err)
	}
	return record, err
}

// Ready fails if the store has for [Patience]. A nil Store is ready.
func (s *Store) Ready(ctx context.Context) error {
	if s == nil {
		return nil
	}
	if s.monitor.Failing() { // ask again, because nothing else may need it for days
		s.monitor.Probe(ctx, s.Store)
	}
	return s.monitor.Err("the store")
}
