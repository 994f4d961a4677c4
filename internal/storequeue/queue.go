// Package storequeue is a queue whose messages are records of a store. The
// queues of packages sqlite and postgres and the local SimpleMQ server are built
// on it, so they see the same messages.
package storequeue

import (
	"context"
	"errors"
	"sync"
	"sync/atomic"
	"time"

	"github.com/subscriber/subscriber/internal/storeio"
	"github.com/subscriber/subscriber/internal/wake"
	"github.com/subscriber/subscriber/queue"
	"github.com/subscriber/subscriber/store"
)

const (
	// Prefix and a queue's own name are its name in the store.
	Prefix = "message:"
	// Lease is how long a dead receiver's messages stay hidden.
	Lease = 15 * time.Second
	// ToFront puts a message that was only given back before those that were behind it.
	ToFront = -time.Second
	// pollInterval bounds a receiver's sleep, since a store's Watch may miss a write.
	pollInterval = time.Second
	callTimeout  = 10 * time.Second
)

// A Queue is a [queue.Queue] in a store, which it does not close.
type Queue struct {
	store     store.Store
	claimer   *storeio.Claimer
	info      queue.Info
	name      string // in the store
	lease     time.Duration
	nextSweep atomic.Int64 // in Unix nanoseconds

	watch    sync.Once
	bell     wake.Bell
	watching sync.WaitGroup
	unwatch  context.CancelFunc
}

// New returns the queue that info names.
func New(s store.Store, info queue.Info, lease time.Duration) *Queue {
	info.MaxSize = maxBody
	info.Delays = true
	info.Place = "store" // and no path or URL, or a store that moves would disown its dead letters
	return &Queue{store: s, claimer: storeio.NewClaimer(s), info: info, name: Prefix + info.Name, lease: lease, bell: wake.NewBell()}
}

// InMemory returns a queue that ends with the process.
func InMemory(m *store.Memory, name string) *Queue {
	return New(m, queue.Info{System: "memory", Name: name, Volatile: true}, Lease)
}

// Info implements [queue.Queue].
func (q *Queue) Info() queue.Info { return q.info }

// Depth implements [queue.Measurer]. It counts every message that has not been acked.
func (q *Queue) Depth(ctx context.Context) (queue.Depth, error) {
	depths, err := Depths(ctx, q.store, q.name)
	return depths[q.name], err
}

// Depths describes each queue of a store that has records and whose name there begins with prefix.
func Depths(ctx context.Context, s store.Store, prefix string) (map[string]queue.Depth, error) {
	backlogs, err := s.Backlogs(ctx, prefix)
	if err != nil || len(backlogs) == 0 {
		return nil, err
	}
	// A delayed message is not waiting yet, however long ago it was sent.
	claimed, err := s.Claim(ctx, store.Claim{Prefix: prefix})
	depths := make(map[string]queue.Depth, len(backlogs))
	for name, backlog := range backlogs {
		depth := queue.Depth{Messages: backlog.Count}
		if next, queued := claimed.Next[name]; queued && next.In < 0 {
			depth.OldestAge = min(-next.In, claimed.Now.Sub(backlog.Oldest))
		}
		depths[name] = depth
	}
	return depths, err
}

// Store returns the store that has the messages.
func (q *Queue) Store() store.Store { return q.store }

// Receive implements [queue.Queue].
func (q *Queue) Receive(ctx context.Context, limit int) ([]*queue.Delivery, error) {
	return q.await(ctx, func(ctx context.Context) (store.Claimed, error) { return q.Take(ctx, limit) })
}

// await calls take until it yields messages or ctx ends.
func (q *Queue) await(ctx context.Context, take func(context.Context) (store.Claimed, error)) ([]*queue.Delivery, error) {
	for watching := false; ; watching = true {
		// The end of ctx is the end of the wait, and no failure of the store.
		claimed, err := take(context.WithoutCancel(ctx))
		claimed.Records = Readable(claimed.Records)
		if err != nil || len(claimed.Records) > 0 {
			return q.Deliver(claimed.Records), err
		}
		if !watching {
			defer q.startWatching(ctx)()
		}
		wait := pollInterval
		if next, queued := claimed.Next[q.name]; queued {
			// What is overdue and was not claimed is locked by another, for a moment.
			wait = min(wait, max(next.In, time.Millisecond))
		}
		if !q.bell.Sleep(ctx, wait) {
			return nil, nil
		}
	}
}

// startWatching has the store ring the bell, at least until the result is called.
func (q *Queue) startWatching(ctx context.Context) (done func()) {
	if q.info.Volatile { // a goroutine that outlived the call would deadlock a test's synctest bubble
		ctx, cancel := context.WithCancel(ctx)
		go q.store.Watch(ctx, q.bell.Ring)
		return cancel
	}
	q.watch.Do(func() { // a database's watch may take a connection, so it lasts until Close
		ctx, cancel := context.WithCancel(context.Background())
		q.unwatch = cancel
		q.watching.Go(func() { q.store.Watch(ctx, q.bell.Ring) })
	})
	return func() {}
}

// Take leases up to limit messages without waiting.
func (q *Queue) Take(ctx context.Context, limit int) (store.Claimed, error) {
	return q.claimer.Claim(ctx, q.claim(limit))
}

func (q *Queue) claim(limit int) store.Claim {
	return store.Claim{Lease: q.lease, Prefix: q.name, Asks: []store.Ask{{Queue: q.name, Max: min(limit, store.MaxBatch)}}}
}

// Deliver makes deliveries of claimed records, from any queue of the store.
func (q *Queue) Deliver(records []store.Record) []*queue.Delivery {
	deliveries := make([]*queue.Delivery, len(records))
	for i := range records {
		r := &records[i]
		d := &queue.Delivery{ID: messageID(r), Created: r.Created, Attempt: r.Attempts, Lease: q.lease, Raw: rawContent(r)}
		d.Headers, d.Body, d.Err = Decode(r)
		d.Receipt = newReceipt(q, r)
		deliveries[i] = d
	}
	return deliveries
}

// Change applies the write that change makes of a message's current record, and
// starts over if the record changes meanwhile. It returns
// [queue.ErrLeaseLost] if there is no such message or change reports false.
// The record comes without its log.
func (q *Queue) Change(ctx context.Context, id string, change func(store.Record) (store.Write, bool)) error {
	return q.changeIn(ctx, q.name, id, change)
}

func (q *Queue) changeIn(ctx context.Context, name, id string, change func(store.Record) (store.Write, bool)) error {
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	for {
		found, err := q.store.Peek(ctx, id)
		if err != nil {
			return err
		}
		if found[0].Queue != name {
			return queue.ErrLeaseLost
		}
		w, ok := change(found[0])
		if !ok {
			return queue.ErrLeaseLost
		}
		if err := q.write(ctx, w); !errors.Is(err, store.ErrConflict) {
			return err
		}
	}
}

func (q *Queue) write(ctx context.Context, w store.Write) error { return q.writeAll(ctx, w)[0] }

func (q *Queue) writeAll(ctx context.Context, writes ...store.Write) []error {
	results := q.store.Write(ctx, writes...)
	for i, err := range results {
		if err == nil && writes[i].Queue == Tombstones {
			q.sweep(ctx)
		}
	}
	return results
}

// Delete removes a message, whoever holds it.
func (q *Queue) Delete(ctx context.Context, id string) error {
	return q.Change(ctx, id, func(r store.Record) (store.Write, bool) { return removal(&r), true })
}

// Close implements [queue.Queue].
func (q *Queue) Close() error {
	q.watch.Do(func() {})
	if q.unwatch != nil {
		q.unwatch()
	}
	q.watching.Wait()
	return nil
}
