package store

import (
	"bytes"
	"context"
	"slices"
	"sync"
	"time"

	"github.com/subscriber/subscriber/internal/wake"
)

// Memory is a Store for tests and trials, whose records end with the process.
// The zero value is ready.
type Memory struct {
	watchers wake.Watchers

	mu      sync.Mutex
	ahead   time.Duration
	newest  time.Time
	records map[string]*Record
	allowed map[string]time.Time
	indexes indexes
}

// Advance moves the store's clock ahead, so that a test need not wait.
func (m *Memory) Advance(d time.Duration) {
	m.mu.Lock()
	m.ahead += d
	m.mu.Unlock()
	m.watchers.Wake()
}

func (m *Memory) now() time.Time { return time.Now().Add(m.ahead) }

func (r *Record) clone(withLog bool) Record {
	c := *r
	c.Data = bytes.Clone(r.Data)
	c.Log = nil
	if withLog {
		for _, entry := range r.Log {
			c.Log = append(c.Log, bytes.Clone(entry))
		}
	}
	return c
}

// Get implements [Store].
func (m *Memory) Get(_ context.Context, ids ...string) ([]Record, error) {
	return m.read(ids, true), nil
}

// Peek implements [Store].
func (m *Memory) Peek(_ context.Context, ids ...string) ([]Record, error) {
	return m.read(ids, false), nil
}

func (m *Memory) read(ids []string, withLog bool) []Record {
	m.mu.Lock()
	defer m.mu.Unlock()
	found := make([]Record, len(ids))
	for i, id := range ids {
		if r := m.records[id]; r != nil {
			found[i] = r.clone(withLog)
		}
	}
	return found
}

// Write implements [Store].
func (m *Memory) Write(_ context.Context, writes ...Write) []error {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.records == nil {
		m.records = map[string]*Record{}
		m.allowed = map[string]time.Time{}
		m.indexes = newIndexes()
	}
	results := make([]error, len(writes))
	now := m.now()
	for i := range writes {
		results[i] = m.apply(&writes[i], now)
		if results[i] == nil && writes[i].Wakes() {
			m.watchers.Wake()
		}
	}
	return results
}

func (m *Memory) apply(w *Write, now time.Time) error {
	r := m.records[w.ID]
	switch {
	case r != nil && r.Version == w.Version:
		m.indexes.remove(r)
	case r == nil && w.Version == 0 && w.Op == Put:
		r = m.create(w, now)
	default:
		return ErrConflict
	}
	switch w.Op {
	case Delete:
		delete(m.records, w.ID)
		m.setKey(r, "")
		return nil
	case Renew:
		r.Due = dueTime(r, w.After, now)
	case Put:
		if r.State != w.State {
			r.Changed = now
		}
		r.State = w.State
		r.Queue = w.Queue
		r.Priority = w.Priority
		r.Holder = w.Holder
		r.Due = dueTime(r, w.After, now)
		m.setKey(r, w.Key)
		fallthrough
	case Patch:
		r.Version++
		r.Attempts = w.Attempts
		r.Updated = now
		if w.Data != nil {
			r.Data = bytes.Clone(w.Data)
		}
		if len(w.Append) > 0 {
			r.Log = append(r.Log, bytes.Clone(w.Append))
		}
	}
	m.indexes.add(r)
	return nil
}

func (m *Memory) create(w *Write, now time.Time) *Record {
	m.newest = slices.MaxFunc([]time.Time{m.newest.Add(1), now}, time.Time.Compare)
	r := &Record{ID: w.ID, Kind: w.Kind, Name: w.Name, Parent: w.Parent, State: w.State, Created: m.newest, Changed: m.newest}
	m.records[w.ID] = r
	return r
}

func dueTime(r *Record, after time.Duration, now time.Time) time.Time {
	if after < 0 {
		return r.Created.Add(after)
	}
	return now.Add(after)
}

// setKey moves a record that is in no index from the line of its key to another.
func (m *Memory) setKey(r *Record, key string) {
	if r.Key == key {
		return
	}
	if line := m.indexes.keys[r.Key]; line != nil && !r.Blocked {
		next, _ := line.Min()
		m.indexes.remove(next)
		next.Blocked = false
		m.indexes.add(next)
		m.watchers.Wake()
	}
	r.Key = key
	r.Blocked = m.indexes.keys[key] != nil
}

// KeyHolder implements [Store].
func (m *Memory) KeyHolder(_ context.Context, key string) (id string, _ error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if line := m.indexes.keys[key]; line != nil {
		line.Scan(func(r *Record) bool {
			if !r.Blocked {
				id = r.ID
			}
			return r.Blocked
		})
	}
	return id, nil
}

// List implements [Store].
func (m *Memory) List(_ context.Context, f Filter) (page []Record, _ error) {
	m.scan(f, func(r *Record) bool {
		page = append(page, r.clone(!f.Brief))
		return len(page) < f.Limit
	})
	return page, nil
}

// Count implements [Store].
func (m *Memory) Count(_ context.Context, f Filter) (n int, _ error) {
	f.Before = nil
	m.scan(f, func(*Record) bool {
		n++
		return n != f.Limit
	})
	return n, nil
}

func (m *Memory) scan(f Filter, visit func(*Record) bool) {
	m.mu.Lock()
	defer m.mu.Unlock()
	matching := func(r *Record) bool {
		skip := f.Name != "" && r.Name != f.Name || f.Before != nil && byChange(r, f.Before) == 0
		return skip || visit(r)
	}
	switch listing := m.indexes.listings[listingName{f.Kind, f.State, f.Parent}]; {
	case listing == nil:
	case f.Before == nil:
		listing.Reverse(matching)
	default:
		listing.Descend(f.Before, matching)
	}
}

// Watch implements [Store].
func (m *Memory) Watch(ctx context.Context, wake func()) { m.watchers.Watch(ctx, wake) }

// Close implements [Store]. The records stay.
func (m *Memory) Close() error { return nil }
