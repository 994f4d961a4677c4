package postgres_test

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"
	_ "github.com/jackc/pgx/v5/stdlib"

	"github.com/subscriber/subscriber/internal/expect"
	"github.com/subscriber/subscriber/internal/testenv"
	"github.com/subscriber/subscriber/postgres"
	"github.com/subscriber/subscriber/store"
	"github.com/subscriber/subscriber/subscribertest"
)

// A programTx is a program's own transaction, which has taken its snapshot.
type programTx struct {
	store.Tx
	text             func(query string) string
	commit, rollback func() error
}

type beginner func(t *testing.T, s *postgres.Store, database string, level sql.IsolationLevel) programTx

func beginPgx(t *testing.T, s *postgres.Store, database string, level sql.IsolationLevel) programTx {
	tx, err := connect(t, database).BeginTx(t.Context(), pgx.TxOptions{IsoLevel: pgx.TxIsoLevel(strings.ToLower(level.String()))})
	expect.NoError(t, err)
	text := func(query string) (answer string) {
		expect.NoError(t, tx.QueryRow(t.Context(), query).Scan(&answer))
		return answer
	}
	text("SELECT 'snapshot'")
	return programTx{s.Tx(tx), text, func() error { return tx.Commit(t.Context()) }, func() error { return tx.Rollback(t.Context()) }}
}

func openSQL(t *testing.T, database string) *sql.DB {
	db, err := sql.Open("pgx", database+unprepared)
	expect.NoError(t, err)
	t.Cleanup(func() { db.Close() })
	return db
}

func beginSQL(t *testing.T, s *postgres.Store, database string, level sql.IsolationLevel) programTx {
	tx, err := openSQL(t, database).BeginTx(t.Context(), &sql.TxOptions{Isolation: level})
	expect.NoError(t, err)
	text := func(query string) (answer string) {
		expect.NoError(t, tx.QueryRowContext(t.Context(), query).Scan(&answer))
		return answer
	}
	text("SELECT 'snapshot'")
	return programTx{s.SQLTx(tx), text, tx.Commit, tx.Rollback}
}

// A txCheck has a store with its tables made, and begins transactions of one sort.
type txCheck struct {
	*testing.T
	store *postgres.Store
	begin func() programTx
}

func TestTx(t *testing.T) {
	directlyAndPooled(t, func(t *testing.T, newDatabase func(testing.TB) string) {
		database := newDatabase(t)
		s := open(t, database)
		claim(t, s)
		for driver, begin := range map[string]beginner{"pgx": beginPgx, "sql": beginSQL} {
			for _, level := range []sql.IsolationLevel{sql.LevelReadCommitted, sql.LevelRepeatableRead, sql.LevelSerializable} {
				for name, check := range map[string]func(txCheck){
					"CommitAndRollback": txCheck.commitAndRollback,
					"Conflict":          txCheck.conflict,
					"KeyHasOneHolder":   txCheck.keyHasOneHolder,
					"NothingLeaks":      txCheck.nothingLeaks,
					"CommitWakes":       txCheck.commitWakes,
				} {
					t.Run(fmt.Sprint(driver, "/", level, "/", name), func(t *testing.T) {
						query(t, database, "DELETE FROM subscriber_records_v2; DELETE FROM subscriber_log")
						check(txCheck{t, s, func() programTx { return begin(t, s, database, level) }})
					})
				}
			}
		}
	})
}

func (c txCheck) commitAndRollback() {
	w := queued(`"a\ {b}, NULL 名前`)
	w.Data = []byte{0, 0xff, '\\'}
	w.Append = []byte{'"', 0}
	dropped := c.begin()
	write(c, dropped, queued("dropped"))
	expect.NoError(c, dropped.rollback())

	tx := c.begin()
	write(c, tx, w)
	inside, err := tx.Get(c.Context(), w.ID, "dropped")
	expect.NoError(c, err)
	expect.Equal(c, "seen inside", ids(inside), []string{w.ID, ""})
	expect.Equal(c, "bytes inside", append(inside[0].Log, inside[0].Data), [][]byte{w.Append, w.Data})
	expect.Equal(c, "claimed before the commit", len(claim(c, c.store, anything).Records), 0)
	expect.NoError(c, tx.commit())
	expect.Equal(c, "claimed", ids(claim(c, c.store, anything).Records), []string{w.ID})
	expect.Fails(c, tx.Write(c.Context(), queued("late"))[0], "postgres")
}

func (c txCheck) conflict() {
	write(c, c.store, queued("before"))
	tx := c.begin()
	write(c, c.store, queued("since"))
	stale := store.Write{Op: store.Patch, Record: store.Record{ID: "before", Version: 7}}
	results := tx.Write(c.Context(), queued("before"), queued("since"), queued("new"), stale)
	expect.Equal(c, "results", results, []error{store.ErrConflict, store.ErrConflict, nil, store.ErrConflict})
	if err := tx.commit(); err != nil {
		c.Fatal(err)
	}
	expect.Equal(c, "claimed", ids(claim(c, c.store, anything).Records), []string{"before", "since", "new"})
}

// The transaction's record is the oldest, but commits last, and its snapshot never shows the holder.
func (c txCheck) keyHasOneHolder() {
	tx := c.begin()
	write(c, tx, keyed("slow", "k"), keyed("alone", "other"))
	write(c, c.store, keyed("quick", "k"), keyed("last", "k"))
	held := claim(c, c.store, anything).Records
	expect.Equal(c, "claimed before the commit", ids(held), []string{"quick"})
	expect.NoError(c, tx.commit())
	expect.Equal(c, "claimed after the commit", ids(claim(c, c.store, anything).Records), []string{"alone"})
	write(c, c.store, store.Write{Op: store.Delete, Record: held[0]})
	held = claim(c, c.store, anything).Records
	expect.Equal(c, "claimed after a delete", ids(held), []string{"slow"})

	tx = c.begin()
	write(c, tx, store.Write{Op: store.Delete, Record: held[0]})
	expect.NoError(c, tx.commit())
	expect.Equal(c, "claimed after a delete in a transaction", ids(claim(c, c.store, anything).Records), []string{"last"})
}

func (c txCheck) nothingLeaks() {
	const state = `SELECT (SELECT string_agg(name || setting, ' ') FROM pg_settings WHERE name NOT LIKE 'plpgsql%')
		|| (SELECT count(*) FROM pg_locks WHERE locktype = 'advisory' AND pid = pg_backend_pid())
		|| (SELECT count(*) FROM pg_prepared_statements)`
	tx := c.begin()
	tx.text("SELECT set_config('lock_timeout', '7s', true) || set_config('synchronous_commit', 'off', true)")
	before := tx.text(state)
	write(c, tx, keyed("r", "k"))
	_, err := tx.Get(c.Context(), "r")
	expect.NoError(c, err)
	expect.Equal(c, "settings, locks and statements", tx.text(state), before)
	expect.NoError(c, tx.rollback())
}

func (c txCheck) commitWakes() {
	wakes := watch(c.T, c.store)
	subscribertest.Eventually(c, "the store listens", func() bool { return wakes.Load() > 1 })
	for _, w := range []store.Write{queued("plain"), keyed("keyed", "k")} {
		tx := c.begin()
		write(c, tx, w)
		before := wakes.Load()
		expect.NoError(c, tx.commit())
		subscribertest.Eventually(c, "the commit wakes the watcher", func() bool { return wakes.Load() > before })
	}
}

func watch(t *testing.T, s store.Store) *atomic.Int32 {
	var wakes atomic.Int32
	var watching sync.WaitGroup
	watching.Go(func() { s.Watch(t.Context(), func() { wakes.Add(1) }) })
	t.Cleanup(watching.Wait)
	return &wakes
}

func TestOpenTransactionHoldsUpNothingElse(t *testing.T) {
	database := testenv.Postgres(t).Database(t)
	s := open(t, database)
	write(t, s, queued("changed"), queued("free"), keyed("holder", "k"), keyed("waiter", "k"))
	at1 := func(op store.Op, id string) store.Write {
		return store.Write{Op: op, Record: store.Record{ID: id, Version: 1}}
	}
	tx := beginPgx(t, s, database, sql.LevelReadCommitted)
	write(t, tx, queued("created"), at1(store.Patch, "changed"), at1(store.Patch, "waiter"))

	results := s.Write(t.Context(), queued("ahead"), keyed("created", "line"), keyed("in line", "line"),
		at1(store.Delete, "changed"), at1(store.Delete, "holder"), queued("behind"))
	expect.Equal(t, "results", results, []error{nil, store.ErrBusy, store.ErrBusy, store.ErrBusy, nil, nil})
	expect.Equal(t, "claimed", ids(claim(t, s, anything).Records), []string{"free", "ahead", "behind"})

	expect.NoError(t, tx.commit())
	expect.Equal(t, "claimed after the commit", ids(claim(t, s, anything).Records), []string{"changed", "waiter", "created"})
}

func TestStepsCannotStarveTheStore(t *testing.T) {
	database := testenv.Postgres(t).Database(t) + "&pool_max_conns=2"
	pool, err := pgxpool.New(t.Context(), database)
	expect.NoError(t, err)
	defer pool.Close()
	for name, s := range map[string]*postgres.Store{"URL": postgres.New(database), "pool": postgres.FromPool(pool)} {
		var steps []store.OwnedTx
		for range 2 {
			_, step, err := s.Begin(t.Context())
			expect.NoError(t, err)
			steps = append(steps, step)
		}
		write(t, steps[0], queued(name+" step"))
		write(t, s, queued(name))
		expect.Equal(t, "claimed", ids(claim(t, s, anything).Records), []string{name})
		expect.NoError(t, errors.Join(steps[0].Rollback(t.Context()), steps[1].Rollback(t.Context()), s.Close()))
	}
	expect.NoError(t, pool.Ping(t.Context()))
}

func TestTransactors(t *testing.T) {
	directlyAndPooled(t, func(t *testing.T, newDatabase func(testing.TB) string) {
		t.Run("pgx", func(t *testing.T) {
			database := newDatabase(t)
			s := open(t, database)
			testTransactor(t, s, database, s, func(tx pgx.Tx, statement string) error {
				expect.Fails(t, tx.Commit(t.Context()), "must not end its transaction")
				_, err := tx.Exec(t.Context(), statement)
				return err
			})
		})
		t.Run("sql", func(t *testing.T) {
			database := newDatabase(t)
			s := open(t, database)
			testTransactor(t, s, database, s.SQL(openSQL(t, database)), func(tx *sql.Tx, statement string) error {
				_, err := tx.ExecContext(t.Context(), statement)
				return err
			})
		})
	})
}

func testTransactor[T any](t *testing.T, s store.Store, database string, db store.Transactor[T], exec func(T, string) error) {
	query(t, database, "CREATE TABLE charges (amount integer)")
	write(t, s, queued("r"))
	held := claim(t, s, anything).Records[0]
	for _, commit := range []bool{false, true} {
		beginning, cancel := context.WithCancel(t.Context())
		tx, step, err := db.Begin(beginning)
		cancel()
		expect.NoError(t, err)
		expect.NoError(t, exec(tx, "INSERT INTO charges VALUES (1)"))
		write(t, s, store.Write{Op: store.Renew, Record: held})
		write(t, step, store.Write{Op: store.Patch, Record: held})
		if commit {
			expect.NoError(t, step.Commit(t.Context()))
		}
		expect.NoError(t, step.Rollback(t.Context()))
	}
	var charges int
	query(t, database, "SELECT count(*) FROM charges", &charges)
	expect.Equal(t, "charges", charges, 1)
	expect.Is(t, s.Write(t.Context(), store.Write{Op: store.Patch, Record: held})[0], store.ErrConflict)
}

func TestSerializableTransactionsDoNotFailEachOther(t *testing.T) {
	database := testenv.Postgres(t).Database(t)
	s := open(t, database)
	write(t, s, queued("first"))
	one, other := beginPgx(t, s, database, sql.LevelSerializable), beginPgx(t, s, database, sql.LevelSerializable)
	write(t, one, queued("a"), keyed("b", "k"))
	write(t, other, queued("c"), keyed("d", "k"))
	expect.NoError(t, errors.Join(one.commit(), other.commit()))
	expect.Equal(t, "claimed", ids(claim(t, s, anything).Records), []string{"first", "a", "b", "c"})
}

func TestTxWithAnotherSearchPath(t *testing.T) {
	database := testenv.Postgres(t).Database(t)
	query(t, database, `CREATE SCHEMA "Jobs"`)
	s, other := open(t, database+"&search_path=%22Jobs%22"), open(t, database)
	write(t, other, queued("in public"))
	tx := beginPgx(t, s, database, sql.LevelReadCommitted)
	write(t, tx, queued("in Jobs"))
	expect.NoError(t, tx.commit())
	expect.Equal(t, "claimed", ids(claim(t, s, anything).Records), []string{"in Jobs"})
}
