package groupcommit

import (
	"sync"

	"github.com/subscriber/subscriber/store"
)

// A batch is the requests that share one commit. It is reused for the next.
type batch struct {
	requests []*request
	writes   []store.Write
	ids      map[string]struct{}
	bytes    int
}

var batches = sync.Pool{New: func() any { return new(batch) }}

func (b *batch) reset() {
	if b.ids == nil {
		b.ids = map[string]struct{}{}
	}
	clear(b.ids)
	clear(b.requests)
	clear(b.writes)
	*b = batch{requests: b.requests[:0], writes: b.writes[:0], ids: b.ids}
}

// take adds a request or drops an abandoned one, and reports false if it must wait for the next batch.
func (b *batch) take(r *request) bool {
	if r.writes == nil {
		return true
	}
	full := len(b.writes)+len(r.writes) > store.MaxBatch || b.bytes+r.bytes > MaxBytes
	if full && len(b.writes) > 0 {
		return false
	}
	for i := range r.writes {
		if _, twice := b.ids[r.writes[i].ID]; twice {
			return false
		}
	}
	for i := range r.writes {
		b.ids[r.writes[i].ID] = struct{}{}
	}
	b.requests = append(b.requests, r)
	b.writes = append(b.writes, r.writes...)
	b.bytes += r.bytes
	return true
}
