package sqlite_test

import (
	"context"
	"os"
	"path/filepath"
	"runtime"
	"testing"
	"time"

	"github.com/ncruces/go-sqlite3"

	"github.com/subscriber/subscriber"
	"github.com/subscriber/subscriber/internal/expect"
	"github.com/subscriber/subscriber/internal/storequeue"
	"github.com/subscriber/subscriber/sqlite"
	"github.com/subscriber/subscriber/store"
	"github.com/subscriber/subscriber/subscribertest"
)

func open(t testing.TB, path string) *sqlite.Store {
	s := sqlite.New(path)
	t.Cleanup(func() { expect.NoError(t, s.Close()) })
	return s
}

func foreign(t *testing.T, path, sql string) *sqlite3.Conn {
	db, err := sqlite3.Open(path)
	expect.NoError(t, err)
	t.Cleanup(func() { expect.NoError(t, db.Close()) })
	expect.NoError(t, db.Exec(sql))
	return db
}

func TestStore(t *testing.T) {
	subscribertest.TestStore(t, func(t *testing.T) func() store.Store {
		path := filepath.Join(t.TempDir(), "new folder #1", "state.db")
		return func() store.Store { return sqlite.New(path) }
	})
}

// This is Store.Queue with a lease that the suite can wait out.
func TestQueue(t *testing.T) {
	subscribertest.TestQueue(t, func(t *testing.T) func() subscriber.Queue {
		path := filepath.Join(t.TempDir(), "state.db")
		return func() subscriber.Queue {
			s := open(t, path)
			return storequeue.New(s, s.Queue("jobs").Info(), 2*time.Second)
		}
	})
}

func TestFilesAreMadeOnFirstUseAndPrivate(t *testing.T) {
	dir := t.TempDir()
	q := open(t, filepath.Join(dir, "state.db")).Queue("jobs")
	files, _ := os.ReadDir(dir)
	expect.Equal(t, "files before any use", len(files), 0)
	expect.NoError(t, q.Send(t.Context(), subscriber.Message{}))
	files, _ = os.ReadDir(dir)
	expect.Equal(t, "files", len(files), 4)
	for _, f := range files {
		if info, err := f.Info(); runtime.GOOS != "windows" {
			expect.NoError(t, err)
			expect.Equal(t, f.Name(), info.Mode().Perm(), 0o600)
		}
	}
}

func TestFilesThatAreNotOursAreRefused(t *testing.T) {
	for cause, prepare := range map[string]func(path string){
		"schema version 3": func(path string) {
			_, err := open(t, path).Get(t.Context())
			expect.NoError(t, err)
			foreign(t, path, "PRAGMA user_version = 3")
		},
		"another program": func(path string) { foreign(t, path, "CREATE TABLE customers (name)") },
		"not a database": func(path string) {
			expect.NoError(t, os.WriteFile(path, []byte("Some notes, and no database."), 0o600))
		},
		"is a directory": func(path string) { expect.NoError(t, os.Mkdir(path, 0o700)) },
	} {
		path := filepath.Join(t.TempDir(), "state.db")
		prepare(path)
		_, err := open(t, path).Get(t.Context(), "id")
		expect.Is(t, err, store.ErrRefused)
		expect.Fails(t, err, path, cause)
	}
}

func TestLockedDatabaseGivesItsCauseAndLosesNothing(t *testing.T) {
	t.Parallel()
	path := filepath.Join(t.TempDir(), "state.db")
	q := open(t, path).Queue("jobs")
	defer q.Close()
	expect.NoError(t, q.Send(t.Context(), subscriber.Message{Body: []byte("before")}))
	lock := foreign(t, path, "BEGIN IMMEDIATE")
	ctx, cancel := context.WithTimeout(t.Context(), 7*time.Second)
	defer cancel()
	expect.Fails(t, subscriber.NewClient(q, subscriber.WithLogger(subscribertest.Logger(t))).Send(ctx, subscriber.Message{}), path, "database is locked")
	expect.NoError(t, lock.Exec("ROLLBACK"))
	expect.Equal(t, "body", string(subscribertest.Next(t, q).Body), "before")
}

func TestAClaimDoesNotWriteTheDataAgain(t *testing.T) {
	path := filepath.Join(t.TempDir(), "state.db")
	s := open(t, path)
	logSize := func() int64 {
		info, err := os.Stat(path + "-wal")
		expect.NoError(t, err)
		return info.Size()
	}
	q := s.Queue("jobs")
	defer q.Close()
	expect.NoError(t, q.Send(t.Context(), subscriber.Message{Body: make([]byte, 200_000)}))
	before := logSize()
	got, err := q.Receive(t.Context(), 1)
	expect.NoError(t, err)
	expect.Equal(t, "messages", len(got), 1)
	expect.Between(t, "bytes written", logSize()-before, 1, 100_000)
}
