package recipe

import (
	"context"
	"sync"
	"time"

	"github.com/subscriber/subscriber/internal/flow"
)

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
	const (
		few         = 5000
		cacheFactor = 1000 // a count is kept for this many times as long as it took
	)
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
			e.counts.set(state, n, cacheFactor*time.Since(start))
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
