package sqlite

import (
	"context"
	"math"
	"strings"
	"time"

	"github.com/ncruces/go-sqlite3"

	"github.com/subscriber/subscriber/store"
)

const columns = `id, version, kind, name, parent, state, queue, due, leased, attempts, created, updated, data`

// versionBase is added to each stored version. SQLite stores the number 1 in no
// bytes, and writes a whole row again, data and all, when its size changes.
const versionBase = 1 << 15

func scan(row *sqlite3.Stmt) store.Record {
	at := func(column int) time.Time { return time.Unix(0, row.ColumnInt64(column)) }
	return store.Record{
		ID: row.ColumnText(0), Version: row.ColumnInt64(1) - versionBase,
		Kind: row.ColumnText(2), Name: row.ColumnText(3), Parent: row.ColumnText(4), State: row.ColumnText(5),
		Queue: row.ColumnText(6), Due: at(7), Leased: row.ColumnBool(8), Attempts: row.ColumnInt(9),
		Created: at(10), Updated: at(11), Data: row.ColumnBlob(12, nil),
	}
}

// Get implements [store.Store].
func (s *Store) Get(ctx context.Context, ids ...string) ([]store.Record, error) {
	records := make([]store.Record, len(ids))
	return records, s.use(ctx, s.readers, func(c *conn) (err error) {
		for i := 0; i < len(ids) && err == nil; i++ {
			err = c.query(`SELECT `+columns+` FROM records WHERE id = ?`,
				func(b *binder) { b.text(ids[i]) },
				func(row *sqlite3.Stmt) { records[i] = scan(row) })
		}
		return err
	})
}

// Write implements [store.Store].
func (s *Store) Write(ctx context.Context, writes []store.Write) ([]error, error) {
	results, wakes := make([]error, len(writes)), false
	err := s.use(ctx, s.writer, func(c *conn) error {
		applyAll := func() error {
			now := time.Now().UnixNano()
			for i := range writes {
				if err := c.apply(&writes[i], now); err != nil {
					return err
				}
				if c.db.Changes() == 0 {
					results[i] = store.ErrConflict
				}
				wakes = wakes || writes[i].Wakes()
			}
			return nil
		}
		if len(writes) == 1 { // one statement is a transaction by itself
			return applyAll()
		}
		return c.transact(applyAll)
	})
	if err != nil {
		return nil, err
	}
	if wakes {
		s.watchers.Wake()
	}
	return results, nil
}

// With OR FAIL and OR IGNORE, SQLite keeps no journal to undo a single statement.
func (c *conn) apply(w *store.Write, now int64) error {
	attempts, version := int64(w.Attempts), w.Version+versionBase
	switch {
	case w.Op == store.Delete:
		return c.query(`DELETE FROM records WHERE id = ? AND version = ?`, func(b *binder) { b.text(w.ID).int(version) }, nil)
	case w.Op == store.Patch:
		return c.query(`UPDATE OR FAIL records SET version = version + 1, attempts = ?, updated = ?, data = coalesce(?, data) WHERE id = ? AND version = ?`,
			func(b *binder) { b.int(attempts).int(now).blob(w.Data).text(w.ID).int(version) }, nil)
	case w.Version == 0:
		c.newest = max(c.newest+1, now)
		return c.query(`INSERT OR IGNORE INTO records (`+columns+`) VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?)`, func(b *binder) {
			b.text(w.ID).int(version + 1).text(w.Kind).text(w.Name).text(w.Parent).text(w.State).text(w.Queue)
			b.int(now + int64(w.After)).bool(w.Leased).int(attempts).int(c.newest).int(now).blob(w.Data)
		}, nil)
	}
	return c.query(`UPDATE OR FAIL records SET version = version + 1, state = ?, queue = ?, due = iif(?, created, ?) + ?, leased = ?, attempts = ?, updated = ?, data = coalesce(?, data)
		WHERE id = ? AND version = ?`, func(b *binder) {
		b.text(w.State).text(w.Queue).bool(w.After < 0).int(now).int(int64(w.After)).bool(w.Leased).int(attempts).int(now).blob(w.Data).text(w.ID).int(version)
	}, nil)
}

// Claim implements [store.Store].
func (s *Store) Claim(ctx context.Context, claim store.Claim) (records []store.Record, err error) {
	err = s.use(ctx, s.writer, func(c *conn) error {
		return c.transact(func() (err error) {
			records, err = c.claim(claim, time.Now())
			return err
		})
	})
	if err != nil {
		return nil, err
	}
	return records, nil
}

func (c *conn) claim(claim store.Claim, now time.Time) (records []store.Record, err error) {
	var leases, allowed int64
	if claim.Concurrency > 0 {
		leases, err = c.number(`SELECT count(*) FROM records WHERE queue != '' AND queue = ? AND due > ? AND due <= ? AND leased`,
			func(b *binder) { b.text(claim.Queue).int(now.UnixNano()).int(claim.Horizon(now).UnixNano()) })
	}
	if claim.Interval > 0 && err == nil {
		allowed, err = c.number(`SELECT allowed FROM rates WHERE queue = ?`, func(b *binder) { b.text(claim.Queue) })
	}
	if err != nil {
		return nil, err
	}

	var rows []int64
	var size int
	n := claim.Admit(now, time.Unix(0, allowed), int(leases))
	// A bare parameter as the limit would have SQLite prepare the statement anew each time.
	err = c.query(`SELECT `+columns+`, rowid FROM records WHERE queue != '' AND queue = ? AND due <= ? ORDER BY due LIMIT ? + 0`,
		func(b *binder) { b.text(claim.Queue).int(now.UnixNano()).int(int64(n)) },
		func(row *sqlite3.Stmt) {
			records, rows = append(records, scan(row)), append(rows, row.ColumnInt64(13))
			size += len(records[len(records)-1].Data)
			c.enough = size >= 4*store.MaxBatchBytes // the rest wait for the next claim
		})
	for i := 0; i < len(records) && err == nil; i++ {
		r := &records[i]
		r.Version, r.Attempts, r.Leased, r.Due, r.Updated = r.Version+1, r.Attempts+1, true, now.Add(claim.Lease), now
		err = c.query(`UPDATE OR FAIL records SET version = version + 1, attempts = attempts + 1, leased = 1, due = ?, updated = ? WHERE rowid = ?`,
			func(b *binder) { b.int(r.Due.UnixNano()).int(now.UnixNano()).int(rows[i]) }, nil)
	}
	if err != nil || claim.Interval == 0 || len(records) == 0 {
		return records, err
	}
	return records, c.query(`REPLACE INTO rates VALUES (?, ?)`, func(b *binder) {
		b.text(claim.Queue).int(claim.Spend(now, time.Unix(0, allowed), len(records)).UnixNano())
	}, nil)
}

// Due implements [store.Store].
func (s *Store) Due(ctx context.Context, prefix string) (map[string]time.Duration, error) {
	due := map[string]time.Duration{}
	return due, s.use(ctx, s.readers, func(c *conn) (err error) {
		// One seek for each queue, however long it is.
		for from, more := prefix, true; more && err == nil; {
			more = false
			err = c.query(`SELECT queue, max(due, coalesce((SELECT allowed FROM rates WHERE rates.queue = records.queue), 0))
				FROM records WHERE queue != '' AND queue >= ? ORDER BY queue, due LIMIT 1`,
				func(b *binder) { b.text(from) },
				func(row *sqlite3.Stmt) {
					queue := row.ColumnText(0)
					if more = strings.HasPrefix(queue, prefix); more {
						due[queue], from = time.Until(time.Unix(0, row.ColumnInt64(1))), queue+"\x01"
					}
				})
		}
		return err
	})
}

// matching returns the FROM and WHERE clauses of a filter, and binds them.
func matching(f store.Filter) (string, func(*binder)) {
	from := ` FROM records INDEXED BY records_state WHERE state != '' AND ? = ''`
	if f.Parent != "" {
		from = ` FROM records INDEXED BY records_parent WHERE parent != '' AND parent = ?`
	}
	name := ` AND ? = ''`
	if f.Name != "" {
		name = ` AND name = ?`
	}
	return from + ` AND kind = ? AND state = ?` + name, func(b *binder) { b.text(f.Parent).text(f.Kind).text(f.State).text(f.Name) }
}

// List implements [store.Store].
func (s *Store) List(ctx context.Context, f store.Filter) (records []store.Record, err error) {
	created, id := int64(math.MaxInt64), ""
	if f.Before != nil {
		created, id = f.Before.Created.UnixNano(), f.Before.ID
	}
	where, bind := matching(f)
	err = s.use(ctx, s.readers, func(c *conn) error {
		return c.query(`SELECT `+columns+where+` AND created <= ? AND (created < ? OR id < ?) ORDER BY created DESC, id DESC LIMIT ? + 0`,
			func(b *binder) { bind(b); b.int(created).int(created).text(id).int(int64(f.Limit)) },
			func(row *sqlite3.Stmt) { records = append(records, scan(row)) })
	})
	return records, err
}

// Count implements [store.Store].
func (s *Store) Count(ctx context.Context, f store.Filter) (int, error) {
	var n int64
	where, bind := matching(f)
	err := s.use(ctx, s.readers, func(c *conn) (err error) {
		n, err = c.number(`SELECT count(*)`+where, bind)
		return err
	})
	return int(n), err
}
