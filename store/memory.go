package store

import (
	"bytes"
	"cmp"
	"context"
	"strings"
	"sync"
	"time"

	"github.com/tidwall/btree"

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
	queues  map[string]*index
	groups  map[group]*index
	allowed map[string]time.Time
}

type index = btree.BTreeG[*Record]

type group struct{ kind, state, parent string }

func byAge(a, b *Record) int { return cmp.Or(a.Created.Compare(b.Created), cmp.Compare(a.ID, b.ID)) }
func byDue(a, b *Record) int { return cmp.Or(a.Due.Compare(b.Due), byAge(a, b)) }

// Advance moves the store's clock ahead, so that a test need not wait.
func (m *Memory) Advance(d time.Duration) {
	m.mu.Lock()
	m.ahead += d
	m.mu.Unlock()
	m.watchers.Wake()
}

func (m *Memory) now() time.Time { return time.Now().Add(m.ahead) }

func (r *Record) clone() Record {
	c := *r
	c.Data = bytes.Clone(r.Data)
	return c
}

// Get implements [Store].
func (m *Memory) Get(_ context.Context, ids ...string) ([]Record, error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	found := make([]Record, len(ids))
	for i, id := range ids {
		if r := m.records[id]; r != nil {
			found[i] = r.clone()
		}
	}
	return found, nil
}

// Write implements [Store].
func (m *Memory) Write(_ context.Context, writes []Write) ([]error, error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.records == nil {
		m.records, m.queues = map[string]*Record{}, map[string]*index{}
		m.groups, m.allowed = map[group]*index{}, map[string]time.Time{}
	}
	results, now := make([]error, len(writes)), m.now()
	for i := range writes {
		if results[i] = m.apply(&writes[i], now); results[i] == nil && writes[i].Wakes() {
			m.watchers.Wake()
		}
	}
	return results, nil
}

func (m *Memory) apply(w *Write, now time.Time) error {
	r := m.records[w.ID]
	switch {
	case r != nil && r.Version == w.Version:
		m.index(r, false)
	case r == nil && w.Version == 0 && w.Op == Put:
		if m.newest = m.newest.Add(1); m.newest.Before(now) {
			m.newest = now
		}
		r = &Record{ID: w.ID, Kind: w.Kind, Name: w.Name, Parent: w.Parent, Created: m.newest}
		m.records[w.ID] = r
	default:
		return ErrConflict
	}
	if w.Op == Delete {
		delete(m.records, w.ID)
		return nil
	}
	if w.Op == Put {
		r.State, r.Queue, r.Leased, r.Due = w.State, w.Queue, w.Leased, now.Add(w.After)
		if w.After < 0 {
			r.Due = r.Created.Add(w.After)
		}
	}
	if w.Data != nil {
		r.Data = bytes.Clone(w.Data)
	}
	r.Version, r.Attempts, r.Updated = r.Version+1, w.Attempts, now
	m.index(r, true)
	return nil
}

func (m *Memory) index(r *Record, present bool) {
	if r.Queue != "" {
		place(m.queues, r.Queue, byDue, r, present)
	}
	if r.State != "" {
		place(m.groups, group{r.Kind, r.State, ""}, byAge, r, present)
		if r.Parent != "" {
			place(m.groups, group{r.Kind, r.State, r.Parent}, byAge, r, present)
		}
	}
}

func place[K comparable](indexes map[K]*index, key K, order func(a, b *Record) int, r *Record, present bool) {
	x := indexes[key]
	if x == nil {
		x = btree.NewBTreeG(func(a, b *Record) bool { return order(a, b) < 0 })
		indexes[key] = x
	}
	if present {
		x.Set(r)
	} else if x.Delete(r); x.Len() == 0 {
		delete(indexes, key)
	}
}

// Claim implements [Store].
func (m *Memory) Claim(_ context.Context, c Claim) ([]Record, error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	queue, now, leases := m.queues[c.Queue], m.now(), 0
	if queue == nil {
		return nil, nil
	}
	if c.Concurrency > 0 {
		queue.Ascend(&Record{Due: now.Add(1)}, func(r *Record) bool {
			if r.Leased {
				leases++
			}
			return r.Due.Before(c.Horizon(now))
		})
	}
	var claimed []Record
	for range c.Admit(now, m.allowed[c.Queue], leases) {
		r, _ := queue.Min()
		if r.Due.After(now) {
			break
		}
		queue.Delete(r)
		r.Version, r.Attempts, r.Leased, r.Due, r.Updated = r.Version+1, r.Attempts+1, true, now.Add(c.Lease), now
		queue.Set(r)
		claimed = append(claimed, r.clone())
	}
	if c.Interval > 0 && len(claimed) > 0 {
		m.allowed[c.Queue] = c.Spend(now, m.allowed[c.Queue], len(claimed))
	}
	return claimed, nil
}

// Due implements [Store].
func (m *Memory) Due(_ context.Context, prefix string) (map[string]time.Duration, error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	due, now := map[string]time.Duration{}, m.now()
	for name, queue := range m.queues {
		if first, _ := queue.Min(); strings.HasPrefix(name, prefix) {
			due[name] = max(first.Due.Sub(now), m.allowed[name].Sub(now))
		}
	}
	return due, nil
}

// List implements [Store].
func (m *Memory) List(_ context.Context, f Filter) (page []Record, _ error) {
	m.scan(f, func(r *Record) bool {
		page = append(page, r.clone())
		return len(page) < f.Limit
	})
	return page, nil
}

// Count implements [Store].
func (m *Memory) Count(_ context.Context, f Filter) (n int, _ error) {
	f.Before = nil
	m.scan(f, func(*Record) bool { n++; return true })
	return n, nil
}

func (m *Memory) scan(f Filter, visit func(*Record) bool) {
	m.mu.Lock()
	defer m.mu.Unlock()
	matching := func(r *Record) bool {
		skip := f.Name != "" && r.Name != f.Name || f.Before != nil && byAge(r, f.Before) == 0
		return skip || visit(r)
	}
	switch x := m.groups[group{f.Kind, f.State, f.Parent}]; {
	case x == nil:
	case f.Before == nil:
		x.Reverse(matching)
	default:
		x.Descend(f.Before, matching)
	}
}

// Watch implements [Store].
func (m *Memory) Watch(ctx context.Context, wake func()) { m.watchers.Watch(ctx, wake) }

// Close implements [Store]. The records stay.
func (m *Memory) Close() error { return nil }
