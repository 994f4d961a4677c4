package sqlite

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/ncruces/go-sqlite3"
	"github.com/ncruces/go-sqlite3/vfs"

	"github.com/subscriber/subscriber/internal/wake"
)

const (
	// checkpointPages is the length of the write-ahead log at which it is copied into the file.
	checkpointPages = 4000
	// shrinkDelay lets a burst of deletes end, and free pages be used again, before the file is shrunk.
	shrinkDelay = 3 * time.Second
	// minShrink is the fewest free pages that are worth giving back, unless the disk is full.
	minShrink = 512
	// shrinkStep is how many pages one transaction gives back.
	shrinkStep = 128
	// maxRewrite is the most pages in use with which a file is written anew while the store is at work.
	maxRewrite = 16384
)

// upkeep is the state of the work that is done beside the commits.
type upkeep struct {
	logPages      int
	postponed     int // the length of the log until which no checkpoint is tried again
	checkpointing bool

	deleted bool        // since the last shrinking began
	timer   *time.Timer // is set while a shrinking is planned or under way
}

func (u *upkeep) noteLog(pages int) {
	if pages < u.logPages {
		u.postponed = 0
	}
	u.logPages = pages
}

func (u *upkeep) logBytes() int64 { return int64(u.logPages) * pageSize }

// startUpkeep is called after each transaction, by the goroutine that has the writer.
func (f *file) startUpkeep(w *writer) {
	u := &w.upkeep
	switch {
	case w.reserve.full && u.logPages > 0: // the log must not grow
		if isFull(w.conn.checkpoint(sqlite3.CHECKPOINT_PASSIVE)) {
			w.makeRoom()
		}
		u.noteLog(0)
	case u.logPages >= max(checkpointPages, u.postponed) && !u.checkpointing:
		u.checkpointing = true
		go f.checkpoint()
	}
	if u.deleted && u.timer == nil {
		u.timer = time.AfterFunc(shrinkDelay, f.shrink)
	}
}

func (w *writer) stopUpkeep() {
	if w.upkeep.timer != nil {
		w.upkeep.timer.Stop()
	}
}

// checkpoint copies most of the log while commits go on. The log starts over
// only once all of it is copied, so the writer has to wait for the rest.
// What fails is tried again when the log has grown.
func (f *file) checkpoint() {
	_ = f.withReader(f.lifetime, func(c *conn) {
		c.fail(c.checkpoint(sqlite3.CHECKPOINT_PASSIVE))
		// SQLite syncs the file only when nothing is left to copy, which would leave all that to the writer.
		if copied, err := c.osFile(sqlite3.FCNTL_FILE_POINTER); err == nil {
			c.fail(copied.Sync(vfs.SYNC_NORMAL))
		}
	})
	_ = f.withWriter(f.lifetime, func(w *writer) {
		if isFull(w.conn.checkpoint(sqlite3.CHECKPOINT_PASSIVE)) {
			w.makeRoom()
		}
		w.upkeep.postponed = w.upkeep.logPages + checkpointPages/4
		w.upkeep.checkpointing = false
	})
}

// shrink gives free pages back to the file system, in steps between which others can commit.
func (f *file) shrink() {
	var more bool
	err := f.withWriter(f.lifetime, func(w *writer) { more = w.startShrinking() })
	for more && err == nil {
		start := time.Now()
		err = f.withWriter(f.lifetime, func(w *writer) { more = w.shrinkSome() })
		wake.Sleep(f.lifetime, time.Since(start)) // other processes can only take the lock while it is free
	}
	_ = f.withWriter(f.lifetime, func(w *writer) { // it fails only if the file is closed
		w.upkeep.timer = nil
		w.upkeep.deleted = w.upkeep.deleted || errors.Is(err, sqlite3.BUSY)
		f.startUpkeep(w)
	})
}

// shrinkBeforeClosing does what it can in a second, for a command that deletes much and exits.
func (w *writer) shrinkBeforeClosing() {
	ctx, cancel := context.WithTimeout(context.Background(), time.Second)
	defer cancel()
	w.conn.patience = ctx
	more := (w.upkeep.deleted || w.upkeep.timer != nil) && w.startShrinking()
	for more && ctx.Err() == nil {
		more = w.shrinkSome()
	}
	_ = w.conn.finish() // the pages stay free for later records
}

// startShrinking reports whether enough of the file is free.
func (w *writer) startShrinking() bool {
	w.upkeep.deleted = false
	free, used := w.conn.sql(`PRAGMA freelist_count`).number(), w.conn.pagesInUse()
	return w.reserve.full && free > 0 || free >= max(minShrink, used/2)
}

// shrinkSome reports whether there is more to do.
func (w *writer) shrinkSome() bool {
	c := w.conn
	if c.canShrink() {
		c.script(fmt.Sprintf(`PRAGMA incremental_vacuum(%d)`, shrinkStep))
		if isFull(c.err) {
			_ = c.finish() // it returns that error
			return w.makeRoom()
		}
		if c.sql(`PRAGMA freelist_count`).number() > 0 {
			if w.reserve.full || w.upkeep.logPages > checkpointPages {
				_ = c.checkpoint(sqlite3.CHECKPOINT_PASSIVE) // it is tried again after the next step
			}
			return true
		}
	} else if c.pagesInUse() <= maxRewrite {
		c.rewrite()
	}
	if !w.emptyLog() {
		return w.upkeep.checkpointing
	}
	_ = w.reserve.resize(0, minReserve, 0) // or it stays larger than it needs to be
	return false
}

// emptyLog gives the log's room back, unless another connection is using it.
func (w *writer) emptyLog() bool {
	emptied := w.conn.checkpoint(sqlite3.CHECKPOINT_TRUNCATE) == nil
	if emptied {
		w.upkeep.noteLog(0)
	}
	return emptied
}

func (c *conn) canShrink() bool { return c.sql(`PRAGMA auto_vacuum`).number() != 0 }

// rewrite makes a file from format 1 one that can shrink in steps. It needs room for two copies of what is in use.
func (c *conn) rewrite() {
	c.script(`PRAGMA temp_store = FILE; PRAGMA auto_vacuum = INCREMENTAL; VACUUM`)
	_ = c.db.Exec(`PRAGMA temp_store = MEMORY`) // files would do too
}
