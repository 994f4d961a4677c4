// Package groupcommit lets the concurrent writers of a store share commits.
// Each commit takes the writes that arrived during the one before, so a lone
// write never waits for a timer, and many share one sync.
package groupcommit

import (
	"context"
	"fmt"
	"runtime"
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

	mu         sync.Mutex
	free       int // how many more commits may be in flight
	committing int // the writes in the commits that are in flight
	waiting    []*request
	queued     int  // the writes in waiting
	starting   bool // a flush has been started, and has yet to make its first batch
}

// A request is some of one caller's writes, which fit in a batch.
type request struct {
	writes       []store.Write // nil once the caller has given up
	count, bytes int
	results      []error
	err          error
	done         chan struct{}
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
		end := done + r.count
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
	r := &request{writes: writes[:1], count: 1, bytes: size(&writes[0])}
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
		r.count++
		r.bytes += size(w)
	}
	return r
}

func (c *Committer) submit(ctx context.Context, r *request) ([]error, error) {
	if ctx.Err() != nil {
		return nil, context.Cause(ctx)
	}
	c.mu.Lock()
	if len(c.waiting) == 0 && c.mayBegin(r.count) {
		c.free--
		c.committing += r.count
		c.mu.Unlock()
		// Handing a lone write to another goroutine would take as long as a fast disk does.
		defer c.passOn(r.count)
		return c.commitInTime(ctx, r.writes)
	}
	r.done = make(chan struct{})
	c.waiting = append(c.waiting, r)
	c.queued += r.count
	c.startFlush()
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

// mayBegin reports whether so many writes get a commit now. Beside large commits
// a small one waits, since its fixed cost would slow them by more than it gains.
func (c *Committer) mayBegin(writes int) bool {
	const worthACommit = 128
	return c.free > 0 && writes > 0 && writes >= min(c.committing, worthACommit)
}

func (c *Committer) commitInTime(ctx context.Context, writes []store.Write) ([]error, error) {
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	return c.commit(ctx, writes)
}

// passOn gives the place of a finished commit of so many writes to those that wait.
func (c *Committer) passOn(finished int) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.free++
	c.committing -= finished
	c.startFlush()
}

// startFlush has a goroutine commit what waits, if that may begin. The caller holds c.mu.
func (c *Committer) startFlush() {
	if !c.starting && c.mayBegin(c.queued) {
		c.starting = true
		go c.flush()
	}
}

func (c *Committer) flush() {
	b := batches.Get().(*batch)
	defer batches.Put(b)
	for c.refill(b) {
		results, err := c.commitInTime(context.Background(), b.writes)
		for _, r := range b.requests {
			r.err = err
			if err == nil {
				r.results, results = results[:r.count], results[r.count:]
			}
			close(r.done)
		}
		c.letWritersCatchUp()
	}
}

// letWritersCatchUp gives way if few writes wait. The callers that were just answered
// are about to write again, and a commit for the first of them would hold up the rest.
func (c *Committer) letWritersCatchUp() {
	const few = 16
	c.mu.Lock()
	queued := c.queued
	c.mu.Unlock()
	if queued < few {
		runtime.Gosched()
	}
}

// refill ends a batch's commit, or a flush's start, and makes the next batch. It reports false if none may begin.
func (c *Committer) refill(b *batch) bool {
	finished := len(b.writes)
	b.reset()
	c.mu.Lock()
	defer c.mu.Unlock()
	if finished > 0 {
		c.free++
		c.committing -= finished
	} else {
		c.starting = false
	}
	if !c.mayBegin(c.queued) {
		return false
	}
	for len(c.waiting) > 0 && b.take(c.waiting[0]) {
		c.queued -= c.waiting[0].count
		c.waiting[0] = nil
		c.waiting = c.waiting[1:]
	}
	if len(b.writes) == 0 { // all their callers had given up
		return false
	}
	c.free--
	c.committing += len(b.writes)
	c.startFlush()
	return true
}
