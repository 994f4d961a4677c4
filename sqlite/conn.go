package sqlite

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"net/url"
	"os"
	"path/filepath"
	"strings"
	"time"

	"github.com/ncruces/go-sqlite3"

	"github.com/subscriber/subscriber/internal/wake"
	"github.com/subscriber/subscriber/store"
)

const (
	schemaVersion = 1
	applicationID = 0x73756273 // "subs"
	lockTimeout   = 5 * time.Second
)

// Times are Unix nanoseconds. A patch touches no index.
const schema = `
CREATE TABLE records (
	id       TEXT    NOT NULL UNIQUE,
	version  INTEGER NOT NULL,
	kind     TEXT    NOT NULL,
	name     TEXT    NOT NULL,
	parent   TEXT    NOT NULL,
	state    TEXT    NOT NULL,
	queue    TEXT    NOT NULL,
	due      INTEGER NOT NULL,
	leased   INTEGER NOT NULL,
	attempts INTEGER NOT NULL,
	created  INTEGER NOT NULL,
	updated  INTEGER NOT NULL,
	data     BLOB
);
CREATE INDEX records_due ON records (queue, due) WHERE queue != '';
CREATE INDEX records_state ON records (kind, state, created, name) WHERE state != '';
CREATE INDEX records_parent ON records (parent, kind, state, created) WHERE parent != '';
CREATE TABLE rates (queue TEXT PRIMARY KEY, allowed INTEGER NOT NULL) WITHOUT ROWID;`

// A conn is a connection that prepares each statement once.
type conn struct {
	db         *sqlite3.Conn
	statements map[string]*sqlite3.Stmt
	ctx        context.Context // of the call that has borrowed it
	enough     bool            // set by a query's row function to end it early
	newest     int64           // the latest creation time that it has written
}

func open(ctx context.Context, path string) (*conn, error) {
	path, err := create(path)
	if err != nil {
		return nil, fmt.Errorf("%w: %w", store.ErrRefused, err)
	}
	// modeof gives the log, which holds messages too, the file's mode.
	uri := url.URL{Scheme: "file", Path: "/" + strings.TrimPrefix(filepath.ToSlash(path), "/"), RawQuery: "modeof=" + strings.ReplaceAll(url.QueryEscape(path), "+", "%20")}
	db, err := sqlite3.OpenFlags(uri.String(), sqlite3.OPEN_READWRITE|sqlite3.OPEN_URI)
	if err != nil {
		return nil, err
	}
	c := &conn{db: db, statements: map[string]*sqlite3.Stmt{}, ctx: ctx}
	var busySince time.Time
	err = db.BusyHandler(func(_ context.Context, count int) bool {
		if count == 0 {
			busySince = time.Now()
		}
		return c.waitForLock(busySince)
	})
	// SQLite does not call the busy handler where two connections turn the log on at once.
	for since := time.Now(); err == nil; {
		if err = c.prepareFile(); !errors.Is(err, sqlite3.BUSY) || !c.waitForLock(since) {
			break
		}
		err = nil
	}
	if errors.Is(err, sqlite3.NOTADB) {
		err = fmt.Errorf("%w: %w", store.ErrRefused, err)
	}
	if err != nil {
		return nil, errors.Join(err, c.close())
	}
	if info, err := os.Stat(path); err == nil {
		_ = os.Chmod(path+"-shm", info.Mode()) // it is only an index, and may be another user's
	}
	return c, nil
}

// create makes the file private before SQLite writes to it.
func create(path string) (string, error) {
	path, err := filepath.Abs(path)
	if err != nil {
		return "", err
	}
	if err := os.MkdirAll(filepath.Dir(path), 0o700); err != nil {
		return "", err
	}
	f, err := os.OpenFile(path, os.O_RDWR|os.O_CREATE, 0o600)
	if err != nil {
		return "", err
	}
	return path, f.Close()
}

// waitForLock sleeps briefly, because a busy writer leaves only short gaps.
func (c *conn) waitForLock(since time.Time) bool {
	waited := time.Since(since)
	return waited < lockTimeout && wake.Sleep(c.ctx, rand.N(time.Millisecond+waited/100))
}

func (c *conn) prepareFile() error {
	ready, err := c.checkSchema()
	if err != nil {
		return err
	}
	err = c.db.Exec(`PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL; PRAGMA cache_size = -16384;
		PRAGMA wal_autocheckpoint = 4000; PRAGMA journal_size_limit = 33554432; PRAGMA temp_store = MEMORY`)
	if err != nil || ready {
		return err
	}
	return c.transact(func() error {
		if ready, err := c.checkSchema(); err != nil || ready {
			return err
		}
		return c.db.Exec(fmt.Sprintf("%s PRAGMA application_id = %d; PRAGMA user_version = %d", schema, applicationID, schemaVersion))
	})
}

// checkSchema reports false for an empty file, and refuses one that is not ours.
func (c *conn) checkSchema() (ready bool, err error) {
	var application, version, objects int64
	err = c.query(`SELECT application_id, user_version, (SELECT count(*) FROM sqlite_schema) FROM pragma_application_id, pragma_user_version`,
		nil, func(row *sqlite3.Stmt) {
			application, version, objects = row.ColumnInt64(0), row.ColumnInt64(1), row.ColumnInt64(2)
		})
	switch {
	case err != nil || objects == 0:
		return false, err
	case application != applicationID:
		return false, fmt.Errorf("%w: the file is another program's database", store.ErrRefused)
	case version > schemaVersion:
		return false, fmt.Errorf("%w: the file has schema version %d, and this release knows only %d", store.ErrRefused, version, schemaVersion)
	}
	return true, nil
}

func (c *conn) transact(do func() error) error {
	if err := c.query(`BEGIN IMMEDIATE`, nil, nil); err != nil {
		return err
	}
	err := do()
	if err == nil {
		err = c.query(`COMMIT`, nil, nil)
	}
	if err != nil && !c.db.GetAutocommit() {
		err = errors.Join(err, c.db.Exec(`ROLLBACK`))
	}
	return err
}

// A binder fills a statement's parameters in order, and keeps the first error.
type binder struct {
	stmt *sqlite3.Stmt
	n    int
	err  error
}

func (b *binder) keep(err error) *binder {
	if b.err == nil {
		b.err = err
	}
	return b
}

func (b *binder) text(s string) *binder { b.n++; return b.keep(b.stmt.BindText(b.n, s)) }
func (b *binder) int(i int64) *binder   { b.n++; return b.keep(b.stmt.BindInt64(b.n, i)) }
func (b *binder) bool(v bool) *binder   { b.n++; return b.keep(b.stmt.BindBool(b.n, v)) }

func (b *binder) blob(data []byte) *binder {
	if b.n++; data == nil {
		return b.keep(b.stmt.BindNull(b.n))
	}
	return b.keep(b.stmt.BindBlob(b.n, data))
}

// query runs a statement and passes each row on. Either function may be nil.
func (c *conn) query(sql string, bind func(*binder), row func(*sqlite3.Stmt)) (err error) {
	stmt := c.statements[sql]
	if stmt == nil {
		if stmt, _, err = c.db.PrepareFlags(sql, sqlite3.PREPARE_PERSISTENT); err != nil {
			return err
		}
		c.statements[sql] = stmt
	}
	if bind != nil {
		b := binder{stmt: stmt}
		if bind(&b); b.err != nil {
			return b.err
		}
	}
	if row == nil {
		return stmt.Exec()
	}
	for c.enough = false; !c.enough && stmt.Step(); {
		row(stmt)
	}
	return stmt.Reset()
}

func (c *conn) number(sql string, bind func(*binder)) (n int64, err error) {
	err = c.query(sql, bind, func(row *sqlite3.Stmt) { n = row.ColumnInt64(0) })
	return n, err
}

func (c *conn) close() error {
	for _, stmt := range c.statements {
		_ = stmt.Close() // it only repeats the statement's last error
	}
	return c.db.Close()
}
