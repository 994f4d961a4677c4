package postgres

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/jackc/pgx/v5/pgtype"

	"github.com/subscriber/subscriber/store"
)

// maxData keeps a statement well under the server's limit of 1 GB for a value.
const maxData = 256 << 20

// writeSQL returns the IDs of the writes that it applied.
//
// Batches cannot deadlock, because each one inserts in ID order and then updates
// in ID order, and an update never waits for an insert. So that deletes keep to
// that order too, the update marks their rows with version 0 for sweepSQL.
//
// A join on "= ANY (ARRAY[…])" can only run as index lookups, in the order of
// the outer rows. The position in the creation time keeps a batch's order.
const writeSQL = `
WITH w AS (
	SELECT * FROM unnest($1::int[], $2::text[], $3::bigint[], $4::bool[], $5::bool[], $6::text[], $7::text[],
		$8::text[], $9::text[], $10::text[], $11::bool[], $12::bigint[], $13::interval[], $14::bytea[])
	AS w (position, id, version, put, remove, kind, name, parent, state, queue, leased, attempts, after, data)
), inserted AS (
	INSERT INTO subscriber_records (id, version, kind, name, parent, state, queue, leased, attempts, due, created, updated, data)
	SELECT id, 1, kind, name, parent, state, queue, leased, attempts, now() + after, at, at, data
	FROM w, LATERAL (SELECT now() + position * interval '1 microsecond') AS t (at)
	WHERE version = 0 AND put
	ON CONFLICT (id) DO NOTHING
	RETURNING id
), changed AS (
	UPDATE subscriber_records r SET
		version = CASE WHEN w.remove THEN 0 ELSE r.version + 1 END,
		state = CASE WHEN w.put THEN w.state ELSE r.state END,
		queue = CASE WHEN w.put THEN w.queue ELSE r.queue END,
		leased = CASE WHEN w.put THEN w.leased ELSE r.leased END,
		due = CASE WHEN NOT w.put THEN r.due WHEN w.after < interval '0' THEN r.created + w.after ELSE now() + w.after END,
		attempts = w.attempts, updated = now(), data = coalesce(w.data, r.data)
	FROM w
	WHERE w.version > 0 AND r.id = ANY (ARRAY[w.id]) AND r.version = w.version
	RETURNING r.id
)
SELECT ARRAY(SELECT id FROM inserted UNION ALL SELECT id FROM changed)`

const sweepSQL = `DELETE FROM subscriber_records WHERE id = ANY ($1) AND version = 0`

// Write implements [store.Store], in one round trip and one commit.
func (s *Store) Write(ctx context.Context, writes []store.Write) ([]error, error) {
	results, order := make([]error, len(writes)), make([]int32, 0, len(writes))
	var deletes, applied []string
	wakes := false
	for i := range writes {
		w := &writes[i]
		if len(w.Data) > maxData {
			results[i] = fmt.Errorf("postgres: a record of %d bytes is %w: the limit is %d", len(w.Data), store.ErrTooLarge, maxData)
			continue
		}
		results[i], order, wakes = store.ErrConflict, append(order, int32(i)), wakes || w.Wakes()
		if w.Op == store.Delete {
			deletes = append(deletes, w.ID)
		}
	}
	slices.SortFunc(order, func(a, b int32) int { return strings.Compare(writes[a].ID, writes[b].ID) })

	b := begin()
	scan(b.Queue(writeSQL, writeArgs(writes, order)...), &applied)
	if deletes != nil {
		b.Queue(sweepSQL, deletes)
	}
	if wakes {
		b.Queue(`SELECT pg_notify('`+channel+`', $1)`, s.sender)
	}
	if err := s.commit(ctx, b); err != nil {
		return nil, err
	}
	slices.Sort(applied)
	for _, i := range order {
		if len(applied) > 0 && applied[0] == writes[i].ID {
			results[i], applied = nil, applied[1:]
		}
	}
	if wakes {
		s.watchers.Wake()
	}
	return results, nil
}

func writeArgs(writes []store.Write, order []int32) []any {
	return []any{
		order,
		column(writes, order, func(w *store.Write) string { return w.ID }),
		column(writes, order, func(w *store.Write) int64 { return w.Version }),
		column(writes, order, func(w *store.Write) bool { return w.Op == store.Put }),
		column(writes, order, func(w *store.Write) bool { return w.Op == store.Delete }),
		column(writes, order, func(w *store.Write) string { return w.Kind }),
		column(writes, order, func(w *store.Write) string { return w.Name }),
		column(writes, order, func(w *store.Write) string { return w.Parent }),
		column(writes, order, func(w *store.Write) string { return w.State }),
		column(writes, order, func(w *store.Write) string { return w.Queue }),
		column(writes, order, func(w *store.Write) bool { return w.Leased }),
		column(writes, order, func(w *store.Write) int64 { return int64(w.Attempts) }),
		column(writes, order, func(w *store.Write) time.Duration { return w.After }),
		column(writes, order, func(w *store.Write) []byte { return w.Data }),
	}
}

func column[T any](writes []store.Write, order []int32, field func(*store.Write) T) pgtype.FlatArray[T] {
	values := make([]T, len(order))
	for i, position := range order {
		values[i] = field(&writes[position])
	}
	return values
}
