package groupcommit

import "github.com/subscriber/subscriber/store"

// A batch is the requests that share one commit. It is reused for the next.
type batch struct {
	requests []*request
	lengths  []int // of each request, whose own writes are gone if its caller gives up
	writes   []store.Write
	ids      map[string]struct{}
	bytes    int
}

func (b *batch) reset() {
	if b.ids == nil {
		b.ids = map[string]struct{}{}
	}
	clear(b.ids)
	*b = batch{requests: b.requests[:0], lengths: b.lengths[:0], writes: b.writes[:0], ids: b.ids}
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
	b.lengths = append(b.lengths, len(r.writes))
	b.writes = append(b.writes, r.writes...)
	b.bytes += r.bytes
	return true
}
