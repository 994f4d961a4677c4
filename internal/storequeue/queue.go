// Package storequeue is a queue whose messages are records of a store. A
// record's data is the message as SimpleMQ content, so the embedded queue and
// the local SimpleMQ server see the same messages.
package storequeue

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/google/uuid"

	"github.com/subscriber/subscriber"
	"github.com/subscriber/subscriber/internal/envelope"
	"github.com/subscriber/subscriber/internal/storeio"
	"github.com/subscriber/subscriber/internal/wake"
	"github.com/subscriber/subscriber/store"
)

const (
	maxBody    = 16 << 20
	maxContent = 2 * maxBody
	// Lease is how long a dead receiver's messages stay hidden.
	Lease = 15 * time.Second
	// ToFront puts a message that was only given back before those that were behind it.
	ToFront = -time.Second
	// Note separates a record's content from what the server notes beside it.
	Note = "@"
)

// A Queue is a [subscriber.Queue] in a store, which it does not close.
type Queue struct {
	store  store.Store
	writer *storeio.Writer
	info   subscriber.QueueInfo
	key    string
	lease  time.Duration

	watch    sync.Once
	bell     wake.Bell
	watching sync.WaitGroup
	unwatch  context.CancelFunc
}

// New returns the queue that info names.
func New(s store.Store, w *storeio.Writer, info subscriber.QueueInfo, lease time.Duration) *Queue {
	info.MaxSize, info.Delays = maxBody, true
	return &Queue{store: s, writer: w, info: info, key: "message:" + info.Name, lease: lease, bell: wake.NewBell()}
}

// InMemory returns a queue that ends with the process.
func InMemory(m *store.Memory, name string) *Queue {
	return New(m, storeio.NewWriter(m), subscriber.QueueInfo{System: "memory", Name: name, Volatile: true}, Lease)
}

// Info implements [subscriber.Queue].
func (q *Queue) Info() subscriber.QueueInfo { return q.info }

// Send implements [subscriber.Queue].
func (q *Queue) Send(ctx context.Context, m subscriber.Message) error {
	return q.SendAll(ctx, []subscriber.Message{m})[0]
}

// SendAll implements [subscriber.BatchSender].
func (q *Queue) SendAll(ctx context.Context, messages []subscriber.Message) []error {
	results := make([]error, len(messages))
	var writes []store.Write
	var positions []int
	for i, m := range messages {
		content := envelope.Encode(m.Headers, m.Body, maxBody)
		if len(m.Body) > maxBody || len(content) > maxContent {
			results[i] = fmt.Errorf("the message is %w: the limit is %d bytes", subscriber.ErrTooLarge, maxBody)
			continue
		}
		writes, positions = append(writes, q.create(content)), append(positions, i)
	}
	for i, err := range q.writer.WriteAll(ctx, writes) {
		results[positions[i]] = err
	}
	return results
}

func (q *Queue) create(content []byte) store.Write {
	return store.Write{Record: store.Record{ID: uuid.Must(uuid.NewV7()).String(), Queue: q.key, Data: content}}
}

// SendRaw implements [subscriber.RawSender].
func (q *Queue) SendRaw(ctx context.Context, content []byte) error {
	_, err := q.Put(ctx, content)
	return err
}

// Put adds a message and returns its ID.
func (q *Queue) Put(ctx context.Context, content []byte) (string, error) {
	w := q.create(content)
	return w.ID, q.writer.Write(ctx, w)
}

// Take leases up to limit messages without waiting.
func (q *Queue) Take(ctx context.Context, limit int) ([]store.Record, error) {
	return q.store.Claim(ctx, store.Claim{Queue: q.key, Max: min(limit, store.MaxBatch), Lease: q.lease})
}

// Change applies the write that change makes of a message's current record, and
// starts over if the record changes meanwhile. It returns
// [subscriber.ErrLeaseLost] if there is no such message or change reports false.
func (q *Queue) Change(ctx context.Context, id string, change func(store.Record) (store.Write, bool)) error {
	for {
		r, err := storeio.Lookup(ctx, q.store, id)
		if err != nil {
			return err
		}
		if r.Queue != q.key {
			return subscriber.ErrLeaseLost
		}
		w, ok := change(r)
		if !ok {
			return subscriber.ErrLeaseLost
		}
		if err := q.writer.Write(ctx, w); !errors.Is(err, store.ErrConflict) {
			return err
		}
	}
}

// Delete removes a message, whoever holds it.
func (q *Queue) Delete(ctx context.Context, id string) error {
	return q.Change(ctx, id, func(r store.Record) (store.Write, bool) { return store.Write{Op: store.Delete, Record: r}, true })
}

// Content returns a record's content, and the server's note.
func Content(r store.Record) (content, note []byte) {
	content, note, _ = bytes.Cut(r.Data, []byte(Note))
	return content, note
}

// Receive implements [subscriber.Queue].
func (q *Queue) Receive(ctx context.Context, limit int) ([]*subscriber.Delivery, error) {
	q.watch.Do(func() {
		ctx, cancel := context.WithCancel(context.Background())
		q.unwatch = cancel
		q.watching.Go(func() { q.store.Watch(ctx, q.bell.Ring) })
	})
	// The end of ctx is the end of the wait, and no failure of the store.
	calls := context.WithoutCancel(ctx)
	for wait := time.Duration(0); ; {
		if wait <= 0 {
			if records, err := q.Take(calls, limit); err != nil || len(records) > 0 {
				return q.deliver(records), err
			}
		} else if !q.bell.Sleep(ctx, min(wait, time.Second)) {
			return nil, nil
		}
		due, err := q.store.Due(calls, q.key)
		if err != nil || ctx.Err() != nil {
			return nil, err
		}
		var queued bool
		if wait, queued = due[q.key]; !queued {
			wait = time.Second
		}
	}
}

func (q *Queue) deliver(records []store.Record) []*subscriber.Delivery {
	deliveries := make([]*subscriber.Delivery, len(records))
	for i, r := range records {
		d := &subscriber.Delivery{ID: r.ID, Created: r.Created, Attempt: r.Attempts, Lease: q.lease}
		d.Receipt = &receipt{q, r.ID, r.Version, r.Attempts}
		d.Raw, _ = Content(r)
		d.Headers, d.Body, d.Err = envelope.Decode(d.Raw)
		deliveries[i] = d
	}
	return deliveries
}

// Close implements [subscriber.Queue].
func (q *Queue) Close() error {
	if q.watch.Do(func() {}); q.unwatch != nil {
		q.unwatch()
	}
	q.watching.Wait()
	return nil
}

type receipt struct {
	queue    *Queue
	id       string
	version  int64 // at the claim
	attempts int   // tells our lease from a later one
}

func (r *receipt) Ack(ctx context.Context) error {
	err := r.queue.writer.Write(ctx, store.Write{Op: store.Delete, Record: store.Record{ID: r.id, Version: r.version}})
	if errors.Is(err, store.ErrConflict) {
		if err = r.queue.Delete(ctx, r.id); errors.Is(err, subscriber.ErrLeaseLost) {
			return nil // gone already
		}
	}
	return err
}

func (r *receipt) Release(ctx context.Context, after time.Duration) error {
	defer r.queue.bell.Ring() // the receiver may be sleeping for longer than this
	if after <= 0 {
		after = ToFront
	}
	return r.move(ctx, false, after)
}

func (r *receipt) Extend(ctx context.Context) (time.Duration, error) {
	ends := time.Now().Add(r.queue.lease)
	err := r.move(ctx, true, r.queue.lease)
	return time.Until(ends), err
}

func (r *receipt) move(ctx context.Context, leased bool, after time.Duration) error {
	return r.queue.Change(ctx, r.id, func(current store.Record) (store.Write, bool) {
		current.Leased, current.Data = leased, nil
		return store.Write{Record: current, After: after}, current.Attempts == r.attempts
	})
}
