package postgres_test

import (
	"database/sql"
	"errors"
	"fmt"
	"testing"
	"time"

	"github.com/subscriber/subscriber/internal/expect"
	"github.com/subscriber/subscriber/internal/testenv"
	"github.com/subscriber/subscriber/store"
	"github.com/subscriber/subscriber/subscribertest"
)

const rowsRead = "seq_tup_read + (SELECT sum(idx_tup_read) FROM pg_stat_user_indexes WHERE relid = t.relid)"

// statistic reads a counter of the records' table, once s has closed and the server has its counts.
func statistic(t *testing.T, s store.Store, database, expression string) (n int) {
	expect.NoError(t, s.Close())
	subscribertest.Eventually(t, "the store's connections have ended", func() bool {
		query(t, database, "SELECT count(*) FROM pg_stat_activity WHERE datname = current_database() AND xact_start IS NULL", &n)
		return n == 0
	})
	query(t, database, "SELECT "+expression+" FROM pg_stat_user_tables t WHERE relname = 'subscriber_records_v2'", &n)
	return n
}

func TestPatchesAndClaimsTouchNoIndex(t *testing.T) {
	const records, steps = 1000, 4
	database := testenv.Postgres(t).Database(t)
	s := open(t, database)
	fill(t, s, records, 0)
	held := claim(t, s, store.Ask{Queue: "q", Max: records}).Records
	for range steps {
		patches := make([]store.Write, records)
		for i := range held {
			patches[i] = store.Write{Op: store.Patch, Record: held[i], Append: []byte("output")}
			held[i].Version++
		}
		write(t, s, patches...)
	}
	const updates = records * (steps + 1)
	expect.Between(t, "heap-only updates", statistic(t, s, database, "n_tup_hot_upd"), updates*9/10, updates)
}

// The server plans each statement once, here when it knows the table to be all but empty.
func TestPlansOutlastGrowth(t *testing.T) {
	database := testenv.Postgres(t).Database(t)
	s := open(t, database+"&pool_max_conns=1")
	write(t, s, queued("first"))
	query(t, database, "ALTER TABLE subscriber_records_v2 SET (autovacuum_enabled = off); ANALYZE")
	everything := func(id string) {
		w := keyed(id, "rare")
		w.Queue = "rare"
		w.Append = []byte("entry")
		write(t, s, w, keyed(id+" waiter", "rare"), keyed(id+" behind", "long"))
		claimed := claim(t, s, store.Ask{Queue: "q", Max: 1}, store.Ask{Queue: "rare", Max: 1, Concurrency: 9, Interval: 1}, store.Ask{Queue: "asleep", Max: 1})
		for _, r := range claimed.Records {
			write(t, s, store.Write{Op: store.Renew, Record: r, After: time.Hour}, store.Write{Op: store.Delete, Record: r})
		}
		_, err := s.Get(t.Context(), id)
		expect.NoError(t, err)
		for _, f := range []store.Filter{{State: "rare"}, {State: "s", Name: "rare"}, {State: "s", Parent: "rare"}, {State: "s", Name: "n", Parent: "rare"}, {State: "s"}, {State: "s", Parent: "p"}} {
			f.Kind = "run"
			f.Limit = 1
			_, countErr := s.Count(t.Context(), f)
			_, listErr := s.List(t.Context(), f)
			expect.NoError(t, errors.Join(countErr, listErr))
		}
	}
	everything("before")
	var writes []store.Write
	for i := range 1000 {
		due := store.Write{Record: store.Record{ID: fmt.Sprint("due", i), Kind: "run", State: "s", Name: "n", Parent: "p", Queue: "q"}}
		asleep := store.Write{Record: store.Record{ID: fmt.Sprint("asleep", i), Queue: "asleep", Key: fmt.Sprint(i)}, After: time.Hour}
		writes = append(writes, due, asleep, keyed(fmt.Sprint("blocked", i), "long"))
	}
	write(t, s, writes...)
	everything("after")
	expect.Between(t, "rows and index entries read beyond one for each keyed record", statistic(t, s, database, rowsRead)-2000, -2000, 300)
}

func TestOpenTransactionDoesNotSlowClaims(t *testing.T) {
	const messages, batch = 20_000, 100
	database := testenv.Postgres(t).Database(t)
	s := open(t, database)
	fill(t, s, messages, 0)
	beginPgx(t, s, database, sql.LevelRepeatableRead)
	first := claim(t, s, store.Ask{Queue: "q", Max: 1}).Records[0] // a lease that outlasts all the others
	write(t, s, store.Write{Op: store.Renew, Record: first, After: time.Hour})
	drain(t, s, store.Ask{Queue: "q", Max: batch})

	// A record that is given back goes below the floor, and is found at once.
	first.Holder = ""
	write(t, s, store.Write{Record: first, After: -time.Second})
	expect.Equal(t, "claimed", ids(claim(t, s, anything).Records), []string{first.ID})

	// Without floors, each claim would pass over every deleted message twice.
	const withoutFloors = messages / batch * messages
	expect.Between(t, "index entries read", statistic(t, s, database, rowsRead), messages, withoutFloors*2/3)
}

func TestLastingLeasesLeaveTheHead(t *testing.T) {
	const leases = 1000
	database := testenv.Postgres(t).Database(t)
	s := open(t, database)
	fill(t, s, leases, 0)
	claim(t, s, store.Ask{Queue: "q", Max: leases})
	subscribertest.Eventually(t, "claims have moved the leases", func() (moved bool) {
		next := claim(t, s, anything).Next["q"]
		expect.Between(t, "time to the next claim", next.In, time.Millisecond, time.Hour)
		query(t, database, "SELECT bool_and(slot = due AND version = 2) FROM subscriber_records_v2", &moved)
		return moved
	})
}
