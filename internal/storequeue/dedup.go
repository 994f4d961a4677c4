package storequeue

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/google/uuid"

	"github.com/subscriber/subscriber/internal/storeio"
	"github.com/subscriber/subscriber/store"
)

// A message with a deduplication ID has a record ID that is made from it, so a
// repeat conflicts. An ack leaves the record behind, empty, as a tombstone.
const (
	dedupWindow = 24 * time.Hour
	// A copy leaves a tombstone too. If the original was not acked, it comes again within this time, and must not run twice.
	redeliveryWindow = time.Hour
	// Tombstones is the store's queue in which a tombstone falls due for deletion.
	Tombstones = "acked"
)

// createOnce creates w's record, unless a message with this deduplication ID was sent within the window.
func (q *Queue) createOnce(ctx context.Context, records store.Records, w store.Write, id string) error {
	// A message that is older than the window and still unacked keeps its slot,
	// and a new one takes the next.
	slotID := func(slot int) string {
		return uuid.NewSHA1(uuid.Nil, fmt.Appendf(nil, "%s\x00%s\x00%d", q.name, id, slot)).String()
	}
	unseen := 0
	for slot := 0; ; {
		w.ID = slotID(slot)
		if err := records.Write(ctx, w)[0]; !errors.Is(err, store.ErrConflict) {
			return err
		}
		found, err := records.Get(ctx, w.ID, slotID(slot+1))
		if err != nil {
			return err
		}
		earlier, following := found[0], found[1]
		switch {
		case earlier.Version == 0:
			// The record conflicts but cannot be read. The first time, it may just have been deleted.
			// The second time, it is newer than a transaction's snapshot, and so this send is a repeat.
			unseen++
			if unseen > 1 {
				return nil
			}
		case time.Since(earlier.Created) < dedupWindow:
			return nil
		case earlier.Queue == Tombstones && following.Version == 0:
			err := records.Write(ctx, store.Write{Op: store.Delete, Record: earlier})[0]
			if err != nil && !errors.Is(err, store.ErrConflict) {
				return err
			}
		default:
			slot++
			unseen = 0
		}
	}
}

// messageID returns the ID under which a record is delivered. It tells apart
// the messages that have had one deduplication ID, and so one record ID.
func messageID(r *store.Record) string {
	switch r.Kind {
	case kindCopy:
		return r.Name
	case kindUnique:
		return uuid.NewSHA1(uuid.Nil, fmt.Appendf(nil, "%s\x00%d", r.ID, r.Created.UnixMicro())).String()
	}
	return r.ID
}

// removal returns the write that takes a message's record out of its queue for good.
func removal(r *store.Record) store.Write {
	switch r.Kind {
	case kindUnique:
		return tombstone(r, dedupWindow)
	case kindCopy:
		return tombstone(r, redeliveryWindow)
	}
	return store.Write{Op: store.Delete, Record: store.Record{ID: r.ID, Version: r.Version}}
}

func tombstone(r *store.Record, lasts time.Duration) store.Write {
	return store.Write{Record: store.Record{ID: r.ID, Version: r.Version, Queue: Tombstones, Data: []byte{0}}, After: lasts}
}

// sweep deletes the tombstones that are due, once a minute unless they come faster
// than that clears them.
func (q *Queue) sweep(ctx context.Context) {
	now := time.Now()
	next := q.nextSweep.Load()
	if now.UnixNano() < next || !q.nextSweep.CompareAndSwap(next, now.Add(time.Minute).UnixNano()) {
		return
	}
	if storeio.Sweep(ctx, q.store, Tombstones) {
		q.nextSweep.Store(0)
	}
}
