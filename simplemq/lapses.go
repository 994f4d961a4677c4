package simplemq

import (
	"context"
	"sync"
	"time"

	"github.com/subscriber/subscriber/internal/storequeue"
	"github.com/subscriber/subscriber/store"
)

// lapses puts a message whose visibility timeout has passed back in its place,
// since SimpleMQ delivers the oldest first. The store alone would put it last,
// as it does after a restart.
type lapses struct {
	mu     sync.Mutex
	leases []lease        // by their end, since all are equally long
	latest map[string]int // how many of them each message that is not deleted has
}

type lease struct {
	queue *storequeue.Queue
	id    string
	ends  time.Time
}

func (l *lapses) expect(q *storequeue.Queue, id string, ends time.Time) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.latest == nil {
		l.latest = map[string]int{}
	}
	l.leases = append(l.leases, lease{q, id, ends})
	l.latest[id]++
}

func (l *lapses) forget(id string) {
	l.mu.Lock()
	defer l.mu.Unlock()
	delete(l.latest, id)
}

func (l *lapses) restore(ctx context.Context) {
	l.mu.Lock()
	defer l.mu.Unlock()
	for ; len(l.leases) > 0 && !l.leases[0].ends.After(time.Now()); l.leases = l.leases[1:] {
		ended := l.leases[0]
		n := l.latest[ended.id]
		if l.latest[ended.id]--; n <= 1 {
			delete(l.latest, ended.id)
		}
		if n == 1 {
			_ = ended.queue.Change(ctx, ended.id, func(r store.Record) (store.Write, bool) { // at worst it comes later
				r.Holder = ""
				r.Data = nil
				return store.Write{Record: r, After: storequeue.ToFront}, !r.Due.After(time.Now())
			})
		}
	}
}
