// Package storeio has what the users of a store share: group commits, and reading one record or all.
package storeio

import (
	"context"
	"fmt"
	"strings"
	"sync"
	"time"
	"unicode/utf8"

	"github.com/subscriber/subscriber/store"
)

const commitTimeout = 10 * time.Second

// A Writer group-commits: each commit takes the writes that arrived during the
// one before, so a lone write never waits and many share one sync.
type Writer struct {
	store store.Store

	mu       sync.Mutex
	waiting  []*batch // only the last one still takes writes
	flushing bool
}

type batch struct {
	writes []store.Write
	ids    map[string]struct{}
	bytes  int

	done    chan struct{}
	results []error
	err     error
}

// NewWriter returns a Writer for s. It needs no closing.
func NewWriter(s store.Store) *Writer { return &Writer{store: s} }

// Write applies one write. The outcome is unknown after any error but
// [store.ErrConflict] and [store.ErrTooLarge].
func (w *Writer) Write(ctx context.Context, write store.Write) error {
	if err := check(&write); err != nil {
		return err
	}
	w.mu.Lock()
	if w.flushing {
		t := w.add(&write)
		w.mu.Unlock()
		return t.wait(ctx)
	}
	w.flushing = true
	w.mu.Unlock()

	// Handing a lone write to another goroutine would take as long as a fast disk does.
	results, err := w.commit(ctx, []store.Write{write})
	if b := w.next(); b != nil {
		go w.flush(b)
	}
	if err != nil {
		return err
	}
	return results[0]
}

// WriteAll applies any number of writes, in order, and returns the result of each.
func (w *Writer) WriteAll(ctx context.Context, writes []store.Write) []error {
	results, tickets := make([]error, len(writes)), make([]ticket, len(writes))
	w.mu.Lock()
	for i := range writes {
		if results[i] = check(&writes[i]); results[i] == nil {
			tickets[i] = w.add(&writes[i])
		}
	}
	idle := !w.flushing
	w.flushing = true
	w.mu.Unlock()
	if idle {
		go w.flush(w.next())
	}
	for i, t := range tickets {
		if results[i] == nil {
			results[i] = t.wait(ctx)
		}
	}
	return results
}

// check keeps a write that a store would choke on from failing a whole batch.
func check(w *store.Write) error {
	for _, s := range [...]string{w.ID, w.Name, w.Parent, w.Queue} {
		if len(s) > store.MaxID {
			return fmt.Errorf("the name %.40q… is %w: the limit is %d bytes", s, store.ErrTooLarge, store.MaxID)
		}
		if !utf8.ValidString(s) || strings.IndexByte(s, 0) >= 0 {
			return fmt.Errorf("the name %q is not text", s)
		}
	}
	return nil
}

type ticket struct {
	batch *batch
	index int
}

func (t ticket) wait(ctx context.Context) error {
	select {
	case <-t.batch.done:
	case <-ctx.Done():
		return context.Cause(ctx)
	}
	if t.batch.err != nil {
		return t.batch.err
	}
	return t.batch.results[t.index]
}

func (w *Writer) add(write *store.Write) ticket {
	if n := len(w.waiting); n == 0 || !w.waiting[n-1].takes(write) {
		w.waiting = append(w.waiting, &batch{ids: map[string]struct{}{}, done: make(chan struct{})})
	}
	b := w.waiting[len(w.waiting)-1]
	b.writes = append(b.writes, *write)
	b.ids[write.ID] = struct{}{}
	b.bytes += len(write.Data)
	return ticket{b, len(b.writes) - 1}
}

func (b *batch) takes(w *store.Write) bool {
	_, twice := b.ids[w.ID]
	return !twice && len(b.writes) < store.MaxBatch && b.bytes+len(w.Data) <= store.MaxBatchBytes
}

func (w *Writer) flush(b *batch) {
	for ; b != nil; b = w.next() {
		b.results, b.err = w.commit(context.Background(), b.writes)
		close(b.done)
	}
}

func (w *Writer) commit(ctx context.Context, writes []store.Write) ([]error, error) {
	ctx, cancel := context.WithTimeout(ctx, commitTimeout)
	defer cancel()
	return w.store.Write(ctx, writes)
}

func (w *Writer) next() *batch {
	w.mu.Lock()
	defer w.mu.Unlock()
	if len(w.waiting) == 0 {
		w.flushing = false
		return nil
	}
	b := w.waiting[0]
	w.waiting[0], w.waiting = nil, w.waiting[1:]
	return b
}
