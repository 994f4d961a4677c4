package sqlite

import (
	"context"
	"errors"
	"time"

	"github.com/ncruces/go-sqlite3"

	"github.com/subscriber/subscriber/store"
)

// One transaction of the migration moves at most this much.
const (
	migrationRows  = 20_000
	migrationBytes = 8 << 20
)

// format1Holder names the leases from format 1, which had no names.
const format1Holder = "format1"

// migrate brings a file from format 1 to format 2. Each step is a transaction
// that first looks at what is left, so any number of processes can make them,
// and one can go on where another was killed.
func (w *writer) migrate(ctx context.Context) error {
	c := w.conn
	c.db.SetInterrupt(ctx)
	defer c.db.SetInterrupt(context.Background())
	for done := false; !done; {
		var err error
		done, err = w.migrateSome()
		switch {
		case ctx.Err() != nil:
			return errClosed
		case errors.Is(err, sqlite3.BUSY): // most likely another process is migrating
			done = false
		case err != nil:
			return err
		}
	}
	return nil
}

func (w *writer) migrateSome() (done bool, _ error) {
	c := w.conn
	c.sql(`BEGIN IMMEDIATE`).run()
	switch c.format() {
	case format1:
		// From this commit on, every statement of a format 1 process fails for want of its table.
		c.script(`DROP INDEX records_due; DROP INDEX records_state; DROP INDEX records_parent;
			ALTER TABLE records RENAME TO unmigrated`)
		c.createSchema()
		return false, c.finish()
	case migrating:
		if w.moveRecords() == 0 {
			return true, w.endMigration()
		}
		err := c.finish()
		if w.upkeep.logPages > checkpointPages {
			_ = c.checkpoint(sqlite3.CHECKPOINT_PASSIVE) // it is tried again after the next step
		}
		return false, err
	case empty, format2:
	}
	return true, c.finish()
}

// moveRecords moves the first records of the old table, whose pages the next ones then reuse.
func (w *writer) moveRecords() (moved int) {
	c := w.conn
	w.lastBlob = c.sql(`SELECT max(id) FROM blobs`).number()
	var last, reached int64
	var size int
	for row := range c.sql(`SELECT id, version, kind, name, parent, state, queue, due, leased, attempts, created, updated, data, rowid
		FROM unmigrated ORDER BY rowid`).rows {
		r := scanFormat1(row)
		// Two processes could give their records the same creation time, which is now the key.
		for c.sql(`SELECT 1 FROM items WHERE created = ?`).int(r.Created.UnixNano()).number() != 0 {
			r.Created = r.Created.Add(1)
		}
		r.Changed = r.Created
		if r.Kind == "run" && (r.State == "done" || r.State == "dead" || r.State == "cancelled") {
			r.Changed = r.Updated
		}
		w.insert(r.Created.UnixNano(), &r, nil)
		last = row.ColumnInt64(13)
		reached = max(reached, r.Updated.UnixNano())
		moved++
		size += len(r.Data)
		if moved == migrationRows || size >= migrationBytes || c.err != nil {
			break
		}
	}
	if moved > 0 {
		c.sql(`DELETE FROM unmigrated WHERE rowid <= ?`).int(last).run()
		c.sql(`UPDATE clock SET reached = max(reached, ?)`).int(reached).run()
	}
	return moved
}

func scanFormat1(row *sqlite3.Stmt) store.Record {
	r := store.Record{
		ID:       row.ColumnText(0),
		Version:  row.ColumnInt64(1) - versionBase,
		Kind:     row.ColumnText(2),
		Name:     row.ColumnText(3),
		Parent:   row.ColumnText(4),
		State:    row.ColumnText(5),
		Queue:    row.ColumnText(6),
		Due:      time.Unix(0, row.ColumnInt64(7)),
		Attempts: row.ColumnInt(9),
		Created:  time.Unix(0, row.ColumnInt64(10)),
		Updated:  time.Unix(0, row.ColumnInt64(11)),
		Data:     row.ColumnBlob(12, nil),
	}
	if row.ColumnBool(8) {
		r.Holder = format1Holder
	}
	return r
}

// endMigration is called in a transaction that has found the old table empty.
func (w *writer) endMigration() error {
	c := w.conn
	canShrink := c.canShrink()
	if err := c.finish(); err != nil {
		return err
	}
	if !canShrink {
		c.rewrite()
		// Without room for this the store works all the same, and tries again when the file is mostly free.
		if err := c.finish(); errors.Is(err, sqlite3.BUSY) || errors.Is(err, sqlite3.INTERRUPT) {
			return err
		}
	}
	w.emptyLog()
	c.script(`DROP TABLE IF EXISTS unmigrated`)
	return c.finish()
}
