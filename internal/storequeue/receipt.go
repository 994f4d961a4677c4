package storequeue

import (
	"context"
	"errors"
	"time"

	"github.com/subscriber/subscriber/queue"
	"github.com/subscriber/subscriber/store"
)

// A Receipt is the [queue.Receipt] of a claimed record.
type Receipt struct {
	queue  *Queue
	record store.Record // as it was claimed, without the message
}

func newReceipt(q *Queue, claimed *store.Record) *Receipt {
	r := &Receipt{queue: q, record: *claimed}
	r.record.Data = nil
	r.record.Log = nil
	return r
}

// Ack implements [queue.Receipt]. It also removes a message whose lease
// has passed to another receiver, unless that would hand on a key in use.
func (r *Receipt) Ack(ctx context.Context) error {
	err := r.queue.write(ctx, removal(&r.record))
	if !errors.Is(err, store.ErrConflict) {
		return err
	}
	var keyInUse bool
	err = r.queue.changeIn(ctx, r.record.Queue, r.record.ID, func(current store.Record) (store.Write, bool) {
		if !current.Created.Equal(r.record.Created) {
			return store.Write{}, false // a later message with the same deduplication ID
		}
		keyInUse = current.Key != "" && current.Holder != "" && current.Holder != r.record.Holder
		return removal(&current), !keyInUse
	})
	if errors.Is(err, queue.ErrLeaseLost) && !keyInUse {
		return nil // gone already
	}
	return err
}

// TryAcks acks messages of one queue together, and returns the result of each. One that has
// changed since its claim gets [queue.ErrLeaseLost], and [Receipt.Ack] may still remove it.
func TryAcks(ctx context.Context, receipts []*Receipt) []error {
	writes := make([]store.Write, len(receipts))
	for i, r := range receipts {
		writes[i] = removal(&r.record)
	}
	results := receipts[0].queue.writeAll(ctx, writes...)
	for i, err := range results {
		if errors.Is(err, store.ErrConflict) {
			results[i] = queue.ErrLeaseLost
		}
	}
	return results
}

// Release implements [queue.Receipt].
func (r *Receipt) Release(ctx context.Context, after time.Duration) error {
	defer r.queue.bell.Ring() // the receiver may be sleeping for longer than this
	if after <= 0 {
		after = ToFront
	}
	return r.giveUp(ctx, store.Write{Record: r.record, After: min(after, store.MaxDelay)})
}

// Return is Release for a message that was never started: its delivery is not counted.
func (r *Receipt) Return(ctx context.Context) error {
	defer r.queue.bell.Ring()
	return r.giveUp(ctx, r.Returning())
}

// Returning returns the write that Return makes. With another Queue and Key it moves the message there.
func (r *Receipt) Returning() store.Write {
	w := store.Write{Record: r.record, After: ToFront}
	w.Holder = ""
	w.Attempts--
	return w
}

// giveUp makes a write that ends the lease. It may be repeated.
func (r *Receipt) giveUp(ctx context.Context, w store.Write) error {
	w.Holder = ""
	err := r.queue.write(ctx, w)
	if !errors.Is(err, store.ErrConflict) {
		return err
	}
	found, err := r.queue.store.Peek(ctx, w.ID)
	if err != nil {
		return err
	}
	// Another receiver's claim would have been the next write, and would have set a holder.
	if found[0].Version == w.Version+1 && found[0].Holder == "" {
		return nil
	}
	return queue.ErrLeaseLost
}

// Extend implements [queue.Receipt].
func (r *Receipt) Extend(ctx context.Context) (time.Duration, error) {
	ends := time.Now().Add(r.queue.lease)
	err := r.queue.store.Write(ctx, store.Write{Op: store.Renew, Record: r.record, After: r.queue.lease})[0]
	if errors.Is(err, store.ErrConflict) {
		err = queue.ErrLeaseLost
	}
	return time.Until(ends), err
}
