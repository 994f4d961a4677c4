package sqlite

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/ncruces/go-sqlite3"
)

// A writer is the connection that writes and claims, with what it remembers
// between transactions. One goroutine has it at a time.
type writer struct {
	conn    *conn
	clock   clock
	reserve reserve
	upkeep  upkeep
	ahead   int64 // how far tick is ahead of a clock that was set back

	deleting []int64 // the rows that the current batch has yet to delete

	// The rest holds for as long as the connection's data version is this one.
	dataVersion int64
	newest      int64           // the latest time given to a creation or a change of state
	lastBlob    int64           // the highest ID
	held        map[string]head // the records that were leased through this writer
}

// maxHeld bounds writer.held, which keeps a record whose worker has dropped it.
const maxHeld = 100_000

func newWriter(c *conn) *writer {
	w := &writer{conn: c, reserve: reserve{path: c.realPath()}, held: map[string]head{}}
	c.db.WALHook(func(_ *sqlite3.Conn, _ string, pages int) error {
		w.upkeep.noteLog(pages)
		return nil
	})
	return w
}

// A job is a batch of writes, or a claim. It runs again if its transaction has to.
type job struct {
	run         func(*writer)
	mayNotWrite bool
	done        chan error
}

// submit runs a job in a transaction of its own, or in the one that is open, so that they share a sync.
func (f *file) submit(ctx context.Context, j *job) error {
	select {
	case w := <-f.writer:
		return f.lead(ctx, w, j)
	default:
	}
	j.done = make(chan error, 1)
	select {
	case w := <-f.writer:
		return f.lead(ctx, w, j)
	case f.offers <- j:
		return <-j.done
	case <-ctx.Done():
		return fmt.Errorf("busy: %w", context.Cause(ctx))
	case <-f.lifetime.Done():
		return errClosed
	}
}

// lead makes a transaction for a job and for those that are offered meanwhile.
func (f *file) lead(ctx context.Context, w *writer, first *job) error {
	w.conn.patience = ctx
	jobs := []*job{first}
	try := func(lock bool) error {
		w.begin(lock)
		for i := 0; i < len(jobs); i++ {
			jobs[i].run(w)
			if i == len(jobs)-1 && w.writing() {
				jobs = f.takeOffer(jobs)
			}
		}
		return w.commit()
	}
	err := try(!first.mayNotWrite)
	if first.mayNotWrite && errors.Is(err, sqlite3.BUSY) { // a transaction that has read cannot wait for the lock
		err = try(true)
	}
	if isFull(err) {
		w.makeRoom()
		w.reserve.checked = time.Time{} // the emptied log may have left room for everything
		err = try(true)
	}
	for isFull(err) && w.makeRoom() {
		err = try(true)
	}
	f.startUpkeep(w)
	f.writer <- w
	for _, j := range jobs[1:] {
		j.done <- err
	}
	return err
}

func (f *file) takeOffer(jobs []*job) []*job {
	select {
	case j := <-f.offers:
		return append(jobs, j)
	default:
		return jobs
	}
}

// writing reports whether the transaction is sound and has the write lock.
func (w *writer) writing() bool {
	return w.conn.err == nil && w.conn.db.TxnState("") == sqlite3.TXN_WRITE
}

// begin opens a transaction. Without lock it takes the write lock only when it first writes.
func (w *writer) begin(lock bool) {
	c := w.conn
	if lock {
		c.sql(`BEGIN IMMEDIATE`).run()
	} else {
		c.sql(`BEGIN`).run()
	}
	if version := c.dataVersion(); version != w.dataVersion || len(w.held) > maxHeld {
		w.dataVersion = version
		w.newest = max(w.newest, c.sql(`SELECT max(created) FROM items`).number())
		w.lastBlob = c.sql(`SELECT max(id) FROM blobs`).number()
		clear(w.held)
		w.clock.load(c)
	}
	w.clock.read(c)
	w.ahead = 0
	if w.newest > w.clock.now+clockSlack {
		w.ahead = w.newest - w.clock.now
	}
}

func (w *writer) commit() error {
	if w.writing() {
		w.clock.save(w.conn)
		w.conn.commitGathered()
	}
	err := w.conn.finish()
	if err != nil {
		w.dataVersion = 0 // what is remembered may be what was rolled back
	}
	return err
}

// tick returns the transaction's time, or a later one if that has been given out.
func (w *writer) tick() int64 {
	w.newest = max(w.newest+1, w.clock.now)
	return w.newest
}
