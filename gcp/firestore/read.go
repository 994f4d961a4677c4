package firestore

import (
	"context"
	"fmt"
	"strings"
	"unicode/utf8"

	"cloud.google.com/go/firestore"
	"cloud.google.com/go/firestore/apiv1/firestorepb"

	"github.com/subscriber/subscriber/store"
)

// Get implements [store.Store].
func (s *Store) Get(ctx context.Context, ids ...string) ([]store.Record, error) {
	return use(ctx, s, func(db *db) ([]store.Record, error) {
		all, err := db.loadRecords(ctx, ids)
		if err != nil {
			return nil, err
		}
		return db.withLogs(ctx, all)
	})
}

// Peek implements [store.Store].
func (s *Store) Peek(ctx context.Context, ids ...string) ([]store.Record, error) {
	return use(ctx, s, func(db *db) ([]store.Record, error) {
		all, err := db.loadRecords(ctx, ids)
		return withoutLogs(all), err
	})
}

func (db *db) loadRecords(ctx context.Context, ids []string) ([]*loaded, error) {
	refs := make([]*firestore.DocumentRef, len(ids))
	for i, id := range ids {
		refs[i] = db.records.Doc(hash(id))
	}
	snaps, err := db.readAll(ctx, refs)
	if err != nil {
		return nil, err
	}
	return loadAll(snaps, db.migrateFound(ctx, snaps))
}

// isText reports whether a filter is valid UTF-8. Any other matches no record, and cannot be sent in a query.
func isText(f store.Filter) bool {
	return utf8.ValidString(strings.Join([]string{f.Kind, f.State, f.Parent, f.Name}, " "))
}

// List implements [store.Store].
func (s *Store) List(ctx context.Context, f store.Filter) ([]store.Record, error) {
	return use(ctx, s, func(db *db) ([]store.Record, error) {
		if !isText(f) {
			return nil, nil
		}
		q := db.matching(f)
		if f.Before != nil {
			q = q.StartAfter(f.Before.Changed, f.Before.ID)
		}
		all, err := loadAll(q.Documents(ctx).GetAll())
		if err != nil || f.Brief {
			return withoutLogs(all), err
		}
		return db.withLogs(ctx, all)
	})
}

// Count implements [store.Store].
func (s *Store) Count(ctx context.Context, f store.Filter) (int, error) {
	return use(ctx, s, func(db *db) (int, error) {
		if !isText(f) {
			return 0, nil
		}
		return count(ctx, db.matching(f))
	})
}

// Backlogs implements [store.Store].
func (s *Store) Backlogs(ctx context.Context, prefix string) (map[string]store.Backlog, error) {
	return use(ctx, s, func(db *db) (map[string]store.Backlog, error) {
		oldest, _, err := db.heads(ctx, prefix, []string{"queue"}, "created")
		if err != nil {
			return nil, err
		}
		all := map[string]store.Backlog{}
		for _, d := range oldest {
			n, err := count(ctx, db.byAge(d.Queue))
			if err != nil {
				return nil, err
			}
			if n > 0 {
				all[d.Queue] = store.Backlog{Count: n, Oldest: d.Created}
			}
		}
		return all, nil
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
