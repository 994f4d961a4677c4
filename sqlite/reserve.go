package sqlite

import (
	"context"
	"errors"
	"io"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"time"

	"github.com/ncruces/go-sqlite3"
)

// Even a delete needs room, for the write-ahead log and for copying that into
// the file. So a side file keeps some, and is emptied when the disk is full.
// Until it can be filled again, no process adds new work to the store.
const (
	reserveSuffix = "-reserve"
	minReserve    = 4 << 20
	maxReserve    = 64 << 20
	reserveStep   = 1 << 20
	// workerPages is how much workers may add on a full disk: they must store responses to get rid of requests.
	workerPages = 256
	pageSize    = 4096
)

var errFull = errors.New("the disk is full")

// isFull also counts a failed write, since SQLite does not always pass on the cause.
func isFull(err error) bool {
	if err == nil {
		return false
	}
	signs := append([]error{errFull, sqlite3.FULL, sqlite3.IOERR_WRITE, sqlite3.IOERR_SHMSIZE}, fullDiskErrors...)
	return slices.ContainsFunc(signs, func(sign error) bool { return errors.Is(err, sign) })
}

// A reserve is one process's view of the side file.
type reserve struct {
	path    string // of the database
	size    int64
	checked time.Time

	spent     bool
	ceiling   int64 // the pages in use that workers may not pass while it is spent
	lastClaim time.Time
}

func (r *reserve) release() {
	path, err := filepath.EvalSymlinks(r.path)
	if err != nil {
		return
	}
	if f, err := os.OpenFile(path+reserveSuffix, os.O_WRONLY|os.O_TRUNC|noFollow, 0); err == nil {
		_ = f.Close() // nothing was written
	}
	r.size = 0
}

// resize makes the file at least least and at most most bytes long, and proves
// that there is room for spare bytes more. On failure its size stays as it was.
func (r *reserve) resize(least, most, spare int64) error {
	f, err := openBeside(r.path, reserveSuffix)
	if err != nil {
		return err
	}
	defer f.Close()
	r.size, err = f.Seek(0, io.SeekEnd)
	if err != nil {
		return err
	}
	size := min(max(r.size, least), most)
	// A file system that compresses would keep no room for zeros.
	_, err = io.CopyN(f, rand.NewChaCha8([32]byte{}), max(size+spare-r.size, 0))
	if err == nil {
		r.size = size
	}
	if err != nil || spare > 0 || r.size == most {
		err = errors.Join(err, f.Truncate(r.size))
	}
	return err
}

// keepReserve fills the reserve as far as the log has grown, and learns once a
// second whether another process has spent it. It needs the write lock, or the
// room that it takes for a moment could fail another's commit.
func (w *writer) keepReserve(spare int64) {
	r := &w.reserve
	wanted := min(minReserve+int64(w.upkeep.logPages)*pageSize/reserveStep*reserveStep, maxReserve)
	if spare == 0 && time.Since(r.checked) < time.Second && (r.spent || r.size >= wanted) {
		return
	}
	r.checked = time.Now()
	if r.spent {
		spare = reserveStep
	}
	err := r.resize(wanted, maxReserve, spare)
	switch {
	case isFull(err) && r.spent:
		r.release()
	case isFull(err):
		w.conn.fail(err) // emptying the log, outside this transaction, may be enough
	case err != nil:
		r.size = maxReserve // a store that cannot have a reserve works without
		r.spent = false
	default:
		r.spent = false
	}
}

// useReserve makes room after a transaction has found none.
func (w *writer) useReserve() {
	r := &w.reserve
	r.release()
	r.checked = time.Time{}
	if !r.spent {
		r.spent = true
		r.ceiling = w.conn.pagesInUse() + workerPages
	}
	_ = w.conn.finish() // the next transaction reports what is wrong
	w.emptyLog()
}

// mayCreate reports whether there is room for new records. It needs the write lock.
func (w *writer) mayCreate() bool {
	if w.conn.err != nil {
		return false
	}
	w.keepReserve(0)
	r := &w.reserve
	return !r.spent || time.Since(r.lastClaim) < time.Minute && w.conn.pagesInUse() < r.ceiling
}

func (c *conn) pagesInUse() int64 {
	return c.sql(`PRAGMA page_count`).number() - c.sql(`PRAGMA freelist_count`).number()
}

// Check fails if the store could not take new work now: it is locked, its file
// is gone, or the disk is full. A subscriber's and an engine's Ready call it.
func (s *Store) Check(ctx context.Context) error {
	return s.use(ctx, func(f *file) error {
		var spent bool
		err := f.submit(ctx, &job{run: func(w *writer) {
			if w.conn.err == nil {
				w.keepReserve(16 * pageSize)
			}
			spent = w.reserve.spent
		}})
		if err == nil && spent {
			return errFull
		}
		return err
	})
}
