package sqlite

import (
	"context"
	"errors"
	"io"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"syscall"
	"time"

	"github.com/ncruces/go-sqlite3"
)

// Even a delete needs room, for the write-ahead log and for copying that into
// the file. So a side file keeps some, and gives it up bit by bit when the disk is
// full. Until it can be filled again, no process adds new work to the store.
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

	full      bool  // since the reserve was last filled
	ceiling   int64 // the pages in use that workers may not pass while the disk is full
	lastClaim time.Time
}

// releaseReserve shortens the reserve of the database at path, and reports false if it had nothing to give.
func releaseReserve(path string, bytes int64) bool {
	path, err := filepath.EvalSymlinks(path)
	if err != nil {
		return false
	}
	f, err := os.OpenFile(path+reserveSuffix, os.O_WRONLY|noFollow, 0)
	if err != nil {
		return false
	}
	defer f.Close()
	size, err := f.Seek(0, io.SeekEnd)
	return err == nil && size > 0 && f.Truncate(max(size-bytes, 0)) == nil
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
	err = extend(f, r.size, size+spare-r.size)
	if err == nil {
		r.size = size
	}
	if err != nil || spare > 0 || r.size == most {
		err = errors.Join(err, f.Truncate(r.size))
	}
	return err
}

func extend(f *os.File, size, more int64) error {
	if more <= 0 {
		return nil
	}
	err := allocate(f, size, more)
	if errors.Is(err, errors.ErrUnsupported) || errors.Is(err, syscall.EINTR) {
		_, err = io.CopyN(f, rand.NewChaCha8([32]byte{}), more) // a file system that compresses keeps no room for zeros
	}
	return err
}

// keepReserve fills the reserve as far as the log has grown, and learns once a
// second whether another process has drawn on it. It needs the write lock, or
// the room that it takes for a moment could fail another's commit.
func (w *writer) keepReserve(spare int64) {
	r := &w.reserve
	wanted := min(minReserve+w.upkeep.logBytes()/reserveStep*reserveStep, maxReserve)
	if spare == 0 && time.Since(r.checked) < time.Second && (r.full || r.size >= wanted) {
		return
	}
	r.checked = time.Now()
	if r.full {
		spare = reserveStep
	}
	err := r.resize(wanted, maxReserve, spare)
	switch {
	case !isFull(err):
		r.full = false
		if err != nil {
			r.size = maxReserve // a store that cannot have a reserve works without
		}
	case !r.full && w.upkeep.logBytes() > reserveStep:
		w.conn.fail(err) // emptying the log, outside this transaction, may be enough
	default:
		w.noteFull()
	}
}

func (w *writer) noteFull() {
	if !w.reserve.full {
		w.reserve.full = true
		w.reserve.ceiling = w.conn.pagesInUse() + workerPages
	}
}

// makeRoom draws on the reserve after a transaction has found no room, and reports false if it is used up.
func (w *writer) makeRoom() bool {
	released := releaseReserve(w.reserve.path, w.upkeep.logBytes()+reserveStep)
	w.reserve.checked = time.Now()
	w.noteFull()
	_ = w.conn.finish() // the next transaction reports what is wrong
	w.emptyLog()
	return released
}

// mayCreate reports whether there is room for new records. It needs the write lock.
func (w *writer) mayCreate() bool {
	if w.conn.err != nil {
		return false
	}
	w.keepReserve(0)
	r := &w.reserve
	return !r.full || time.Since(r.lastClaim) < time.Minute && w.conn.pagesInUse() < r.ceiling
}

func (c *conn) pagesInUse() int64 {
	return c.sql(`PRAGMA page_count`).number() - c.sql(`PRAGMA freelist_count`).number()
}

// Check fails if the store could not take new work now: it is locked, its file
// is gone, or the disk is full. A subscriber's and an engine's Ready call it.
func (s *Store) Check(ctx context.Context) error {
	return s.use(ctx, func(f *file) error {
		var full bool
		err := f.submit(ctx, &job{run: func(w *writer) {
			if w.conn.err == nil {
				w.keepReserve(16 * pageSize)
			}
			full = w.reserve.full
		}})
		if err == nil && full {
			return errFull
		}
		return err
	})
}
