package storequeue

import (
	"context"
	"errors"
	"slices"
	"sync/atomic"

	"github.com/subscriber/subscriber/queue"
	"github.com/subscriber/subscriber/store"
)

// An OrderedReceiver is a [Queue] for the only receiver of the moment, which must get some messages in
// order. A lease that lapses puts its message behind all others. So this receiver takes all its
// leases under one name, and first finds again what was leased under that name and never reached it.
type OrderedReceiver struct {
	*Queue
	ordered func(queue.Message) bool
	name    atomic.Pointer[string]
	unsure  atomic.Bool
}

// InOrder returns a receiver for which the order of the messages that ordered selects matters.
func (q *Queue) InOrder(ordered func(queue.Message) bool) *OrderedReceiver {
	return &OrderedReceiver{Queue: q, ordered: ordered}
}

// ReceiveAs sets the name for the leases. Until it is called, Receive is that of the [Queue].
func (r *OrderedReceiver) ReceiveAs(name string) {
	r.name.Store(&name)
	r.unsure.Store(true)
}

// Receive implements [queue.Queue].
func (r *OrderedReceiver) Receive(ctx context.Context, limit int) ([]*queue.Delivery, error) {
	name := r.name.Load()
	if name == nil {
		return r.Queue.Receive(ctx, limit)
	}
	return r.await(ctx, func(ctx context.Context) (store.Claimed, error) {
		ctx, cancel := context.WithTimeout(ctx, callTimeout)
		defer cancel()
		claim := r.claim(limit)
		claim.Holder = *name
		claimed, err := r.take(ctx, claim)
		if err != nil {
			r.unsure.Store(true)
		}
		return claimed, err
	})
}

func (r *OrderedReceiver) take(ctx context.Context, claim store.Claim) (store.Claimed, error) {
	if r.unsure.Swap(false) {
		found, err := r.recover(ctx, claim.Holder)
		if err != nil || len(found) > 0 {
			return store.Claimed{Records: found}, err
		}
	}
	return r.store.Claim(ctx, claim)
}

// recover returns the ordered messages that are held under a name, oldest first.
// The others are left alone: a process that is still alive may be running them, and
// if none is, renewing their leases at every recovery could hide them for good.
func (r *OrderedReceiver) recover(ctx context.Context, holder string) (found []store.Record, _ error) {
	claim := r.claim(store.MaxBatch)
	claim.Holder = holder
	claim.Recover = true
	claim.KeepDue = true
	claimed, err := r.store.Claim(ctx, claim)
	if err != nil {
		return nil, err
	}
	for _, record := range claimed.Records {
		headers, body, err := Decode(&record)
		if err == nil && r.ordered(queue.Message{Headers: headers, Body: body}) {
			found = append(found, record)
		}
	}
	slices.SortStableFunc(found, func(a, b store.Record) int { return a.Created.Compare(b.Created) })
	return r.renew(ctx, found)
}

// renew extends the records' leases, and returns those that nobody has changed meanwhile.
func (r *OrderedReceiver) renew(ctx context.Context, records []store.Record) (held []store.Record, _ error) {
	if len(records) == 0 {
		return nil, nil
	}
	writes := make([]store.Write, len(records))
	for i, record := range records {
		writes[i] = store.Write{Op: store.Renew, Record: store.Record{ID: record.ID, Version: record.Version}, After: r.lease}
	}
	for i, err := range r.store.Write(ctx, writes...) {
		switch {
		case err == nil:
			held = append(held, records[i])
		case !errors.Is(err, store.ErrConflict):
			return nil, err
		}
	}
	return held, nil
}
