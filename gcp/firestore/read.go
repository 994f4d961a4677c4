package firestore

import (
	"context"
	"fmt"
	"strings"
	"time"
	"unicode/utf8"

	"cloud.google.com/go/firestore"
	"cloud.google.com/go/firestore/apiv1/firestorepb"

	"github.com/subscriber/subscriber/store"
)

// Get implements [store.Store].
func (s *Store) Get(ctx context.Context, ids ...string) ([]store.Record, error) {
	return use(ctx, s, func(db *db) ([]store.Record, error) { return decodeAll(db.snapshots(ctx, ids)) })
}

func (db *db) snapshots(ctx context.Context, ids []string) ([]*firestore.DocumentSnapshot, error) {
	if len(ids) == 0 {
		return nil, nil
	}
	refs := make([]*firestore.DocumentRef, len(ids))
	for i, id := range ids {
		refs[i] = db.records.Doc(key(id))
	}
	return db.client.GetAll(ctx, refs)
}

// Due implements [store.Store]. It reads the first record of each queue,
// however many wait behind it.
func (s *Store) Due(ctx context.Context, prefix string) (map[string]time.Duration, error) {
	return use(ctx, s, func(db *db) (map[string]time.Duration, error) {
		due := map[string]time.Duration{}
		var now, earliest time.Time
		heads := db.records.Select("queue", "due").
			OrderBy("queue", firestore.Asc).OrderBy("due", firestore.Asc).OrderBy("created", firestore.Asc).Limit(1)
		for next := heads.Where("queue", ">=", prefix); ; {
			snaps, err := next.Documents(ctx).GetAll()
			head, err := decodeAll(snaps, err)
			if err != nil {
				return nil, err
			}
			if len(head) == 0 || !strings.HasPrefix(head[0].Queue, prefix) {
				break
			}
			if now = snaps[0].ReadTime; len(due) == 0 || head[0].Due.Before(earliest) {
				earliest = head[0].Due
			}
			due[head[0].Queue], next = head[0].Due.Sub(now), heads.Where("queue", ">", head[0].Queue)
		}
		if len(due) == 0 {
			return due, nil
		}
		return due, db.delayByRates(ctx, due, earliest)
	})
}

// delayByRates reads only the rates that could hold back a record due at earliest.
func (db *db) delayByRates(ctx context.Context, due map[string]time.Duration, earliest time.Time) error {
	snaps, err := db.queues.Where("allowed", ">", earliest).Documents(ctx).GetAll()
	for _, snap := range snaps {
		var q queueDocument
		if err := snap.DataTo(&q); err != nil {
			return err
		}
		if d, ok := due[q.Queue]; ok {
			due[q.Queue] = max(d, q.Allowed.Sub(snap.ReadTime))
		}
	}
	return err
}

// matching reports false if no record can match, since a query holds only text.
func (db *db) matching(f store.Filter) (firestore.Query, bool) {
	q := db.records.Where("kind", "==", f.Kind).Where("state", "==", f.State)
	if f.Parent != "" {
		q = q.Where("parent", "==", f.Parent)
	}
	if f.Name != "" {
		q = q.Where("name", "==", f.Name)
	}
	return q.OrderBy("created", firestore.Desc).OrderBy("id", firestore.Desc),
		utf8.ValidString(strings.Join([]string{f.Kind, f.State, f.Parent, f.Name}, " "))
}

// List implements [store.Store].
func (s *Store) List(ctx context.Context, f store.Filter) ([]store.Record, error) {
	return use(ctx, s, func(db *db) ([]store.Record, error) {
		q, ok := db.matching(f)
		if !ok {
			return nil, nil
		}
		if f.Before != nil {
			q = q.StartAfter(f.Before.Created, f.Before.ID)
		}
		return decodeAll(q.Limit(f.Limit).Documents(ctx).GetAll())
	})
}

// Count implements [store.Store].
func (s *Store) Count(ctx context.Context, f store.Filter) (int, error) {
	return use(ctx, s, func(db *db) (int, error) {
		q, ok := db.matching(f)
		if !ok {
			return 0, nil
		}
		return count(ctx, q)
	})
}

func count(ctx context.Context, q firestore.Query) (int, error) {
	result, err := q.NewAggregationQuery().WithCount("n").Get(ctx)
	if err != nil {
		return 0, err
	}
	n, ok := result["n"].(*firestorepb.Value)
	if !ok {
		return 0, fmt.Errorf("the answer %v has no count", result)
	}
	return int(n.GetIntegerValue()), nil
}
