package sqlite

import (
	"slices"

	"github.com/subscriber/subscriber/store"
)

// A record's log is a chain of blobs, from the latest entry back. It needs no
// index, and all entries of a commit go to the end of one table.

// storeBlobs adds a log entry and replaces large data. It returns the value for the data column, which is nil to keep it.
func (w *writer) storeBlobs(refs *blobRefs, data, entry []byte) (inline []byte) {
	if len(entry) > 0 {
		refs.log = w.addBlob(refs.log, entry)
	}
	if data == nil {
		return nil
	}
	w.dropBlobs(refs.spill)
	refs.spill = 0
	if len(data) <= maxInline {
		return data
	}
	refs.spill = w.addBlob(0, data)
	return []byte{}
}

func (w *writer) addBlob(previous int64, bytes []byte) int64 {
	w.lastBlob++
	w.conn.sql(`INSERT OR FAIL INTO blobs VALUES (?, ?, ?)`).int(w.lastBlob).int(previous).blob(bytes).run()
	return w.lastBlob
}

// dropBlobs deletes a chain.
func (w *writer) dropBlobs(id int64) {
	for id != 0 {
		previous := w.conn.sql(`SELECT previous FROM blobs WHERE id = ?`).int(id).number()
		w.conn.sql(`DELETE FROM blobs WHERE id = ?`).int(id).run()
		w.upkeep.deleted = true
		id = previous
	}
}

// loadBlobs completes a record that was scanned.
func (c *conn) loadBlobs(r *store.Record, refs blobRefs, withLog bool) {
	if spilled := c.chain(refs.spill); len(spilled) > 0 {
		r.Data = spilled[0]
	}
	if withLog {
		r.Log = c.chain(refs.log)
	}
}

// chain returns the blobs that end with id, oldest first.
func (c *conn) chain(id int64) (blobs [][]byte) {
	for id != 0 {
		q := c.sql(`SELECT previous, bytes FROM blobs WHERE id = ?`).int(id)
		id = 0
		for row := range q.rows {
			id = row.ColumnInt64(0)
			blobs = append(blobs, row.ColumnBlob(1, nil))
		}
	}
	slices.Reverse(blobs)
	return blobs
}
