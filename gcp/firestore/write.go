package firestore

import (
	"context"
	"fmt"
	"slices"
	"time"

	"cloud.google.com/go/firestore"

	"github.com/subscriber/subscriber/store"
)

// A pendingWrite is a write, its place in the batch and where its result goes.
type pendingWrite struct {
	*store.Write
	position int
	result   *error
}

// Write implements [store.Store]. Data of over 1,040,000 bytes is too large.
func (s *Store) Write(ctx context.Context, writes []store.Write) ([]error, error) {
	results, pending := make([]error, len(writes)), make([]pendingWrite, 0, len(writes))
	for i := range writes {
		if w := &writes[i]; w.Op != store.Delete && len(w.Data) > maxData {
			results[i] = fmt.Errorf("firestore: a record of %d bytes is %w: the limit is %d", len(w.Data), store.ErrTooLarge, maxData)
		} else {
			pending = append(pending, pendingWrite{w, i, &results[i]})
		}
	}
	return use(ctx, s, func(db *db) ([]error, error) {
		if slices.ContainsFunc(pending, pendingWrite.Wakes) {
			defer s.watchers.Wake()
		}
		for page := range slices.Chunk(pending, maxCommitSize) {
			err := untilFresh(ctx, func() error {
				done, err := db.write(ctx, page)
				page = page[done:]
				return err
			})
			if err != nil {
				return nil, err
			}
		}
		return results, nil
	})
}

// write reads a page's records, commits the writes that match them, and returns how many are settled.
func (db *db) write(ctx context.Context, page []pendingWrite) (done int, _ error) {
	ids := make([]string, len(page))
	for i, w := range page {
		ids[i] = w.ID
	}
	snaps, err := db.snapshots(ctx, ids)
	stored, err := decodeAll(snaps, err)
	if err != nil {
		return 0, err
	}
	var changes []change
	size := 0
	for i, w := range page {
		if stored[i].Version != w.Version || w.Version == 0 && w.Op != store.Put {
			*w.result = store.ErrConflict
			continue
		}
		cost := weight(&stored[i]) + weight(&w.Record)
		if size += cost; size > maxCommitBytes {
			if err := db.commit(ctx, changes); err != nil {
				return done, err
			}
			done, changes, size = i, nil, cost
		}
		// One time for the whole page keeps its records in order.
		*w.result, changes = nil, append(changes, w.change(snaps[i], stored[i].Created, snaps[0].ReadTime))
	}
	if err := db.commit(ctx, changes); err != nil {
		return done, err
	}
	return len(page), nil
}

func (w pendingWrite) change(snap *firestore.DocumentSnapshot, created, now time.Time) change {
	if w.Version == 0 {
		d := document(w.Record)
		d.Version, d.Due, d.Created = 1, now.Add(w.After), now.Add(time.Duration(w.position)*time.Microsecond)
		d.Updated = d.Created
		return func(tx *firestore.Transaction) error { return tx.Create(snap.Ref, d) }
	}
	if w.Op == store.Delete {
		return func(tx *firestore.Transaction) error {
			return tx.Delete(snap.Ref, firestore.LastUpdateTime(snap.UpdateTime))
		}
	}
	fields := []firestore.Update{{Path: "version", Value: w.Version + 1}, {Path: "attempts", Value: w.Attempts}, {Path: "updated", Value: now}}
	if w.Data != nil {
		fields = append(fields, firestore.Update{Path: "data", Value: w.Data})
	}
	if w.Op == store.Put {
		if w.After < 0 {
			now = created
		}
		fields = append(fields, set("state", w.State), set("queue", w.Queue),
			firestore.Update{Path: "leased", Value: w.Leased}, firestore.Update{Path: "due", Value: now.Add(w.After)})
	}
	return update(snap, fields)
}

func update(snap *firestore.DocumentSnapshot, fields []firestore.Update) change {
	return func(tx *firestore.Transaction) error {
		return tx.Update(snap.Ref, fields, firestore.LastUpdateTime(snap.UpdateTime))
	}
}
