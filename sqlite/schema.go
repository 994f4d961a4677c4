package sqlite

import (
	"bytes"
	"fmt"
	"time"

	"github.com/ncruces/go-sqlite3"

	"github.com/subscriber/subscriber/store"
)

const (
	schemaVersion = 2
	applicationID = 0x73756273 // "subs"
)

// Times are Unix nanoseconds. A patch touches no index, and a claim only one.
// The table has another name than format 1's, so that the statements of a
// process from that release fail.
const schema = `
CREATE TABLE items (
	created  INTEGER PRIMARY KEY, -- rises even when the clock is set back
	queue    TEXT    NOT NULL,
	level    INTEGER NOT NULL, -- 2 * priority, + 1 without a holder, - 20 while blocked
	due      INTEGER NOT NULL,
	id       TEXT    NOT NULL UNIQUE,
	version  INTEGER NOT NULL, -- + 32768
	attempts INTEGER NOT NULL,
	updated  INTEGER NOT NULL,
	holder   BLOB    NOT NULL, -- padded with zeros
	kind     TEXT    NOT NULL,
	name     TEXT    NOT NULL,
	parent   TEXT    NOT NULL,
	state    TEXT    NOT NULL,
	listed   TEXT    NOT NULL, -- the state that listings find it under
	changed  INTEGER NOT NULL,
	ahead    INTEGER NOT NULL, -- by how much created was ahead of the clock
	key      TEXT    NOT NULL,
	log      INTEGER NOT NULL, -- the blob of the latest entry, or 0
	spill    INTEGER NOT NULL, -- the blob that has the data, or 0
	data     BLOB
);
CREATE INDEX items_due ON items (queue, level, due) WHERE queue != '';
CREATE INDEX items_key ON items (key) WHERE key != '';
CREATE INDEX items_name ON items (kind, listed, name, changed) WHERE listed != '';
CREATE INDEX items_parent ON items (parent, kind, listed, changed) WHERE parent != '';
CREATE TABLE blobs (id INTEGER PRIMARY KEY, previous INTEGER NOT NULL, bytes BLOB NOT NULL);
CREATE TABLE IF NOT EXISTS rates (queue TEXT PRIMARY KEY, allowed INTEGER NOT NULL) WITHOUT ROWID;
CREATE TABLE clock (reached INTEGER NOT NULL, setback INTEGER NOT NULL);
INSERT INTO clock VALUES (0, 0);`

// SQLite overwrites a row in place only if its size stays the same, and
// otherwise may have to split its page. These two keep the size through a claim.
const (
	versionBase = 1 << 15
	holderWidth = 18
)

var noHolder = make([]byte, holderWidth)

func padHolder(holder string) []byte {
	if holder == "" {
		return noHolder
	}
	padded := make([]byte, max(holderWidth, len(holder)))
	copy(padded, holder)
	return padded
}

// maxInline is the size above which data is a blob of its own, so that a claim or a renewal does not write it again.
const maxInline = 1536

// A level divides a queue's index, so that neither a claim nor a count of
// leases has to step over records of another sort. The held ones come just before
// the free ones, so a claim puts each entry back in the page that it took it from.
type level int64

const blockedOffset = 2 * (store.MaxPriority + 1)

func levelOf(r *store.Record) level {
	l := level(2 * min(max(r.Priority, 0), store.MaxPriority))
	if r.Holder == "" {
		l++
	}
	if r.Blocked {
		l -= blockedOffset
	}
	return l
}

func (l level) blocked() bool { return l < 0 }
func (l level) held() bool    { return l&1 == 0 }
func (l level) priority() int { return int(l+blockedOffset) % blockedOffset / 2 }

// blobRefs are the blobs that a record refers to.
type blobRefs struct{ log, spill int64 }

const columns = `created, queue, level, due, id, version, attempts, updated, holder, kind, name, parent, state, changed, key, log, spill, data, ahead`

// scan reads a row of columns into r, but for its blobs. It reuses the strings
// that r has already, which are most often right if they are the previous row's.
func scan(row *sqlite3.Stmt, r *store.Record) head {
	text := func(column int, into *string) {
		if value := row.ColumnRawBlob(column); string(value) != *into {
			*into = string(value)
		}
	}
	created := row.ColumnInt64(0)
	r.Created = time.Unix(0, created-row.ColumnInt64(18))
	text(1, &r.Queue)
	l := level(row.ColumnInt64(2))
	r.Priority = l.priority()
	r.Blocked = l.blocked()
	r.Due = time.Unix(0, row.ColumnInt64(3))
	text(4, &r.ID)
	r.Version = row.ColumnInt64(5) - versionBase
	r.Attempts = row.ColumnInt(6)
	r.Updated = time.Unix(0, row.ColumnInt64(7))
	r.Holder = ""
	if l.held() {
		r.Holder = string(bytes.TrimRight(row.ColumnRawBlob(8), "\x00"))
	}
	text(9, &r.Kind)
	text(10, &r.Name)
	text(11, &r.Parent)
	text(12, &r.State)
	r.Changed = time.Unix(0, row.ColumnInt64(13))
	text(14, &r.Key)
	r.Data = row.ColumnBlob(17, nil)
	r.Log = nil
	blobs := blobRefs{log: row.ColumnInt64(15), spill: row.ColumnInt64(16)}
	return head{created: created, version: r.Version, level: l, state: r.State, key: r.Key, blobs: blobs}
}

// A format is what a file holds.
type format int

const (
	empty format = iota
	format1
	migrating // some records are still in format 1
	format2
)

// format fails on a file that is not ours.
func (c *conn) format() format {
	var application, version, objects, leftovers int64
	for row := range c.sql(`SELECT application_id, user_version,
		(SELECT count(*) FROM sqlite_schema), (SELECT count(*) FROM sqlite_schema WHERE name = 'unmigrated')
		FROM pragma_application_id, pragma_user_version`).rows {
		application = row.ColumnInt64(0)
		version = row.ColumnInt64(1)
		objects = row.ColumnInt64(2)
		leftovers = row.ColumnInt64(3)
	}
	switch {
	case objects == 0:
		return empty
	case application != applicationID:
		c.fail(fmt.Errorf("%w: the file is another program's database", store.ErrRefused))
	case version > schemaVersion:
		c.fail(fmt.Errorf("%w: the file has schema version %d, and this release knows only %d", store.ErrRefused, version, schemaVersion))
	case version < schemaVersion:
		return format1
	case leftovers > 0:
		return migrating
	}
	return format2
}

func (c *conn) createSchema() {
	c.script(fmt.Sprintf("%s PRAGMA application_id = %d; PRAGMA user_version = %d", schema, applicationID, schemaVersion))
}
