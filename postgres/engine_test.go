package postgres_test

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"os/exec"
	"sync"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/subscriber/subscriber"
	"github.com/subscriber/subscriber/internal/expect"
	"github.com/subscriber/subscriber/internal/testenv"
	"github.com/subscriber/subscriber/postgres"
	"github.com/subscriber/subscriber/recipe"
	"github.com/subscriber/subscriber/store"
	"github.com/subscriber/subscriber/subscribertest"
)

type order struct{ Customer string }

func newEngine(t *testing.T, s store.Store, r *recipe.Recipe) *recipe.Engine {
	e := recipe.NewEngine(s, subscriber.WithLogger(slog.New(slog.NewTextHandler(t.Output(), nil))))
	e.Add(r)
	return e
}

// work runs the engine until the test ends.
func work(t *testing.T, e *recipe.Engine) {
	var running sync.WaitGroup
	running.Go(func() {
		if err := e.Run(t.Context()); err != nil {
			t.Error(err)
		}
	})
	t.Cleanup(running.Wait)
}

func expectDone(t *testing.T, e *recipe.Engine, id string) {
	t.Helper()
	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	defer cancel()
	status, err := e.Wait(ctx, id)
	expect.NoError(t, err)
	expect.Equal(t, "state of "+id, status.State, recipe.Done)
}

func TestWorkJoinsATransaction(t *testing.T) {
	directlyAndPooled(t, func(t *testing.T, newDatabase func(testing.TB) string) {
		database := newDatabase(t)
		s := open(t, database)
		orders := recipe.Of[order]("order", recipe.Await[string]("paid", 0)).Key(func(o order) string { return o.Customer })
		e := newEngine(t, s, orders.Recipe)
		work(t, newEngine(t, open(t, database), orders.Recipe))
		mail := subscriber.NewClient(s.Queue("mail"))
		sent := 0
		for driver, begin := range map[string]beginner{"pgx": beginPgx, "sql": beginSQL} {
			for _, level := range []sql.IsolationLevel{sql.LevelReadCommitted, sql.LevelRepeatableRead, sql.LevelSerializable} {
				id := fmt.Sprint(driver, int(level))
				startAndSend := func(tx programTx) (existed bool) {
					started, err := orders.Start(t.Context(), e, order{"ada"}, recipe.WithID(id), recipe.InTx(tx))
					expect.NoError(t, err)
					ctx, cancel := context.WithTimeout(t.Context(), 20*time.Second)
					defer cancel()
					expect.NoError(t, mail.Send(ctx, subscriber.Message{}, subscriber.DedupID(id), subscriber.InTx(tx)))
					return started.Existed
				}

				tx := begin(t, s, database, level)
				startAndSend(tx)
				expect.NoError(t, tx.rollback())
				_, err := e.Inspect(t.Context(), id)
				expect.Is(t, err, subscriber.ErrNotFound)
				expect.Equal(t, "messages after a rollback", depth(t, s), sent)

				first, repeat := begin(t, s, database, level), begin(t, s, database, level)
				expect.Equal(t, "existed at first", startAndSend(first), false)
				expect.NoError(t, first.commit())
				if level != sql.LevelSerializable { // where the server may fail the repeat, to be tried again
					expect.Equal(t, "existed for a repeat with an older snapshot", startAndSend(repeat), true)
				}
				expect.NoError(t, repeat.commit())
				sent++
				expect.Equal(t, "messages after the commits", depth(t, s), sent)

				subscribertest.Eventually(t, "the run awaits its signal", func() bool {
					status, err := e.Inspect(t.Context(), id)
					expect.NoError(t, err)
					return status.Wait != nil && status.Wait.Signal == "paid"
				})
				for _, commit := range []bool{false, true} {
					tx := begin(t, s, database, level)
					isFirst, err := e.Signal(t.Context(), id, "paid", "card", recipe.InTx(tx))
					expect.NoError(t, err)
					expect.Equal(t, "the signal is the first", isFirst, true)
					if commit {
						expect.NoError(t, tx.commit())
					} else {
						expect.NoError(t, tx.rollback())
					}
				}
				expectDone(t, e, id)
			}
		}
	})
}

func depth(t *testing.T, s store.Store) int {
	backlogs, err := s.Backlogs(t.Context(), "message:")
	expect.NoError(t, err)
	return backlogs["message:mail"].Count
}

// booking is a recipe whose one step adds a row to the ledger, and then calls afterInsert.
func booking(db store.Transactor[pgx.Tx], afterInsert func() error) *recipe.Recipe {
	book := recipe.Transact("book", db, func(ctx context.Context, tx pgx.Tx, run *recipe.Run[order]) (bool, error) {
		if _, err := tx.Exec(ctx, "INSERT INTO ledger VALUES ($1)", run.Input.Customer); err != nil {
			return false, err
		}
		return true, afterInsert()
	})
	return recipe.Of[order]("booking", book.Retry(subscriber.Retry{MaxAttempts: 5, Backoff: time.Millisecond})).Recipe
}

func expectRows(t *testing.T, database, customer string, want int) {
	t.Helper()
	var rows int
	query(t, database, "SELECT count(*) FROM ledger WHERE customer = '"+customer+"'", &rows)
	expect.Equal(t, "rows of "+customer, rows, want)
}

// An interrupted transactor calls at before and after each call on a step's transaction.
type interrupted struct {
	store *postgres.Store
	at    func(point string) error
}

type interruptedTx struct {
	store.OwnedTx
	at func(point string) error
}

func (i interrupted) Begin(ctx context.Context) (pgx.Tx, store.OwnedTx, error) {
	if err := i.at("before begin"); err != nil {
		return nil, nil, err
	}
	tx, owned, err := i.store.Begin(ctx)
	return tx, interruptedTx{owned, i.at}, err
}

func (i interruptedTx) Write(ctx context.Context, writes ...store.Write) []error {
	results := i.OwnedTx.Write(ctx, writes...)
	results[0] = errors.Join(results[0], i.at("after checkpoint"))
	return results
}

func (i interruptedTx) Commit(ctx context.Context) error {
	if err := i.at("before commit"); err != nil {
		return errors.Join(err, i.Rollback(ctx))
	}
	return errors.Join(i.OwnedTx.Commit(ctx), i.at("after commit"))
}

var points = []string{"before begin", "after insert", "after checkpoint", "before commit", "after commit"}

func interruptedBooking(s *postgres.Store, at func(point string) error) *recipe.Recipe {
	return booking(interrupted{s, at}, func() error { return at("after insert") })
}

func TestStepWritesOnceWhenItsWorkerIsKilled(t *testing.T) {
	if point := os.Getenv("KILL_AT"); point != "" {
		s := open(t, os.Getenv("KILL_DATABASE"))
		t.Fatal(newEngine(t, s, interruptedBooking(s, func(reached string) error {
			if reached == point {
				os.Exit(3)
			}
			return nil
		})).Run(t.Context()))
	}
	database := testenv.Postgres(t).Database(t)
	query(t, database, "CREATE TABLE ledger (customer text)")
	for _, point := range points {
		t.Run(point, func(t *testing.T) {
			s := open(t, database)
			e := newEngine(t, s, booking(s, func() error { return nil }))
			id, err := e.Start(t.Context(), "booking", order{point})
			expect.NoError(t, err)
			ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
			defer cancel()
			worker := exec.CommandContext(ctx, os.Args[0], "-test.run=^TestStepWritesOnceWhenItsWorkerIsKilled$")
			worker.Env = append(os.Environ(), "KILL_AT="+point, "KILL_DATABASE="+database)
			worker.Stdout = t.Output()
			expect.Fails(t, worker.Run(), "exit status 3")

			query(t, database, "UPDATE subscriber_records_v2 SET due = now(), slot = now() WHERE holder <> ''") // the lease ends
			work(t, e)
			expectDone(t, e, id)
			expectRows(t, database, point, 1)
		})
	}
}

// After the commit, the error is a reply that was lost.
func TestStepWritesOnceAfterAnError(t *testing.T) {
	database := testenv.Postgres(t).Database(t)
	query(t, database, "CREATE TABLE ledger (customer text)")
	for _, point := range points {
		t.Run(point, func(t *testing.T) {
			var once sync.Once
			s := open(t, database)
			e := newEngine(t, s, interruptedBooking(s, func(reached string) (err error) {
				if reached == point {
					once.Do(func() { err = errors.New("the connection was lost") })
				}
				return err
			}))
			work(t, e)
			id, err := e.Start(t.Context(), "booking", order{point})
			expect.NoError(t, err)
			expectDone(t, e, id)
			expectRows(t, database, point, 1)
		})
	}
}

func TestMoreStepsThanConnections(t *testing.T) {
	database := testenv.Postgres(t).Database(t)
	query(t, database, "CREATE TABLE ledger (customer text)")
	pool, err := pgxpool.New(t.Context(), database+"&pool_max_conns=2")
	expect.NoError(t, err)
	t.Cleanup(pool.Close)
	s := postgres.FromPool(pool)
	t.Cleanup(func() { s.Close() })
	e := newEngine(t, s, booking(s, func() error {
		_, err := s.Get(t.Context(), "any") // while this step holds one of the pool's connections
		return err
	}))
	work(t, e)
	var runs []string
	for range 50 {
		id, err := e.Start(t.Context(), "booking", order{"many"})
		expect.NoError(t, err)
		runs = append(runs, id)
	}
	for _, id := range runs {
		expectDone(t, e, id)
	}
	expectRows(t, database, "many", len(runs))
}

// The server cannot see this deadlock, since the store waits for no row.
func TestCrossedSignalsDoNotHang(t *testing.T) {
	t.Parallel()
	database := testenv.Postgres(t).Database(t)
	s := open(t, database)
	e := newEngine(t, s, recipe.Of[order]("order", recipe.Await[string]("paid", 0), recipe.Await[string]("sent", 0)).Recipe)
	id, err := e.Start(t.Context(), "order", nil)
	expect.NoError(t, err)
	one, other := beginPgx(t, s, database, sql.LevelReadCommitted), beginPgx(t, s, database, sql.LevelReadCommitted)
	_, err = e.Signal(t.Context(), id, "paid", "", recipe.InTx(one))
	expect.NoError(t, err)
	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	defer cancel()
	_, err = e.Signal(ctx, id, "sent", "", recipe.InTx(other))
	expect.Is(t, err, store.ErrBusy)
	expect.NoError(t, errors.Join(ctx.Err(), one.commit(), other.commit()))
}
