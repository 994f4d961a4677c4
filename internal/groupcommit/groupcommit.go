// Package groupcommit lets the concurrent writers of a store share commits.
// Each commit takes the writes that arrived during the one before, so a lone
// write never waits for a timer, and many share one sync.
package groupcommit

import (
	"context"
	"fmt"
	"strings"
	"sync"
	"time"
	"unicode/utf8"

	"github.com/subscriber/subscriber/store"
)

const (
	// MaxBytes bounds the data and log entries of a batch, unless it is a single write.
	MaxBytes = 4 << 20
	timeout  = 10 * time.Second
)

// A Commit applies a batch of at most [store.MaxBatch] writes with distinct IDs.
// It returns the result of each, or an error if their outcome is unknown.
type Commit func(ctx context.Context, batch []store.Write) ([]error, error)

// A Committer gathers writes into batches. It needs no closing.
type Committer struct {
	commit Commit

	mu      sync.Mutex
	free    int // how many more commits may be in flight
	waiting []*request
}

// A request is some of one caller's writes, which fit in a batch.
type request struct {
	writes  []store.Write // nil once the caller has given up
	bytes   int
	results []error
	err     error
	done    chan struct{}
}

// New returns a Committer that has at most inFlight commits under way at a time.
func New(commit Commit, inFlight int) *Committer { return &Committer{commit: commit, free: inFlight} }

// Write has the contract of [store.Records]. A write whose caller gives up
// before its commit has begun is never applied.
func (c *Committer) Write(ctx context.Context, writes ...store.Write) []error {
	results := make([]error, len(writes))
	for done := 0; done < len(writes); {
		if err := Check(&writes[done]); err != nil {
			results[done] = err
			done++
			continue
		}
		r := firstRequest(writes[done:])
		end := done + len(r.writes)
		answers, err := c.submit(ctx, r)
		if err != nil {
			// The rest is not tried, since it could be applied ahead of what failed.
			for i := done; i < len(results); i++ {
				results[i] = err
			}
			break
		}
		copy(results[done:end], answers)
		done = end
	}
	return results
}

// Check refuses a write that a database would choke on, and so fail a whole batch for.
func Check(w *store.Write) error {
	for _, s := range [...]string{w.ID, w.Name, w.Parent, w.Queue, w.Key, w.Holder} {
		if len(s) > store.MaxID {
			return fmt.Errorf("the name %.40q… is %w: the limit is %d bytes", s, store.ErrTooLarge, store.MaxID)
		}
		if !utf8.ValidString(s) || strings.IndexByte(s, 0) >= 0 {
			return fmt.Errorf("the name %q is not text", s)
		}
	}
	return nil
}

func size(w *store.Write) int { return len(w.Data) + len(w.Append) }

// firstRequest takes the first write, which must be valid, and those after it that fit in the same batch.
func firstRequest(writes []store.Write) *request {
	r := &request{writes: writes[:1], bytes: size(&writes[0])}
	if len(writes) == 1 {
		return r
	}
	ids := map[string]bool{writes[0].ID: true}
	for i := 1; i < min(len(writes), store.MaxBatch); i++ {
		w := &writes[i]
		if ids[w.ID] || r.bytes+size(w) > MaxBytes || Check(w) != nil {
			break
		}
		ids[w.ID] = true
		r.writes = writes[:i+1]
		r.bytes += size(w)
	}
	return r
}

func (c *Committer) submit(ctx context.Context, r *request) ([]error, error) {
	if ctx.Err() != nil {
		return nil, context.Cause(ctx)
	}
	c.mu.Lock()
	if c.free > 0 {
		c.free--
		c.mu.Unlock()
		// Handing a lone write to another goroutine would take as long as a fast disk does.
		defer c.passOn()
		return c.commitInTime(ctx, r.writes)
	}
	r.done = make(chan struct{})
	c.waiting = append(c.waiting, r)
	c.mu.Unlock()

	select {
	case <-r.done:
		return r.results, r.err
	case <-ctx.Done():
		c.mu.Lock()
		r.writes = nil
		c.mu.Unlock()
		return nil, context.Cause(ctx)
	}
}

func (c *Committer) commitInTime(ctx context.Context, writes []store.Write) ([]error, error) {
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	return c.commit(ctx, writes)
}

// passOn gives a finished commit's place to the writes that wait.
func (c *Committer) passOn() {
	c.mu.Lock()
	defer c.mu.Unlock()
	if len(c.waiting) == 0 {
		c.free++
	} else {
		go c.flush()
	}
}

func (c *Committer) flush() {
	var b batch
	for c.refill(&b) {
		results, err := c.commitInTime(context.Background(), b.writes)
		for i, r := range b.requests {
			r.err = err
			if err == nil {
				r.results, results = results[:b.lengths[i]], results[b.lengths[i]:]
			}
			close(r.done)
		}
	}
}

// refill makes the next batch, or gives up the commit's place and reports false.
func (c *Committer) refill(b *batch) bool {
	b.reset()
	c.mu.Lock()
	defer c.mu.Unlock()
	for len(c.waiting) > 0 && b.take(c.waiting[0]) {
		c.waiting[0] = nil
		c.waiting = c.waiting[1:]
	}
	if len(b.writes) == 0 {
		c.free++
	}
	return len(b.writes) > 0
}
