package sqlite

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/subscriber/subscriber/store"
)

// maxWrite bounds the bytes of one write, well within the memory that a connection has.
const maxWrite = 64 << 20

// Write implements [store.Store].
func (s *Store) Write(ctx context.Context, writes ...store.Write) []error {
	return s.commits.Write(ctx, writes...)
}

func (s *Store) commit(ctx context.Context, batch []store.Write) ([]error, error) {
	results := make([]error, len(batch))
	var wakes bool
	err := s.use(ctx, func(f *file) error {
		return f.submit(ctx, &job{run: func(w *writer) {
			mayCreate := w.mayCreate()
			for i := range batch {
				var handedOn bool
				handedOn, results[i] = w.apply(&batch[i], mayCreate)
				if errors.Is(results[i], errFull) {
					results[i] = s.describe(results[i])
				}
				if handedOn || results[i] == nil && batch[i].Wakes() {
					wakes = true
				}
			}
			w.flushDeletes()
		}})
	})
	if isFull(err) && len(batch) > 1 {
		return s.commitInHalves(ctx, batch)
	}
	if err != nil {
		return nil, err
	}
	if wakes {
		s.watchers.Wake()
	}
	return results, nil
}

// commitInHalves gets the deletes of a batch through when there is no room for all of it.
func (s *Store) commitInHalves(ctx context.Context, batch []store.Write) (results []error, _ error) {
	for _, half := range [][]store.Write{batch[:len(batch)/2], batch[len(batch)/2:]} {
		some, err := s.commit(ctx, half)
		if err != nil {
			some = slices.Repeat([]error{err}, len(half))
		}
		results = append(results, some...)
	}
	return results, nil
}

// A head is what a write needs to know of the stored record.
type head struct {
	created, version int64
	level            level
	state, key       string
	blobs            blobRefs
}

// head returns the head of a record, with version 0 if it is missing.
func (w *writer) head(id string) (h head) {
	if h, ok := w.held[id]; ok {
		return h
	}
	for row := range w.conn.sql(`SELECT created, version, level, state, key, log, spill FROM items WHERE id = ?`).text(id).rows {
		h = head{
			created: row.ColumnInt64(0),
			version: row.ColumnInt64(1) - versionBase,
			level:   level(row.ColumnInt64(2)),
			state:   row.ColumnText(3),
			key:     row.ColumnText(4),
			blobs:   blobRefs{log: row.ColumnInt64(5), spill: row.ColumnInt64(6)},
		}
	}
	return h
}

// remember caches a leased record's head, so that the next write need not search for it.
// A blocked record is not cached, since it can change without a write.
func (w *writer) remember(id string, h head) {
	if h.level.held() && !h.level.blocked() {
		w.held[id] = h
	} else {
		delete(w.held, id)
	}
}

// apply makes one write, and reports whether that handed on a key. Statements
// that change a row say OR FAIL, for which SQLite keeps no journal to undo them alone.
func (w *writer) apply(write *store.Write, mayCreate bool) (handedOn bool, _ error) {
	if len(write.Data)+len(write.Append) > maxWrite {
		return false, fmt.Errorf("the record is %w: the limit is %d bytes", store.ErrTooLarge, maxWrite)
	}
	h := w.head(write.ID)
	if h.version != write.Version || h.version == 0 && write.Op != store.Put {
		return false, store.ErrConflict
	}
	switch {
	case h.version == 0 && !mayCreate:
		return false, errFull
	case h.version == 0:
		w.create(write)
	case write.Op == store.Renew:
		w.conn.sql(`UPDATE OR FAIL items SET due = ? WHERE created = ?`).int(w.clock.due(h.created, write.After)).int(h.created).run()
	case write.Op == store.Patch:
		w.update(`UPDATE OR FAIL items SET `+setContent+` WHERE created = ?1`, &h, write).run()
		w.remember(write.ID, h)
	case write.Op == store.Put:
		w.put(h, write)
		if write.Key != h.key {
			return w.handOn(h), nil
		}
	case write.Op == store.Delete:
		w.deleting = append(w.deleting, h.created)
		if h.key != "" { // the next in line must not find it
			w.flushDeletes()
		}
		w.dropBlobs(h.blobs.log)
		w.dropBlobs(h.blobs.spill)
		delete(w.held, write.ID)
		w.upkeep.deleted = true
		return w.handOn(h), nil
	}
	return false, nil
}

// flushDeletes removes the rows of the deletes that were applied. No other write of their batch has their IDs.
func (w *writer) flushDeletes() {
	w.conn.sql(`DELETE FROM items WHERE created BETWEEN ? AND ?`).runOnRows(w.deleting)
	w.deleting = w.deleting[:0]
}

func (w *writer) create(write *store.Write) {
	r := write.Record
	created := w.tick()
	r.Version = 1
	r.Created = time.Unix(0, created-w.ahead)
	r.Changed = r.Created
	r.Updated = time.Unix(0, w.clock.now)
	r.Due = time.Unix(0, w.clock.due(created, write.After))
	r.Blocked = w.keyTaken(r.Key)
	w.remember(r.ID, w.insert(created, &r, write.Append))
}

// insert stores a record as it is, with a first log entry unless that is empty.
func (w *writer) insert(created int64, r *store.Record, entry []byte) head {
	h := head{created: created, version: r.Version, level: levelOf(r), state: r.State, key: r.Key}
	inline := w.storeBlobs(&h.blobs, r.Data, entry)
	w.conn.sql(`INSERT OR FAIL INTO items (` + columns + `, listed) VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?)`).
		int(h.created).text(r.Queue).int(int64(h.level)).int(r.Due.UnixNano()).text(r.ID).
		int(r.Version + versionBase).int(int64(r.Attempts)).int(r.Updated.UnixNano()).blob(padHolder(r.Holder)).
		text(r.Kind).text(r.Name).text(r.Parent).text(r.State).int(r.Changed.UnixNano()).text(r.Key).
		int(h.blobs.log).int(h.blobs.spill).blob(inline).int(created - r.Created.UnixNano()).text(r.ListedState()).run()
	return h
}

// SQLite rewrites the entries of each index that has a column which is set, so an update sets no more than it must.
const (
	setContent = `version = version + 1, attempts = ?2, updated = ?3, log = ?4, spill = ?5, data = coalesce(?6, data)`
	setPlace   = setContent + `, queue = ?7, level = ?8, due = ?9, holder = ?10`
	setListing = setPlace + `, state = ?11, listed = ?12, changed = iif(state = ?11, changed, ?13), key = ?14`
)

// update stores a write's blobs, advances h, and binds the parameters of setContent.
func (w *writer) update(sql string, h *head, write *store.Write) query {
	h.version++
	inline := w.storeBlobs(&h.blobs, write.Data, write.Append)
	return w.conn.sql(sql).int(h.created).int(int64(write.Attempts)).int(w.clock.now).int(h.blobs.log).int(h.blobs.spill).blob(inline)
}

func (w *writer) put(h head, write *store.Write) {
	r := store.Record{State: write.State, Priority: write.Priority, Holder: write.Holder, Blocked: h.level.blocked()}
	if write.Key != h.key {
		r.Blocked = w.keyTaken(write.Key)
	}
	h.level = levelOf(&r)
	place := func(sql string) query {
		return w.update(sql, &h, write).text(write.Queue).int(int64(h.level)).int(w.clock.due(h.created, write.After)).blob(padHolder(write.Holder))
	}
	if write.State == h.state && write.Key == h.key {
		place(`UPDATE OR FAIL items SET ` + setPlace + ` WHERE created = ?1`).run()
	} else {
		place(`UPDATE OR FAIL items SET ` + setListing + ` WHERE created = ?1`).text(write.State).text(r.ListedState()).int(w.tick() - w.ahead).text(write.Key).run()
	}
	h.state = write.State
	h.key = write.Key
	w.remember(write.ID, h)
}

// firstInLine returns the creation time of the oldest record with a key, or 0.
func (w *writer) firstInLine(key string) int64 {
	return w.conn.sql(`SELECT created FROM items WHERE key != '' AND key = ? ORDER BY created LIMIT 1`).text(key).number()
}

func (w *writer) keyTaken(key string) bool { return key != "" && w.firstInLine(key) != 0 }

// handOn unblocks the next record, if the one that has just left its key's line held the key.
func (w *writer) handOn(left head) bool {
	if left.key == "" || left.level.blocked() {
		return false
	}
	next := w.firstInLine(left.key)
	if next != 0 {
		w.conn.sql(`UPDATE OR FAIL items SET level = level + ?, listed = state WHERE created = ?`).int(blockedOffset).int(next).run()
	}
	return next != 0
}
