package firestore

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"time"
	"unicode/utf8"

	"cloud.google.com/go/firestore"

	"github.com/subscriber/subscriber/store"
)

// endMark is the ID of a document that comes after every queue's records. It
// gives a search of empty queues a result, and with that the service's time.
const endMark = "end"

func (db *db) putEndMark() change {
	mark := document{Queue: string(utf8.MaxRune), Due: fenceTime, Created: fenceTime}
	mark.derive()
	return func(b *writeBatch) { b.Set(db.records.Doc(endMark), mark) }
}

// heads returns the first record of each group under a prefix of queues, and the
// service's time. A group is the records that agree in some fields, the queue
// first, in the order of some of their times. It reads one document for each
// group and one more, however long the groups are.
func (db *db) heads(ctx context.Context, prefix string, group []string, times ...string) (heads []document, now time.Time, _ error) {
	fields := slices.Concat(group, times)
	q := db.records.Where("queue", ">=", prefix).Select(fields...).Limit(1)
	for _, name := range fields {
		q = q.OrderBy(name, firestore.Asc)
	}
	for next := q; ; {
		found, err := loadAll(next.Documents(ctx).GetAll())
		if err != nil {
			return nil, now, err
		}
		if len(found) == 0 {
			return nil, now, db.restoreEndMark(ctx)
		}
		head := found[0]
		now = readTime(head.snap)
		if head.snap.Ref.ID == endMark || !strings.HasPrefix(head.doc.Queue, prefix) {
			return heads, now, nil
		}
		heads = append(heads, head.doc)
		var values []any
		for _, name := range group {
			values = append(values, head.snap.Data()[name])
		}
		for range times {
			values = append(values, fenceTime)
		}
		next = q.StartAfter(values...)
	}
}

// restoreEndMark mends a store whose records were all deleted by hand.
func (db *db) restoreEndMark(ctx context.Context) error {
	if err := db.commit(ctx, []change{db.putEndMark()}); err != nil {
		return err
	}
	return fmt.Errorf("%w: the document %q was missing", errStale, endMark)
}

// A survey is what the queues under a prefix have for a claim.
type survey struct {
	now   time.Time
	heads map[string][]document // for each queue the first record of each priority, the highest first
}

func (db *db) survey(ctx context.Context, prefix string) (survey, error) {
	heads, now, err := db.heads(ctx, prefix, []string{"queue", "rank"}, "due", "created")
	s := survey{now: now, heads: map[string][]document{}}
	for _, head := range heads {
		s.heads[head.Queue] = append(s.heads[head.Queue], head)
	}
	return s, err
}

// dueRanks returns the ranks at which a queue has due records, in the order of claiming.
func (s survey) dueRanks(queue string) (ranks []int) {
	for _, head := range s.heads[queue] {
		if !head.Due.After(s.now) {
			ranks = append(ranks, head.Rank)
		}
	}
	return ranks
}

// next says what each queue has for the next claim.
func (db *db) next(ctx context.Context, s survey) (map[string]store.Next, error) {
	all := map[string]store.Next{}
	soonest := time.Duration(1)
	for queue, heads := range s.heads {
		first := slices.MinFunc(heads, func(a, b document) int { return a.Due.Compare(b.Due) })
		next := store.Next{In: first.Due.Sub(s.now)}
		if ranks := s.dueRanks(queue); len(ranks) > 0 {
			next.Priority = store.MaxPriority + 1 - ranks[0]
		}
		all[queue] = next
		soonest = min(soonest, next.In)
	}
	if soonest > 0 {
		return all, nil // a rate matters only once a record is due
	}
	rates := db.queues.Where("allowed", ">", s.now.Add(soonest)).Where("allowed", "<", fenceTime)
	err := scan(ctx, rates, func(snap *firestore.DocumentSnapshot) (bool, error) {
		var q queueDocument
		err := snap.DataTo(&q)
		if next, ok := all[q.Queue]; ok {
			next.In = max(next.In, q.Allowed.Sub(s.now))
			all[q.Queue] = next
		}
		return true, err
	})
	return all, err
}
