package firestore

import (
	"context"
	"errors"
	"time"

	"cloud.google.com/go/firestore"
	"google.golang.org/api/iterator"

	"github.com/subscriber/subscriber/store"
)

// Claim implements [store.Store]. It takes no more than fits in one commit:
// 250 records, or about 8 MiB.
func (s *Store) Claim(ctx context.Context, c store.Claim) ([]store.Record, error) {
	return use(ctx, s, func(db *db) (claimed []store.Record, err error) {
		err = untilFresh(ctx, func() error {
			claimed, err = db.claim(ctx, c)
			return err
		})
		return claimed, err
	})
}

func (db *db) claim(ctx context.Context, c store.Claim) ([]store.Record, error) {
	// The queue's document is read first, so the commit fails if another limited
	// claim came after it. Its read time is the service's clock.
	snap, err := db.read(ctx, db.queues.Doc(key(c.Queue)))
	if err != nil {
		return nil, err
	}
	now, queue, leases := snap.ReadTime.Truncate(time.Microsecond), queueDocument{Queue: c.Queue}, 0
	if snap.Exists() {
		if err := snap.DataTo(&queue); err != nil {
			return nil, err
		}
	}
	if c.Concurrency > 0 {
		live := db.records.Where("queue", "==", c.Queue).Where("leased", "==", true).
			Where("due", ">", now).Where("due", "<=", c.Horizon(now)).OrderBy("due", firestore.Asc)
		if leases, err = count(ctx, live.Limit(c.Concurrency)); err != nil {
			return nil, err
		}
	}
	if c.Max = min(c.Admit(now, queue.Allowed, leases), maxCommitSize); c.Max == 0 {
		return nil, nil
	}
	claimed, changes, err := db.lease(ctx, c, now)
	if err != nil || len(claimed) == 0 {
		return nil, err
	}
	if c.Limited() {
		if queue.Claims++; c.Interval > 0 {
			// The service keeps microseconds, and rounding down would pass the rate.
			queue.Allowed = c.Spend(now, queue.Allowed, len(claimed)).Add(time.Microsecond - 1).Truncate(time.Microsecond)
		}
		changes = append(changes, queue.replace(snap))
	}
	return claimed, db.commit(ctx, changes)
}

// lease returns the due records as they will be once the changes are committed.
func (db *db) lease(ctx context.Context, c store.Claim, now time.Time) (claimed []store.Record, changes []change, _ error) {
	due := db.records.Where("queue", "==", c.Queue).Where("due", "<=", now).
		OrderBy("due", firestore.Asc).OrderBy("created", firestore.Asc).Limit(c.Max).Documents(ctx)
	defer due.Stop()
	for size := 0; size < maxCommitBytes; {
		snap, err := due.Next()
		if errors.Is(err, iterator.Done) {
			break
		} else if err != nil {
			return nil, nil, err
		}
		r, err := decode(snap)
		if err != nil {
			return nil, nil, err
		}
		r.Version, r.Attempts, r.Leased, r.Updated = r.Version+1, r.Attempts+1, true, now
		r.Due = now.Add(c.Lease).Truncate(time.Microsecond)
		claimed, size = append(claimed, r), size+weight(&r)
		changes = append(changes, update(snap, []firestore.Update{
			{Path: "version", Value: r.Version}, {Path: "attempts", Value: r.Attempts}, {Path: "leased", Value: true},
			{Path: "due", Value: r.Due}, {Path: "updated", Value: now},
		}))
	}
	return claimed, changes, nil
}

func (q queueDocument) replace(snap *firestore.DocumentSnapshot) change {
	if !snap.Exists() {
		return func(tx *firestore.Transaction) error { return tx.Create(snap.Ref, q) }
	}
	return update(snap, []firestore.Update{{Path: "allowed", Value: q.Allowed}, {Path: "claims", Value: q.Claims}})
}
