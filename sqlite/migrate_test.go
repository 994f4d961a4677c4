package sqlite_test

import (
	"context"
	"encoding/binary"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/ncruces/go-sqlite3"

	"github.com/subscriber/subscriber/internal/expect"
	"github.com/subscriber/subscriber/sqlite"
	"github.com/subscriber/subscriber/store"
	"github.com/subscriber/subscriber/subscribertest"
)

func copyFile(t *testing.T, from, to string) {
	t.Helper()
	content, err := os.ReadFile(from)
	expect.NoError(t, err)
	expect.NoError(t, os.WriteFile(to, content, 0o600))
}

// released returns a copy of the file that release ee94b0a wrote.
func released(t *testing.T) string {
	path := filepath.Join(t.TempDir(), "state.db")
	copyFile(t, "testdata/format1.db", path)
	return path
}

// format1Records returns what a format 1 file's records must be after the migration.
func format1Records(t *testing.T, db *sqlite3.Conn) (records []store.Record) {
	row, _, err := db.Prepare(`SELECT id, version - 32768, kind, name, parent, state, queue, due, leased, attempts, created, updated, data,
		iif(kind = 'run' AND state IN ('done', 'dead', 'cancelled'), updated, created) FROM records`)
	expect.NoError(t, err)
	for row.Step() {
		at := func(column int) time.Time { return time.Unix(0, row.ColumnInt64(column)) }
		records = append(records, store.Record{
			ID: row.ColumnText(0), Version: row.ColumnInt64(1), Kind: row.ColumnText(2), Name: row.ColumnText(3),
			Parent: row.ColumnText(4), State: row.ColumnText(5), Queue: row.ColumnText(6), Due: at(7),
			Holder:   map[bool]string{true: "format1"}[row.ColumnBool(8)],
			Attempts: row.ColumnInt(9), Created: at(10), Updated: at(11), Data: row.ColumnBlob(12, nil), Changed: at(13),
		})
	}
	expect.NoError(t, row.Close())
	return records
}

func expectRecords(t *testing.T, s store.Store, want []store.Record) {
	t.Helper()
	for some := range slices.Chunk(want, store.MaxBatch) {
		got, err := s.Get(t.Context(), idsOf(some)...)
		expect.NoError(t, err)
		expect.Equal(t, "records", got, some)
	}
}

func idsOf(records []store.Record) (ids []string) {
	for _, r := range records {
		ids = append(ids, r.ID)
	}
	return ids
}

func TestMigrationKeepsEveryRecord(t *testing.T) {
	path := released(t)
	want := format1Records(t, foreign(t, path, ""))
	expect.Equal(t, "records in the test data", len(want), 29)
	var together sync.WaitGroup
	for range 3 {
		s := open(t, path)
		together.Go(func() { expectRecords(t, s, want) })
	}
	together.Wait()

	dead, err := open(t, path).List(t.Context(), store.Filter{Kind: "letter", State: "dead", Limit: 10})
	expect.NoError(t, err)
	expect.Equal(t, "dead letters", len(dead), 2)
}

func TestMigratedMessagesComeInOrder(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		time.Sleep(time.Until(time.Date(2030, 1, 1, 0, 0, 0, 0, time.UTC)))
		q := open(t, released(t)).Queue("requests")
		defer q.Close()
		var got []string
		for range 5 {
			m := subscribertest.Next(t, q)
			got = append(got, fmt.Sprintf("%s %s%.8s %d", m.Headers["job"], m.Headers["note"], m.Body, len(m.Body)))
		}
		expect.Equal(t, "messages", got, []string{"echo one 3", "echo tvåtwo 3", "echo \xff\x00three 7", "echo xxxxxxxx 20000", "flaky retrying 8"})
	})
}

// These are all the statements with which release ee94b0a touches records.
var releasedStatements = []string{
	`SELECT id, version, data FROM records WHERE id = 'run:done'`,
	`DELETE FROM records WHERE id = 'run:done' AND version = 0`,
	`UPDATE OR FAIL records SET version = version + 1, attempts = 1, updated = 1, data = coalesce(NULL, data) WHERE id = 'absent' AND version = 1`,
	`INSERT OR IGNORE INTO records VALUES ('run:done', 1, '', '', '', '', '', 0, 0, 0, 0, 0, NULL)`,
	`SELECT id, rowid FROM records WHERE queue != '' AND queue = 'run:default' AND due <= 0 ORDER BY due LIMIT 1`,
	`SELECT queue, max(due, coalesce((SELECT allowed FROM rates WHERE rates.queue = records.queue), 0)) FROM records WHERE queue != '' AND queue >= '' ORDER BY queue, due LIMIT 1`,
	`SELECT count(*) FROM records INDEXED BY records_state WHERE state != '' AND kind = 'run' AND state = 'done'`,
}

func TestAReleasedProcessFailsAfterTheMigration(t *testing.T) {
	path := released(t)
	db := foreign(t, path, "")
	var prepared []*sqlite3.Stmt
	for _, sql := range releasedStatements {
		stmt, _, err := db.Prepare(sql)
		expect.NoError(t, err)
		defer stmt.Close()
		expect.NoError(t, stmt.Exec())
		prepared = append(prepared, stmt)
	}
	_, err := open(t, path).Get(t.Context())
	expect.NoError(t, err)
	for _, stmt := range prepared {
		expect.Fails(t, stmt.Exec(), "no such table: records")
	}
}

// loggedMigration migrates a file while a reader keeps the write-ahead log from
// being copied or reused. It returns the file as it was, the log, and the
// length of the log after each page and after each commit.
func loggedMigration(t *testing.T, path string) (before, log []byte, pages, commits []int) {
	foreign(t, path, "PRAGMA wal_checkpoint(TRUNCATE); BEGIN; SELECT count(*) FROM records")
	_, err := open(t, path).Get(t.Context())
	expect.NoError(t, err)
	before, err = os.ReadFile(path)
	expect.NoError(t, err)
	log, err = os.ReadFile(path + "-wal")
	expect.NoError(t, err)
	const header, frame = 32, 24 + 4096
	for end := header + frame; end <= len(log); end += frame {
		if string(log[end-frame+8:][:8]) != string(log[16:24]) { // the salt, which unused room lacks
			break
		}
		pages = append(pages, end)
		if binary.BigEndian.Uint32(log[end-frame+4:]) != 0 {
			commits = append(commits, end)
		}
	}
	return before, log, pages, commits
}

// afterKill returns the path of the files that a killed process has left.
func afterKill(t *testing.T, file, log []byte) string {
	path := filepath.Join(t.TempDir(), "state.db")
	expect.NoError(t, os.WriteFile(path, file, 0o600))
	expect.NoError(t, os.WriteFile(path+"-wal", log, 0o600))
	return path
}

func TestMigrationSurvivesAKillAtEachWrite(t *testing.T) {
	t.Parallel()
	path := released(t)
	want := format1Records(t, foreign(t, path, ""))
	before, log, pages, commits := loggedMigration(t, path)
	expect.Between(t, "commits", len(commits), 4, 10)
	for _, end := range pages {
		s := sqlite.New(afterKill(t, before, log[:end]))
		expectRecords(t, s, want)
		expect.NoError(t, s.Close())
	}
}

// addLarge gives a format 1 file more than one step of a migration can move.
const addLarge = `WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n WHERE i < 20)
	INSERT INTO records SELECT 'large' || i, 32769, '', '', '', '', 'message:large', 5, 0, 0, i, 5, randomblob(500000) FROM n`

func TestMigrationGoesOnFromEachStep(t *testing.T) {
	t.Parallel()
	path := released(t)
	want := format1Records(t, foreign(t, path, addLarge))
	before, log, _, commits := loggedMigration(t, path)
	expect.Between(t, "commits", len(commits), 5, 10)
	for _, end := range commits {
		killed := afterKill(t, before, log[:end])
		recipes, messages, err := sqlite.Unfinished(t.Context(), killed)
		expect.NoError(t, err)
		expect.Equal(t, "unfinished", fmt.Sprint(len(recipes), messages), "9 true")
		s := sqlite.New(killed)
		expectRecords(t, s, want)
		expect.NoError(t, s.Close())
	}
}

func TestRecordsOfOneInstantKeepTheirOrder(t *testing.T) {
	path := released(t)
	foreign(t, path, `INSERT INTO records SELECT column1, 32769, '', '', '', '', 'q', 5, 0, 0, 5, 5, NULL FROM (VALUES ('c'), ('a'), ('b'))`)
	expect.Equal(t, "claimed", idsOf(claim(t, open(t, path), "q", 10)), []string{"c", "a", "b"})
}

func TestMigrationOutlastsItsCallers(t *testing.T) {
	t.Parallel()
	path := released(t)
	lock := foreign(t, path, "BEGIN IMMEDIATE")
	s := open(t, path)
	subscribertest.Eventually(t, "a call names the migration", func() bool {
		ctx, cancel := context.WithTimeout(t.Context(), 10*time.Millisecond)
		defer cancel()
		_, err := s.Get(ctx, "run:done")
		expect.Is(t, err, context.DeadlineExceeded)
		return strings.Contains(err.Error(), "being migrated")
	})
	expect.NoError(t, lock.Exec("ROLLBACK"))
	subscribertest.Eventually(t, "it ends with no further call", func() bool {
		return lock.Exec("SELECT 1 FROM items") == nil && lock.Exec("SELECT 1 FROM unmigrated") != nil
	})
}

func TestUnfinishedChangesNothing(t *testing.T) {
	path := released(t)
	check := func(wantRecipes []string, wantMessages bool) {
		t.Helper()
		recipes, messages, err := sqlite.Unfinished(t.Context(), path)
		expect.NoError(t, err)
		expect.Equal(t, "recipes", recipes, wantRecipes)
		expect.Equal(t, "messages", messages, wantMessages)
	}
	all := []string{"asked", "child", "flaky", "hanging", "leaf", "parent", "plain", "rejecting", "wide"}
	check(all, true)
	files, _ := os.ReadDir(filepath.Dir(path))
	expect.Equal(t, "files", len(files), 1)
	expect.Equal(t, "records left in format 1", len(format1Records(t, foreign(t, path, ""))), 29)
	_, err := open(t, path).Get(t.Context())
	expect.NoError(t, err)
	check(all, true)

	path = filepath.Join(t.TempDir(), "state.db")
	_, _, err = sqlite.Unfinished(t.Context(), path)
	expect.Is(t, err, os.ErrNotExist)
	put(t, open(t, path), store.Write{Record: store.Record{ID: "r", Kind: "run", Name: "n", State: "done", Queue: "expiry"}})
	check(nil, false)
}
