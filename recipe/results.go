package recipe

import (
	"sync"

	"github.com/subscriber/subscriber/internal/flow"
)

const (
	maxResults     = 4096
	maxResultBytes = 2 << 10
)

// results keeps the final status of the latest runs whose IDs this engine generated, so that a
// Wait which comes just after a run is done need not ask the store. The copy cannot go
// stale: a generated ID is never used again, and only a child can change once it is done.
type results struct {
	mu     sync.Mutex
	status map[string]*Status // nil until the run is done
	ids    []string           // a ring, whose oldest is at next
	next   int
}

// expect makes room for the result of a run that is about to be created.
func (r *results) expect(id string) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.status == nil {
		r.status = map[string]*Status{}
		r.ids = make([]string, maxResults)
	}
	delete(r.status, r.ids[r.next])
	r.status[id] = nil
	r.ids[r.next] = id
	r.next = (r.next + 1) % maxResults
}

// keep stores the result of a run that is done, if it is expected and small.
func (r *results) keep(run *flow.Run) {
	if run.State != flow.Done || run.Family != "" || run.Size() > maxResultBytes {
		return
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	if _, expected := r.status[run.ID]; expected {
		r.status[run.ID] = new(statusOf(run))
	}
}

// take returns a result once, or nil if there is none yet.
func (r *results) take(id string) *Status {
	r.mu.Lock()
	defer r.mu.Unlock()
	status := r.status[id]
	if status != nil {
		delete(r.status, id)
	}
	return status
}
