package simplemq

import (
	"container/list"
	"context"
	"sync"
	"time"

	"github.com/subscriber/subscriber/internal/storequeue"
	"github.com/subscriber/subscriber/store"
)

// A leaseTracker puts a message whose visibility timeout has passed back in its
// place, since SimpleMQ delivers the oldest first. The store alone would put it
// last, as it does after a restart.
type leaseTracker struct {
	mu    sync.Mutex
	byEnd list.List // of lease; a new one ends last, since all are equally long
	byID  map[string]*list.Element
}

type lease struct {
	queue *storequeue.Queue
	id    string
	ends  time.Time
}

// track notes a record's new or extended lease.
func (t *leaseTracker) track(q *storequeue.Queue, r *store.Record) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.byID == nil {
		t.byID = map[string]*list.Element{}
	}
	t.remove(r.ID)
	t.byID[r.ID] = t.byEnd.PushBack(lease{queue: q, id: r.ID, ends: r.Due})
}

func (t *leaseTracker) forget(id string) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.remove(id)
}

func (t *leaseTracker) remove(id string) {
	if element := t.byID[id]; element != nil {
		t.byEnd.Remove(element)
		delete(t.byID, id)
	}
}

// returnEnded keeps the lock while it writes, so that no receive overtakes it.
func (t *leaseTracker) returnEnded(ctx context.Context) {
	t.mu.Lock()
	defer t.mu.Unlock()
	for t.byEnd.Len() > 0 && ctx.Err() == nil {
		first := t.byEnd.Front().Value.(lease)
		if first.ends.After(time.Now()) {
			return
		}
		t.remove(first.id)
		_ = first.queue.Change(ctx, first.id, func(r store.Record) (store.Write, bool) { // at worst it comes later
			r.Holder = ""
			r.Data = nil
			return store.Write{Record: r, After: storequeue.ToFront}, !r.Due.After(time.Now())
		})
	}
}
