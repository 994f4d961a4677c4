package postgres_test

import (
	"context"
	"crypto/rand"
	"errors"
	"net/url"
	"strings"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/subscriber/subscriber/internal/expect"
	"github.com/subscriber/subscriber/internal/storequeue"
	"github.com/subscriber/subscriber/internal/testenv"
	"github.com/subscriber/subscriber/postgres"
	"github.com/subscriber/subscriber/queue"
	"github.com/subscriber/subscriber/store"
	"github.com/subscriber/subscriber/subscribertest"
)

func open(tb testing.TB, database string) *postgres.Store {
	s := postgres.New(database)
	tb.Cleanup(func() { s.Close() })
	return s
}

func write(tb testing.TB, s store.Records, writes ...store.Write) {
	tb.Helper()
	expect.NoError(tb, errors.Join(s.Write(tb.Context(), writes...)...))
}

func claim(tb testing.TB, s store.Store, asks ...store.Ask) store.Claimed {
	tb.Helper()
	claimed, err := s.Claim(tb.Context(), store.Claim{Holder: rand.Text(), Lease: time.Hour, Asks: asks})
	expect.NoError(tb, err)
	return claimed
}

func ids(records []store.Record) (all []string) {
	for _, r := range records {
		all = append(all, r.ID)
	}
	return all
}

func queued(id string) store.Write { return store.Write{Record: store.Record{ID: id, Queue: "q"}} }

func keyed(id, key string) store.Write {
	return store.Write{Record: store.Record{ID: id, Queue: "q", Key: key}}
}

var anything = store.Ask{Queue: "q", Max: 100}

// unprepared lets a test's own connections work through PgBouncer.
const unprepared = "&default_query_exec_mode=exec"

func connect(tb testing.TB, database string) *pgx.Conn {
	tb.Helper()
	conn, err := pgx.Connect(tb.Context(), database+unprepared)
	expect.NoError(tb, err)
	tb.Cleanup(func() { conn.Close(context.Background()) })
	return conn
}

// query runs a statement, and reads its row if there is a dest.
func query(tb testing.TB, database, statement string, dest ...any) {
	tb.Helper()
	conn := connect(tb, database)
	defer conn.Close(tb.Context())
	var err error
	if dest == nil {
		_, err = conn.Exec(tb.Context(), statement)
	} else {
		err = conn.QueryRow(tb.Context(), statement).Scan(dest...)
	}
	expect.NoError(tb, err)
}

func TestStore(t *testing.T) {
	directlyAndPooled(t, func(t *testing.T, newDatabase func(testing.TB) string) {
		subscribertest.TestStore(t, func(t *testing.T) func() store.Store {
			database := newDatabase(t)
			return func() store.Store { return postgres.New(database) }
		})
	})
}

func TestQueue(t *testing.T) {
	t.Parallel()
	directlyAndPooled(t, func(t *testing.T, newDatabase func(testing.TB) string) {
		subscribertest.TestQueue(t, func(t *testing.T) func() queue.Queue {
			database := newDatabase(t)
			return func() queue.Queue {
				s := open(t, database)
				return storequeue.New(s, s.Queue("jobs").Info(), 2*time.Second) // a short lease, to wait less
			}
		})
	})
}

func directlyAndPooled(t *testing.T, test func(t *testing.T, newDatabase func(testing.TB) string)) {
	server := testenv.Postgres(t)
	for name, newDatabase := range map[string]func(testing.TB) string{"Direct": server.Database, "PgBouncer": server.PgBouncer(t).Database} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			test(t, newDatabase)
		})
	}
}

func TestRefused(t *testing.T) {
	server := testenv.Postgres(t)
	newer := server.Database(t)
	write(t, open(t, newer), queued("r"))
	query(t, newer, "UPDATE subscriber_schema SET version = 3; CREATE ROLE guest LOGIN PASSWORD 'hunter2'")
	u, err := url.Parse(newer)
	expect.NoError(t, err)
	password, _ := u.User.Password()
	as := func(user string) string { return "postgres://" + user + "@" + u.Host + u.Path }

	for name, test := range map[string]struct{ url, cause string }{
		"newer schema":     {newer, "version 3"},
		"wrong password":   {as("test:hunter2"), "password authentication failed"},
		"no privileges":    {as("guest:hunter2"), "permission denied"},
		"missing database": {as("guest:hunter2") + "x", "does not exist"},
		"unknown setting":  {newer + "&sslmod=disable", "sslmod"},
		"missing schema":   {server.Database(t) + "&search_path=absent", "no schema"},
		"empty":            {"", "must begin with"},
		"another scheme":   {"mysql://test:hunter2@" + u.Host, "must begin with"},
		"bad port":         {"postgres://test:hunter2@127.0.0.1:x/db", "invalid port"},
		"bad escape":       {as("test:hunter2%"), "percent-encoded"},
		"@ in password":    {as("test:x@hunter2"), "percent-encoded"},
		"/ in password":    {as("test:1/hunter2"), "percent-encoded"},
		"/? in password":   {as("test:1/?hunter2"), "percent-encoded"},
		"@? in password":   {as("test:x@?hunter2"), "percent-encoded"},
	} {
		_, err := open(t, test.url).Get(t.Context(), "r")
		if !errors.Is(err, store.ErrRefused) || !strings.Contains(err.Error(), test.cause) {
			t.Errorf("%s: got %v, want it refused with %q", name, err, test.cause)
		} else if strings.Contains(err.Error(), "hunter2") || strings.Contains(err.Error(), password) {
			t.Errorf("%s: the password is in %v", name, err)
		}
	}
}

func TestRestartAndNotification(t *testing.T) {
	server := testenv.Postgres(t)
	database := server.Database(t)
	writer, watcher := open(t, database), open(t, database)
	server.Stop(t)
	if _, err := writer.Get(t.Context(), "r"); err == nil || errors.Is(err, store.ErrRefused) {
		t.Fatalf("got %v from a stopped server, want an error that may pass", err)
	}

	wakes := watch(t, watcher)
	woken := func(what string, n int32) {
		t.Helper()
		subscribertest.Eventually(t, what, func() bool { return wakes.Load() == n })
	}
	woken("the watch begins", 1)

	for round, id := range []string{"first", "second"} {
		server.Start(t)
		woken("the watcher listens", int32(2+2*round))
		if _, err := writer.Get(t.Context(), id); err != nil && round == 0 {
			t.Fatal(err) // after a restart, one call may fail
		}
		write(t, writer, store.Write{Record: store.Record{ID: id + " later", Queue: "q"}, After: time.Hour})
		write(t, writer, queued(id))
		woken("the other store's write is heard", int32(3+2*round))
		server.Stop(t)
	}
	server.Start(t)
	claimed := claim(t, open(t, database), store.Ask{Queue: "q", Max: 9})
	expect.Equal(t, "records that outlast the crashes", ids(claimed.Records), []string{"first", "second"})
}

func TestCommitsStayDurable(t *testing.T) {
	database := testenv.Postgres(t).Database(t)
	s := open(t, database+"&synchronous_commit=off")
	write(t, s, queued("first"))
	query(t, database, "ALTER TABLE subscriber_records_v2 ADD durability text DEFAULT current_setting('synchronous_commit')")
	write(t, s, queued("second"))
	var durability string
	query(t, database, "SELECT durability FROM subscriber_records_v2 WHERE id = 'second'", &durability)
	if durability != "on" {
		t.Errorf("synchronous_commit was %s", durability)
	}
}

func TestClockSetBackHidesNothing(t *testing.T) {
	database := testenv.Postgres(t).Database(t)
	s := open(t, database)
	write(t, s, queued("z"), queued("a"), store.Write{Record: queued("delayed").Record, After: time.Minute})
	query(t, database, `UPDATE subscriber_clock SET latest = latest + '1h';
		UPDATE subscriber_records_v2 SET due = due + '1h', slot = slot + '1h', updated = updated + '1h'`)
	expect.Equal(t, "claimed", ids(claim(t, s, anything).Records), []string{"z", "a"})
}

func TestEmptiedDatabaseIsSetUpAgain(t *testing.T) {
	database := testenv.Postgres(t).Database(t)
	s := open(t, database)
	write(t, s, queued("r"))
	query(t, database, "DROP SCHEMA public CASCADE; CREATE SCHEMA public")
	expect.Fails(t, s.Write(t.Context(), queued("r"))[0], "does not exist")
	write(t, s, queued("r"))
}

func TestClaimStopsAtItsSize(t *testing.T) {
	s := open(t, testenv.Postgres(t).Database(t))
	for _, id := range []string{"a", "b", "c"} {
		w := queued(id)
		w.Data = make([]byte, store.MaxClaimBytes/4)
		w.Append = w.Data
		write(t, s, w)
	}
	write(t, s, store.Write{Record: store.Record{ID: "small", Queue: "r"}})
	expect.Equal(t, "claimed", ids(claim(t, s, anything, store.Ask{Queue: "r", Max: 1}).Records), []string{"a", "b", "small"})
}
