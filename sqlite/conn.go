package sqlite

import (
	"context"
	"math/rand/v2"
	"slices"
	"time"

	"github.com/ncruces/go-sqlite3"

	"github.com/subscriber/subscriber/internal/wake"
)

// lockTimeout is how long a statement waits for another process's lock.
const lockTimeout = 5 * time.Second

// A conn is a connection that prepares each statement once. After an error its
// statements do nothing and yield nothing, until finish has returned that error.
type conn struct {
	db         *sqlite3.Conn
	statements map[string]*sqlite3.Stmt
	patience   context.Context // ends a wait for a lock
	err        error
}

func newConn(ctx context.Context, uri string, flags sqlite3.OpenFlag) (*conn, error) {
	db, err := sqlite3.OpenFlags(uri, flags|sqlite3.OPEN_URI)
	if err != nil {
		return nil, err
	}
	c := &conn{db: db, statements: map[string]*sqlite3.Stmt{}, patience: ctx}
	var busySince time.Time
	c.fail(db.BusyHandler(func(_ context.Context, count int) bool {
		if count == 0 {
			busySince = time.Now()
		}
		return c.waitForLock(busySince)
	}))
	return c, nil
}

// waitForLock sleeps briefly, because a busy writer leaves only short gaps.
func (c *conn) waitForLock(since time.Time) bool {
	waited := time.Since(since)
	return waited < lockTimeout && wake.Sleep(c.patience, rand.N(time.Millisecond+waited/100))
}

func (c *conn) fail(err error) {
	if c.err == nil {
		c.err = err
	}
}

// finish commits the open transaction, if there is one, or rolls it back after an error, which it returns.
func (c *conn) finish() error {
	if !c.db.GetAutocommit() {
		c.sql(`COMMIT`).run()
	}
	err := c.err
	c.err = nil
	if !c.db.GetAutocommit() {
		_ = c.db.Exec(`ROLLBACK`) // if this fails, so does the next BEGIN, and it is tried again
	}
	return err
}

// script runs statements that are not worth keeping prepared.
func (c *conn) script(sql string) {
	if c.err == nil {
		c.err = c.db.Exec(sql)
	}
}

// dataVersion changes when another connection has committed.
func (c *conn) dataVersion() int64 { return c.sql(`PRAGMA data_version`).number() }

// checkpoint copies what it can of the write-ahead log into the file, without waiting for anyone.
func (c *conn) checkpoint(mode sqlite3.CheckpointMode) error {
	defer func(patience context.Context) { c.patience = patience }(c.patience)
	ended, end := context.WithCancel(context.Background())
	end()
	c.patience = ended
	_, _, err := c.db.WALCheckpoint("", mode)
	return err
}

func (c *conn) close() error {
	for _, stmt := range c.statements {
		_ = stmt.Close() // it only repeats the statement's last error
	}
	return c.db.Close()
}

// A query is a statement whose parameters are filled in order. One that is left out keeps its last value.
type query struct {
	conn  *conn
	stmt  *sqlite3.Stmt
	bound int
}

func (c *conn) sql(text string) query {
	stmt := c.statements[text]
	if stmt == nil && c.err == nil {
		stmt, _, c.err = c.db.PrepareFlags(text, sqlite3.PREPARE_PERSISTENT)
		if c.err == nil {
			c.statements[text] = stmt
		}
	}
	return query{conn: c, stmt: stmt}
}

func (q query) int(value int64) query {
	q.bound++
	if q.conn.err == nil {
		q.conn.err = q.stmt.BindInt64(q.bound, value)
	}
	return q
}

func (q query) text(value string) query {
	q.bound++
	if q.conn.err == nil {
		q.conn.err = q.stmt.BindText(q.bound, value)
	}
	return q
}

// blob binds NULL for nil.
func (q query) blob(value []byte) query {
	q.bound++
	switch {
	case q.conn.err != nil:
	case value == nil:
		q.conn.err = q.stmt.BindNull(q.bound)
	default:
		q.conn.err = q.stmt.BindBlob(q.bound, value)
	}
	return q
}

func (q query) run() {
	if q.conn.err == nil {
		q.conn.err = q.stmt.Exec()
	}
}

// runOnRows runs a statement whose last two parameters are a range of row IDs, so that it covers
// exactly these. Records that were created together have neighbouring IDs, and share a run.
func (q query) runOnRows(ids []int64) {
	slices.Sort(ids)
	first := 0
	for i, id := range ids {
		if i == len(ids)-1 || ids[i+1] != id+1 {
			q.int(ids[first]).int(id).run()
			first = i + 1
		}
	}
}

// rows is an iterator over the result.
func (q query) rows(yield func(*sqlite3.Stmt) bool) {
	if q.conn.err != nil {
		return
	}
	for q.stmt.Step() {
		if !yield(q.stmt) {
			break
		}
	}
	q.conn.fail(q.stmt.Err())
	q.conn.fail(q.stmt.Reset())
}

// number returns the first value of the result, or 0.
func (q query) number() int64 {
	for row := range q.rows {
		return row.ColumnInt64(0)
	}
	return 0
}
