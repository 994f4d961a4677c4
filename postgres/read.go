package postgres

import (
	"context"
	"slices"
	"strings"
	"unicode/utf8"

	"github.com/subscriber/subscriber/internal/storeio"
	"github.com/subscriber/subscriber/store"
)

func fields(r *store.Record) []any {
	return []any{
		&r.ID, &r.Version, &r.Kind, &r.Name, &r.Parent, &r.State, &r.Queue, &r.Priority, &r.Holder, &r.Attempts,
		&r.Key, &r.Blocked, &r.Due, &r.Created, &r.Changed, &r.Updated, &r.Data, &r.Log,
	}
}

// collect returns a statement whose rows, of which there are up to about most, are appended to records.
func collect(records *[]store.Record, most int, sql string, args ...any) statement {
	var r store.Record
	return statement{sql: sql, args: args, into: fields(&r), eachRow: func() { *records = storeio.Append(*records, &r, most) }}
}

// notText reports whether no record could hold s. The server would answer it with an error.
func notText(s string) bool { return !utf8.ValidString(s) || strings.IndexByte(s, 0) >= 0 }

// Get implements [store.Store].
func (s *Store) Get(ctx context.Context, ids ...string) ([]store.Record, error) {
	return get(ctx, s.runAlone, ids, true)
}

// Peek implements [store.Store].
func (s *Store) Peek(ctx context.Context, ids ...string) ([]store.Record, error) {
	return get(ctx, s.runAlone, ids, false)
}

func get(ctx context.Context, run runner, ids []string, withLog bool) ([]store.Record, error) {
	var stored []store.Record
	possible := slices.DeleteFunc(slices.Clone(ids), notText)
	if err := run(ctx, collect(&stored, len(possible), `SELECT * FROM subscriber_get($1, $2)`, possible, withLog)); err != nil {
		return nil, err
	}
	positions := make(map[string]int, len(stored))
	for i := range stored {
		positions[stored[i].ID] = i
	}
	found := make([]store.Record, len(ids))
	for i, id := range ids {
		if position, ok := positions[id]; ok {
			found[i] = stored[position]
		}
	}
	return found, nil
}

// useIndexes keeps a query on its index while the table's statistics are out of date.
const useIndexes = `SELECT FROM set_config('enable_seqscan', 'off', true) a, set_config('enable_bitmapscan', 'off', true) b,
		set_config('enable_sort', 'off', true) c, set_config('jit', 'off', true) d`

// search runs a query of the records' table.
func (s *Store) search(ctx context.Context, query statement) error {
	query.replan = true
	return s.transact(ctx, statement{sql: useIndexes}, query)
}

// matching is the condition for f's records, with four arguments. It repeats the predicate of the narrowest index.
func matching(f store.Filter) (string, []any) {
	const listed = ` WHERE kind = $1 AND (CASE WHEN blocked THEN 'waiting' ELSE state END) = $2 AND `
	args := []any{f.Kind, f.State, f.Name, f.Parent}
	switch {
	case slices.ContainsFunc([]string{f.Kind, f.State, f.Name, f.Parent}, notText):
		return ` WHERE false`, []any{"", "", "", ""}
	case f.Parent != "":
		return listed + `parent <> '' AND octet_length(state) > 0 AND parent = $4 AND ($3 = '' OR name || '' = $3)`, args
	case f.Name != "":
		return listed + `name <> '' AND octet_length(state) > 0 AND name = $3`, args
	default:
		return listed + `state <> ''`, args
	}
}

// List implements [store.Store].
func (s *Store) List(ctx context.Context, f store.Filter) ([]store.Record, error) {
	where, args := matching(f)
	args = append(args, !f.Brief, int64(f.Limit))
	if f.Before != nil {
		where += ` AND (changed, id) < ($7, $8)`
		args = append(args, f.Before.Changed, f.Before.ID)
	}
	var page []store.Record
	sql := `SELECT ` + recordColumns + ` FROM subscriber_records_v2 r, (SELECT $5) options (with_log)` + where +
		` ORDER BY changed DESC, id DESC LIMIT $6`
	if err := s.search(ctx, collect(&page, f.Limit, sql, args...)); err != nil {
		return nil, err
	}
	return page, nil
}

// Count implements [store.Store].
func (s *Store) Count(ctx context.Context, f store.Filter) (int, error) {
	var n int
	where, args := matching(f)
	err := s.search(ctx, statement{
		sql:  `SELECT count(*) FROM (SELECT FROM subscriber_records_v2` + where + ` LIMIT nullif($5, 0)) matches`,
		args: append(args, int64(f.Limit)),
		into: []any{&n},
	})
	return n, err
}

// KeyHolder implements [store.Store].
func (s *Store) KeyHolder(ctx context.Context, key string) (string, error) {
	if notText(key) {
		return "", nil
	}
	var id string
	err := s.search(ctx, statement{
		sql:  `SELECT id FROM subscriber_records_v2 WHERE key <> '' AND NOT blocked AND key = $1`,
		args: []any{key},
		into: []any{&id},
	})
	return id, err
}

// Backlogs implements [store.Store].
func (s *Store) Backlogs(ctx context.Context, prefix string) (map[string]store.Backlog, error) {
	var queue string
	var backlog store.Backlog
	all := map[string]store.Backlog{}
	err := s.transact(ctx, statement{
		sql:     `SELECT * FROM subscriber_backlogs($1)`,
		args:    []any{prefix},
		into:    []any{&queue, &backlog.Count, &backlog.Oldest},
		eachRow: func() { all[queue] = backlog },
	})
	if err != nil {
		return nil, err
	}
	return all, nil
}
