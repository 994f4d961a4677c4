package sqlite_test

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"runtime"
	"testing"
	"testing/synctest"
	"time"

	"github.com/ncruces/go-sqlite3"

	"github.com/subscriber/subscriber"
	"github.com/subscriber/subscriber/internal/expect"
	"github.com/subscriber/subscriber/internal/storeio"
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
		path := filepath.Join(t.TempDir(), "new folder #1 100% &+é", "state.db")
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

func put(t *testing.T, s store.Store, writes ...store.Write) {
	t.Helper()
	expect.NoError(t, errors.Join(s.Write(t.Context(), writes...)...))
}

func named(id string) store.Write { return store.Write{Record: store.Record{ID: id, Queue: "q"}} }

// Each bubble's clock begins at the same time, so the second finds it set back.
func TestAClockThatIsSetBackHidesNothing(t *testing.T) {
	path := filepath.Join(t.TempDir(), "state.db")
	synctest.Test(t, func(t *testing.T) {
		s := open(t, path)
		time.Sleep(time.Hour)
		put(t, s, named("given back"), named("leased"), named("ready"))
		claim(t, s, "q", 2)
		time.Sleep(900 * time.Millisecond)
		delayed := named("delayed")
		delayed.After = 10 * time.Minute
		put(t, s, named("latest"), delayed)
	})
	synctest.Test(t, func(t *testing.T) {
		s, other := open(t, path), open(t, path)
		put(t, s, named("new"))
		back := named("given back")
		back.Version = 2
		back.After = -time.Second
		put(t, other, back)
		got := claim(t, s, "q", 10)
		expect.Equal(t, "ready", idsOf(got), []string{"given back", "ready", "latest", "new"})
		expect.Equal(t, "age of the new record", time.Since(got[3].Created).Round(time.Second), 0)
		remove(t, s, got)
		time.Sleep(time.Minute)
		got = claim(t, other, "q", 10)
		expect.Equal(t, "after the lease", idsOf(got), []string{"leased"})
		remove(t, s, got)
		time.Sleep(9 * time.Minute)
		expect.Equal(t, "after the delay", idsOf(claim(t, s, "q", 10)), []string{"delayed"})
	})
}

func TestAClaimThatFindsNothingNeedsNoLock(t *testing.T) {
	path := filepath.Join(t.TempDir(), "state.db")
	s := open(t, path)
	later := named("later")
	later.After = time.Hour
	put(t, s, later)
	foreign(t, path, "BEGIN IMMEDIATE")
	expect.Equal(t, "claimed", len(claim(t, s, "q", 1)), 0)
}

// Two connections make random writes and claims, and must answer as the store in memory does.
func TestItAgreesWithTheModel(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		path := filepath.Join(t.TempDir(), "state.db")
		stores, model := []store.Store{open(t, path), open(t, path)}, new(store.Memory)
		dice := rand.New(rand.NewPCG(1, 2))
		pick := func(values ...string) string { return values[dice.IntN(len(values))] }
		bytesOf := func() []byte { return [][]byte{nil, []byte("small"), make([]byte, 5000+dice.IntN(9))}[dice.IntN(3)] }
		summary := func(records []store.Record, err error) string {
			expect.NoError(t, err)
			var text string
			for _, r := range records {
				text += fmt.Sprintln(r.ID, r.Version, r.Name, r.State, r.Queue, r.Priority, r.Holder, r.Attempts, r.Key, r.Blocked, len(r.Log), storeio.Size(&r))
			}
			return text
		}
		for step := range 600 {
			time.Sleep(time.Second + time.Duration(dice.IntN(1000)))
			s := stores[step/25%2]
			id := fmt.Sprint(dice.IntN(12))
			current, _ := model.Get(t.Context(), id)
			w := store.Write{Op: store.Op(dice.IntN(7) % 4), Append: bytesOf(), After: time.Duration(dice.IntN(9)-2) * 700 * time.Millisecond}
			w.Record = store.Record{
				ID: id, Version: current[0].Version, Kind: "k", Name: pick("x", "y"), State: pick("s", "t"),
				Queue: pick("a", "a", "b", ""), Priority: dice.IntN(2), Key: pick("", "k", "k", "l"), Data: bytesOf(),
			}
			if w.Key == current[0].Key {
				w.Holder = pick("", "h")
			}
			expect.Equal(t, "result", s.Write(t.Context(), w), model.Write(t.Context(), w))

			c := store.Claim{Holder: fmt.Sprint(step), Lease: 2500 * time.Millisecond, Asks: []store.Ask{{Queue: pick("a", "b"), Max: 2, Concurrency: 3}}}
			got, err := s.Claim(t.Context(), c)
			want, _ := model.Claim(t.Context(), c)
			expect.Equal(t, "claimed", summary(got.Records, err), summary(want.Records, nil))
			expect.Equal(t, "next", got.Next, want.Next)
			f := store.Filter{Kind: "k", State: pick("s", "t", store.StateBlocked), Name: pick("", "x"), Limit: 3}
			expect.Equal(t, "listed", summary(s.List(t.Context(), f)), summary(model.List(t.Context(), f)))
		}
	})
}
