package recipe

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"iter"
	"slices"
	"sync"
	"time"

	"github.com/subscriber/subscriber/internal/flow"
	"github.com/subscriber/subscriber/internal/search"
	"github.com/subscriber/subscriber/internal/seq"
	"github.com/subscriber/subscriber/store"
)

// A Filter selects runs. Its zero fields select all.
type Filter struct {
	Recipe string
	State  State
	Family string  // the children of one step; see [Children]
	Search string  // text in the IDs, the key, the causes or the message, in any letter case
	Before *Status // continue after this run of an earlier page; its ID and Changed are enough
	Brief  bool    // leave the messages out
}

// stored returns the store's filter for each state that f selects.
func (f Filter) stored() ([]store.Filter, error) {
	var filters []store.Filter
	for _, state := range States() {
		if f.State == "" || f.State == state {
			filter := runsIn(flow.State(state), f.Family)
			filter.Name = f.Recipe
			filters = append(filters, filter)
		}
	}
	if filters == nil {
		return nil, fmt.Errorf("%w state %q: want one of %v", ErrInvalid, f.State, States())
	}
	return filters, nil
}

// List yields runs by when their state last changed, newest first. An error ends it.
func (e *Engine) List(ctx context.Context, f Filter) iter.Seq2[Status, error] {
	return func(yield func(Status, error) bool) {
		filters, err := f.stored()
		if err := cmp.Or(err, search.Check(f.Search)); err != nil {
			yield(Status{}, err)
			return
		}
		query := search.New(f.Search)
		var listings []iter.Seq2[store.Record, error]
		for _, filter := range filters {
			filter.Brief = f.Brief && query.Empty()
			if f.Before != nil {
				filter.Before = &store.Record{ID: flow.IDPrefix + f.Before.ID, Changed: f.Before.Changed}
			}
			listings = append(listings, e.storage.walk(ctx, filter))
		}
		newestFirst := func(a, b store.Record) int { return cmp.Or(b.Changed.Compare(a.Changed), cmp.Compare(b.ID, a.ID)) }
		last := ""
		for record, err := range seq.Merge(newestFirst, listings...) {
			if err != nil {
				yield(Status{}, err)
				return
			}
			// A run that has just got its key can be in two listings.
			if record.ID == last || !mentions(&record, query) {
				continue
			}
			last = record.ID
			status, err := listed(record, f.Brief)
			if !yield(status, err) || err != nil {
				return
			}
		}
	}
}

func listed(record store.Record, brief bool) (Status, error) {
	decode := flow.Decode
	if brief {
		decode = flow.DecodeHead
	}
	run, err := decode(record)
	if errors.Is(err, flow.ErrNewer) {
		id := record.ID[len(flow.IDPrefix):]
		return Status{ID: id, Recipe: record.Name, State: State(record.State), Cause: err.Error(), Created: record.Created, Changed: record.Changed}, nil
	}
	status := statusOf(&run)
	if brief {
		status.Message = nil
	}
	return status, err
}

func mentions(record *store.Record, query search.Query) bool {
	if query.Empty() || query.InAny(record.ID[len(flow.IDPrefix):]) {
		return true
	}
	// The stored bytes have all that is searched, and more. Most runs need no decoding.
	if !query.In(record.Data) && !slices.ContainsFunc(record.Log, query.In) {
		return false
	}
	run, err := flow.Decode(*record)
	if err != nil {
		return false
	}
	if run.Reply != nil {
		for name, value := range run.Reply.Headers {
			if query.InAny(name, value) {
				return true
			}
		}
	}
	return query.InAny(run.Correlation, run.Key, run.Cause, run.Failure) || query.In(run.Message())
}

// Count returns how many runs have the filter's recipe, state and family. It stops at limit, unless that is 0.
func (e *Engine) Count(ctx context.Context, f Filter, limit int) (int, error) {
	filters, err := f.stored()
	total := 0
	for _, filter := range filters {
		if limit > 0 && total >= limit {
			break
		}
		filter.Limit = max(limit-total, 0)
		n, err := e.storage.count(ctx, filter)
		if err != nil {
			return 0, err
		}
		total += n
	}
	return total, err
}

// Counts returns how many runs are in each state, children included.
func (e *Engine) Counts(ctx context.Context) (map[State]int, error) {
	return e.countStates(ctx, "", States()...)
}

func (e *Engine) countStates(ctx context.Context, family string, states ...State) (map[State]int, error) {
	counts := map[State]int{}
	for _, state := range states {
		n, err := e.storage.count(ctx, runsIn(flow.State(state), family))
		if err != nil {
			return nil, err
		}
		counts[state] = n
	}
	return counts, nil
}

// recentCounts is Counts for frequent callers. A state with very many runs is
// counted only so often that this takes a thousandth of the store's time.
func (e *Engine) recentCounts(ctx context.Context) (map[State]int, error) {
	const few, patience = 5000, 1000
	counts := map[State]int{}
	for _, state := range States() {
		n, err := e.Count(ctx, Filter{State: state}, few)
		if err != nil {
			return nil, err
		}
		if cached, ok := e.counts.get(state); ok && n == few {
			n = cached
		} else if n == few {
			start := time.Now()
			n, err = e.Count(ctx, Filter{State: state}, 0)
			if err != nil {
				return nil, err
			}
			e.counts.set(state, n, patience*time.Since(start))
		}
		counts[state] = n
	}
	return counts, nil
}

type countCache struct {
	mu      sync.Mutex
	byState map[State]cachedCount
}

type cachedCount struct {
	count   int
	expires time.Time
}

func (c *countCache) get(state State) (int, bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	cached := c.byState[state]
	return cached.count, time.Now().Before(cached.expires)
}

func (c *countCache) set(state State, count int, goodFor time.Duration) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.byState == nil {
		c.byState = map[State]cachedCount{}
	}
	c.byState[state] = cachedCount{count, time.Now().Add(goodFor)}
}
