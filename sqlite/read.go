package sqlite

import (
	"cmp"
	"context"
	"math"
	"slices"
	"strings"
	"time"

	"github.com/subscriber/subscriber/store"
)

// read calls do in a transaction, so that it sees one state of the file.
func (s *Store) read(ctx context.Context, do func(*conn)) error {
	return s.use(ctx, func(f *file) error {
		return f.withReader(ctx, func(c *conn) {
			c.sql(`BEGIN`).run()
			do(c)
		})
	})
}

// Get implements [store.Store].
func (s *Store) Get(ctx context.Context, ids ...string) ([]store.Record, error) {
	return s.get(ctx, ids, true)
}

// Peek implements [store.Store].
func (s *Store) Peek(ctx context.Context, ids ...string) ([]store.Record, error) {
	return s.get(ctx, ids, false)
}

func (s *Store) get(ctx context.Context, ids []string, withLog bool) ([]store.Record, error) {
	records := make([]store.Record, len(ids))
	err := s.read(ctx, func(c *conn) {
		for i, id := range ids {
			for row := range c.sql(`SELECT ` + columns + ` FROM items WHERE id = ?`).text(id).rows {
				c.loadBlobs(&records[i], scan(row, &records[i]).blobs, withLog)
			}
		}
	})
	return records, err
}

// KeyHolder implements [store.Store].
func (s *Store) KeyHolder(ctx context.Context, key string) (id string, err error) {
	err = s.read(ctx, func(c *conn) {
		for row := range c.sql(`SELECT id FROM items WHERE key != '' AND key = ? AND level >= 0 ORDER BY created LIMIT 1`).text(key).rows {
			id = row.ColumnText(0)
		}
	})
	return id, err
}

// Backlogs implements [store.Store].
func (s *Store) Backlogs(ctx context.Context, prefix string) (map[string]store.Backlog, error) {
	backlogs := map[string]store.Backlog{}
	err := s.read(ctx, func(c *conn) {
		for row := range c.sql(`SELECT queue, count(*), min(created) FROM items WHERE queue != '' AND queue >= ? AND queue < ? GROUP BY queue`).
			text(prefix).text(afterPrefix(prefix)).rows {
			backlogs[row.ColumnText(0)] = store.Backlog{Count: row.ColumnInt(1), Oldest: time.Unix(0, min(row.ColumnInt64(2), time.Now().UnixNano()))}
		}
	})
	return backlogs, err
}

// These select by a kind, a state, a name and a parent, in that order.
const (
	ofKind   = ` FROM items INDEXED BY items_name WHERE listed != '' AND kind = ?1 AND listed = ?2`
	ofAny    = ofKind + ` AND ?3 || ?4 = ''`
	ofName   = ofKind + ` AND name = ?3 AND ?4 = ''`
	ofParent = ` FROM items INDEXED BY items_parent WHERE parent != '' AND kind = ?1 AND listed = ?2 AND (?3 = '' OR name = ?3) AND parent = ?4`
)

// Count implements [store.Store].
func (s *Store) Count(ctx context.Context, f store.Filter) (int, error) {
	from := ofAny
	if f.Parent != "" {
		from = ofParent
	} else if f.Name != "" {
		from = ofName
	}
	var count int64
	err := s.read(ctx, func(c *conn) {
		// With a bare parameter as the limit, SQLite would prepare the statement anew each time.
		count = c.sql(`SELECT count(*) FROM (SELECT 1` + from + ` LIMIT ?5 + 0)`).
			text(f.Kind).text(f.State).text(f.Name).text(f.Parent).int(int64(cmp.Or(f.Limit, -1))).number()
	})
	return int(count), err
}

// A position is a record's place in a listing.
type position struct {
	changed, created int64
	id               string
}

// List implements [store.Store]. One index serves listings with and without a
// name, since there are few names: without one, the pages of all are merged.
func (s *Store) List(ctx context.Context, f store.Filter) ([]store.Record, error) {
	var records []store.Record
	err := s.read(ctx, func(c *conn) {
		names := []string{f.Name}
		if f.Name == "" && f.Parent == "" {
			names = c.names(f.Kind, f.State)
		}
		var page []position
		for _, name := range names {
			page = c.mergePage(page, f, name)
		}
		var r store.Record
		for _, p := range page {
			for row := range c.sql(`SELECT ` + columns + ` FROM items WHERE created = ?`).int(p.created).rows {
				c.loadBlobs(&r, scan(row, &r).blobs, !f.Brief)
				records = append(records, r)
			}
		}
	})
	return records, err
}

// names returns the names that records of a kind have in a state, at a seek for each.
func (c *conn) names(kind, state string) (names []string) {
	for from, found := "", true; found; {
		found = false
		for row := range c.sql(`SELECT name` + ofKind + ` AND name >= ?3 ORDER BY name LIMIT 1`).text(kind).text(state).text(from).rows {
			names = append(names, row.ColumnText(0))
			from = row.ColumnText(0) + "\x01"
			found = true
		}
	}
	return names
}

// mergePage adds the records of one name to a page, and keeps the first f.Limit.
func (c *conn) mergePage(page []position, f store.Filter, name string) []position {
	from := ofName
	if f.Parent != "" {
		from = ofParent
	}
	before := position{changed: math.MaxInt64}
	if f.Before != nil {
		before = position{changed: f.Before.Changed.UnixNano(), id: f.Before.ID}
	}
	earliest := int64(math.MinInt64)
	if len(page) > 0 && len(page) == f.Limit {
		earliest = page[len(page)-1].changed
	}
	for row := range c.sql(`SELECT changed, created, id` + from + ` AND changed BETWEEN ?5 AND ?6 AND (changed < ?6 OR id < ?7)
		ORDER BY changed DESC, id DESC LIMIT ?8 + 0`).
		text(f.Kind).text(f.State).text(name).text(f.Parent).int(earliest).int(before.changed).text(before.id).int(int64(f.Limit)).rows {
		page = append(page, position{changed: row.ColumnInt64(0), created: row.ColumnInt64(1), id: row.ColumnText(2)})
	}
	slices.SortFunc(page, func(a, b position) int { return cmp.Or(cmp.Compare(b.changed, a.changed), strings.Compare(b.id, a.id)) })
	return page[:min(len(page), f.Limit)]
}
