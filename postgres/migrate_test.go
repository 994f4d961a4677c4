package postgres_test

import (
	"context"
	"fmt"
	"net/url"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/subscriber/subscriber/internal/expect"
	"github.com/subscriber/subscriber/internal/testenv"
	"github.com/subscriber/subscriber/store"
	"github.com/subscriber/subscriber/subscribertest"
)

func testdata(t *testing.T, name string) string {
	text, err := os.ReadFile("testdata/" + name)
	expect.NoError(t, err)
	return string(text)
}

// loadFormat1 fills the database with what the released code wrote, and returns the records that a migration must give.
func loadFormat1(t *testing.T, database string) []store.Record {
	query(t, database, testdata(t, "format1.sql")+"RESET ALL")
	rows, err := connect(t, database).Query(t.Context(), `SELECT id, version, kind, name, parent, state, queue, leased,
		attempts, due, created, updated, data FROM subscriber_records`, pgx.QueryExecModeExec)
	expect.NoError(t, err)
	records, err := pgx.CollectRows(rows, func(row pgx.CollectableRow) (r store.Record, err error) {
		var leased bool
		err = row.Scan(&r.ID, &r.Version, &r.Kind, &r.Name, &r.Parent, &r.State, &r.Queue, &leased,
			&r.Attempts, &r.Due, &r.Created, &r.Updated, &r.Data)
		if leased {
			r.Holder = "format 1"
		}
		r.Changed = r.Created
		if r.Kind == "run" && r.State != "running" && r.State != "waiting" {
			r.Changed = r.Updated
		}
		return r, err
	})
	expect.NoError(t, err)
	expect.Between(t, "records in the dump", len(records), 20, 40)
	return records
}

func expectRecords(t *testing.T, s store.Store, want []store.Record) {
	t.Helper()
	got, err := s.Get(t.Context(), ids(want)...)
	if err != nil {
		t.Error(err)
		return
	}
	describe := func(r store.Record) string {
		times := fmt.Sprint(r.Due.UTC(), r.Created.UTC(), r.Changed.UTC(), r.Updated.UTC())
		r.Due, r.Created, r.Changed, r.Updated = time.Time{}, time.Time{}, time.Time{}, time.Time{}
		return times + fmt.Sprintf("%+v", r)
	}
	for i := range want {
		expect.Equal(t, want[i].ID, describe(got[i]), describe(want[i]))
	}
}

func TestMigrationFromTwoProcesses(t *testing.T) {
	directlyAndPooled(t, func(t *testing.T, newDatabase func(testing.TB) string) {
		database := newDatabase(t)
		want := loadFormat1(t, database)
		twice(func(int) { expectRecords(t, open(t, database), want) })

		queued := map[string]int{}
		for _, r := range want {
			queued[r.Queue]++
		}
		delete(queued, "")
		s := open(t, database)
		backlogs, err := s.Backlogs(t.Context(), "")
		expect.NoError(t, err)
		next := claim(t, s).Next
		for name, count := range queued {
			_, reported := next[name]
			expect.Equal(t, name+" is reported to claims", reported, true)
			expect.Equal(t, "records in "+name, backlogs[name].Count, count)
		}
	})
}

func TestReleasedConnectionFailsAfterMigration(t *testing.T) {
	database := testenv.Postgres(t).Database(t)
	want := loadFormat1(t, database)
	released := connect(t, database)
	_, err := released.Exec(t.Context(), testdata(t, "released.sql"))
	expect.NoError(t, err)
	calls := []string{"get", "list", "count", "due", "claim", "write", "sweep"}
	for _, call := range calls {
		_, err := released.Exec(t.Context(), "EXECUTE "+call)
		expect.NoError(t, err)
	}
	expectRecords(t, open(t, database), want)
	for _, call := range calls {
		_, err := released.Exec(t.Context(), "EXECUTE "+call)
		expect.Fails(t, err, `"subscriber_records" does not exist`)
	}
	var version int
	query(t, database, "SELECT max(version) FROM subscriber_schema", &version)
	expect.Equal(t, "the version, for which a released process refuses new connections", version, 2)
}

// aroundStatements has the server run action before and after each statement that changes the schema.
func aroundStatements(t *testing.T, database, action string) {
	query(t, database, `CREATE FUNCTION public.interfere() RETURNS event_trigger LANGUAGE plpgsql AS $$ BEGIN `+action+` END $$;
		CREATE EVENT TRIGGER before_statement ON ddl_command_start EXECUTE FUNCTION public.interfere();
		CREATE EVENT TRIGGER after_statement ON ddl_command_end EXECUTE FUNCTION public.interfere()`)
}

func TestMigrationKilledAtEachStatement(t *testing.T) {
	database := testenv.Postgres(t).Database(t)
	want := loadFormat1(t, database)
	query(t, database, "CREATE SEQUENCE points; CREATE SEQUENCE kills")
	// Each attempt gets one point further than the one before.
	aroundStatements(t, database, `IF nextval('points') > (SELECT last_value FROM kills) THEN
		PERFORM nextval('kills'), setval('points', 1), pg_terminate_backend(pg_backend_pid()), pg_sleep(10);
	END IF;`)
	s := open(t, database)
	released := connect(t, database)
	kills := 0
	for {
		_, err := s.Get(t.Context(), "any")
		if err == nil {
			break
		}
		expect.Fails(t, err, "migrating from format 1", "terminating connection")
		kills++
		var kept int
		expect.NoError(t, released.QueryRow(t.Context(), "SELECT count(*) FROM subscriber_records").Scan(&kept))
		if kept != len(want) {
			t.Fatalf("%d of %d records are left after kill %d", kept, len(want), kills)
		}
	}
	expect.Between(t, "kills", kills, 60, 200)
	expectRecords(t, s, want)
}

func TestMigrationOutlastsItsCallers(t *testing.T) {
	database := testenv.Postgres(t).Database(t)
	want := loadFormat1(t, database)
	aroundStatements(t, database, "PERFORM pg_advisory_xact_lock(7);")
	gate := connect(t, database)
	_, err := gate.Exec(t.Context(), "SELECT pg_advisory_lock(7)")
	expect.NoError(t, err)

	s := open(t, database+"&statement_timeout=3s&lock_timeout=1ms")
	subscribertest.Eventually(t, "the migration is under way", func() (waiting bool) {
		impatient, cancel := context.WithTimeout(t.Context(), 20*time.Millisecond)
		defer cancel()
		_, err := s.Get(impatient, "any")
		expect.Fails(t, err, "migrating")
		query(t, database, "SELECT count(*) > 0 FROM pg_locks WHERE objid = 7 AND NOT granted", &waiting)
		return waiting
	})
	expect.NoError(t, s.Close())
	expect.NoError(t, gate.Close(t.Context()))
	subscribertest.Eventually(t, "the migration has ended", func() (ended bool) {
		query(t, database, "SELECT version = 2 FROM subscriber_schema", &ended)
		return ended
	})
	expectRecords(t, open(t, database), want)
}

func TestMigrationKeepsSchemaOwnerAndGrants(t *testing.T) {
	database := testenv.Postgres(t).Database(t)
	want := loadFormat1(t, database)
	query(t, database, `CREATE ROLE keeper; CREATE ROLE worker LOGIN PASSWORD 'secret';
		ALTER SCHEMA public RENAME TO "Our jobs"; CREATE SCHEMA public;
		ALTER TABLE "Our jobs".subscriber_records OWNER TO keeper;
		ALTER DEFAULT PRIVILEGES REVOKE EXECUTE ON FUNCTIONS FROM PUBLIC;
		GRANT USAGE ON SCHEMA "Our jobs" TO worker;
		GRANT SELECT, INSERT, UPDATE, DELETE ON ALL TABLES IN SCHEMA "Our jobs" TO worker`)
	database += "&search_path=public," + url.PathEscape(`"Our jobs"`)
	_, address, _ := strings.Cut(database, "@")
	worker := open(t, "postgres://worker:secret@"+address)

	_, err := worker.Get(t.Context(), "any")
	expect.Is(t, err, store.ErrRefused)
	expect.Fails(t, err, "only their owner can migrate")
	expectRecords(t, open(t, database), want)
	expectRecords(t, worker, want)

	first, second := keyed("first", "k"), keyed("second", "k")
	first.Append = []byte("entry")
	write(t, worker, first, second)
	held := claim(t, worker, store.Ask{Queue: "q", Max: 2, Interval: time.Microsecond}).Records
	write(t, worker, store.Write{Op: store.Delete, Record: held[0]})
	expect.Equal(t, "claimed next", ids(claim(t, worker, anything).Records), []string{"second"})

	var home string
	query(t, database, "SELECT schemaname || ' ' || tableowner FROM pg_tables WHERE tablename = 'subscriber_log'", &home)
	expect.Equal(t, "a new table's schema and owner", home, "Our jobs keeper")
}
