package postgres

import (
	"context"
	"strings"
	"time"
	"unicode/utf8"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgtype"

	"github.com/subscriber/subscriber/store"
)

const columns = `r.id, r.version, r.kind, r.name, r.parent, r.state, r.queue, r.leased, r.attempts, r.due, r.created, r.updated, r.data`

func fields(r *store.Record) []any {
	return []any{&r.ID, &r.Version, &r.Kind, &r.Name, &r.Parent, &r.State, &r.Queue, &r.Leased, &r.Attempts, &r.Due, &r.Created, &r.Updated, &r.Data}
}

// scan has q's only row read into dest when its batch runs.
func scan(q *pgx.QueuedQuery, dest ...any) {
	q.QueryRow(func(row pgx.Row) error { return row.Scan(dest...) })
}

// each has q's rows read into dest when its batch runs, and calls visit after each.
func each(q *pgx.QueuedQuery, dest []any, visit func()) {
	q.Query(func(rows pgx.Rows) error {
		_, err := pgx.ForEachRow(rows, dest, func() error { visit(); return nil })
		return err
	})
}

func collect(q *pgx.QueuedQuery, records *[]store.Record) {
	var r store.Record
	each(q, fields(&r), func() { *records = append(*records, r) })
}

// isText reports whether a record could hold s. The server answers others with an error.
func isText(s string) bool { return utf8.ValidString(s) && strings.IndexByte(s, 0) < 0 }

const getSQL = `
SELECT ` + columns + `, w.position - 1
FROM unnest($1::text[]) WITH ORDINALITY AS w (id, position)
JOIN subscriber_records r ON r.id = ANY (ARRAY[w.id])`

// Get implements [store.Store].
func (s *Store) Get(ctx context.Context, ids ...string) ([]store.Record, error) {
	keys, found := make([]pgtype.Text, len(ids)), make([]store.Record, len(ids))
	for i, id := range ids {
		keys[i] = pgtype.Text{String: id, Valid: isText(id)}
	}
	var r store.Record
	var position int
	b := begin()
	each(b.Queue(getSQL, keys), append(fields(&r), &position), func() { found[position] = r })
	if err := s.commit(ctx, b); err != nil {
		return nil, err
	}
	return found, nil
}

// dueSQL hops from the first record of one queue to the first of the next.
const dueSQL = `
WITH RECURSIVE head AS (
	(SELECT queue, due FROM subscriber_records WHERE ` + inQueue + ` AND queue >= $1 ORDER BY queue, due LIMIT 1)
	UNION ALL
	SELECT next.* FROM head, LATERAL (
		SELECT queue, due FROM subscriber_records WHERE ` + inQueue + ` AND queue > head.queue ORDER BY queue, due LIMIT 1
	) next
	WHERE starts_with(head.queue, $1)
)
SELECT queue, greatest(due, (SELECT allowed FROM subscriber_queues q WHERE q.queue = head.queue)), now()
FROM head WHERE starts_with(queue, $1)`

// Due implements [store.Store].
func (s *Store) Due(ctx context.Context, prefix string) (map[string]time.Duration, error) {
	var queue string
	var at, now time.Time
	due, b := map[string]time.Duration{}, begin()
	each(b.Queue(dueSQL, prefix), []any{&queue, &at, &now}, func() { due[queue] = at.Sub(now) })
	if err := s.commit(ctx, b); err != nil {
		return nil, err
	}
	return due, nil
}

// matching selects f's records through the narrowest index.
func matching(f store.Filter) (string, []any) {
	const from = ` FROM subscriber_records r WHERE kind = $1 AND state = $2 AND `
	text := func(s string) pgtype.Text { return pgtype.Text{String: s, Valid: isText(s)} }
	args := []any{text(f.Kind), text(f.State), text(f.Name), text(f.Parent)}
	switch {
	case f.Parent != "":
		return from + inParent + ` AND ($3 = '' OR name = $3) AND parent = $4`, args
	case f.Name != "":
		return from + inName + ` AND name = $3 AND $4 = ''`, args
	default:
		return from + inState + ` AND $3 = '' AND $4 = ''`, args
	}
}

func listQuery(f store.Filter) (string, []any) {
	created, id := pgtype.Timestamptz{InfinityModifier: pgtype.Infinity, Valid: true}, ""
	if f.Before != nil {
		created, id = pgtype.Timestamptz{Time: f.Before.Created, Valid: true}, f.Before.ID
	}
	from, args := matching(f)
	return `SELECT ` + columns + from + ` AND (created, id) < ($5, $6) ORDER BY created DESC, id DESC LIMIT $7`,
		append(args, created, id, f.Limit)
}

// List implements [store.Store].
func (s *Store) List(ctx context.Context, f store.Filter) ([]store.Record, error) {
	var page []store.Record
	b := begin()
	sql, args := listQuery(f)
	collect(b.Queue(sql, args...), &page)
	if err := s.commit(ctx, b); err != nil {
		return nil, err
	}
	return page, nil
}

// Count implements [store.Store].
func (s *Store) Count(ctx context.Context, f store.Filter) (int, error) {
	var n int
	b := begin()
	from, args := matching(f)
	scan(b.Queue(`SELECT count(*)`+from, args...), &n)
	err := s.commit(ctx, b)
	return n, err
}
