package postgres_test

import (
	"errors"
	"fmt"
	"testing"
	"time"

	"github.com/subscriber/subscriber/internal/expect"
	"github.com/subscriber/subscriber/internal/testenv"
	"github.com/subscriber/subscriber/store"
	"github.com/subscriber/subscriber/subscribertest"
)

const steps = 5

// run takes n records through the writes of a run: a create, a patch after each step but the last, and a put.
func run(tb testing.TB, s store.Store, prefix string, n int) {
	writes := make([]store.Write, n)
	for step := range steps + 1 {
		w := store.Write{After: time.Minute, Record: store.Record{
			Version: int64(step), Kind: "run", Name: "order", State: "live", Queue: "run:q", Leased: true, Data: make([]byte, 400+50*step),
		}}
		if step == steps {
			w.State, w.Queue, w.Leased, w.After = "done", "purge", false, time.Hour
		} else if step > 0 {
			w.Op = store.Patch
		}
		for i := range writes {
			w.ID = fmt.Sprint(prefix, "/", i)
			writes[i] = w
		}
		write(tb, s, writes...)
	}
}

// statistic reads a counter of the records' table, once s has closed and the server has its counts.
func statistic(t *testing.T, s store.Store, database, expression string) (n int) {
	expect.NoError(t, s.Close())
	subscribertest.Eventually(t, "the store's connections have ended", func() bool {
		sql(t, database, "SELECT count(*) FROM pg_stat_activity WHERE datname = current_database()", &n)
		return n == 1
	})
	sql(t, database, "SELECT "+expression+" FROM pg_stat_user_tables t WHERE relname = 'subscriber_records'", &n)
	return n
}

func TestPatchesTouchNoIndex(t *testing.T) {
	database := testenv.Postgres(t).Database(t)
	s := open(t, database)
	run(t, s, "r", store.MaxBatch)
	if hot, patches := statistic(t, s, database, "n_tup_hot_upd"), (steps-1)*store.MaxBatch; hot < patches*9/10 {
		t.Errorf("%d of %d patches were heap-only updates", hot, patches)
	}
}

// The server plans each statement once, here when it knows the table to be all but empty.
func TestPlansOutlastGrowth(t *testing.T) {
	database := testenv.Postgres(t).Database(t)
	s := open(t, database)
	write(t, s, queued("first"))
	sql(t, database, "ALTER TABLE subscriber_records SET (autovacuum_enabled = off); ANALYZE subscriber_records")
	everything := func(id string) {
		run(t, s, id, 1)
		write(t, s, store.Write{Op: store.Delete, Record: store.Record{ID: id + "/0", Version: steps + 1}})
		_, getErr := s.Get(t.Context(), id)
		_, dueErr := s.Due(t.Context(), "")
		_, claimErr := s.Claim(t.Context(), store.Claim{Queue: "q", Max: 1, Lease: time.Hour, Concurrency: 9, Interval: 1})
		expect.NoError(t, errors.Join(getErr, dueErr, claimErr))
		for _, f := range []store.Filter{{State: "rare"}, {State: "s", Name: "rare"}, {State: "s", Parent: "rare"}, {State: "s", Name: "n", Parent: "rare"}} {
			f.Kind, f.Limit = "run", 1
			_, countErr := s.Count(t.Context(), f)
			_, listErr := s.List(t.Context(), f)
			expect.NoError(t, errors.Join(countErr, listErr))
		}
		_, err := s.List(t.Context(), store.Filter{Kind: "run", State: "s", Parent: "p", Limit: 1})
		expect.NoError(t, err)
	}
	everything("before")
	writes := make([]store.Write, store.MaxBatch)
	for i := range writes {
		writes[i].Record = store.Record{ID: fmt.Sprint(i), Kind: "run", State: "s", Name: "n", Parent: "p", Queue: "q"}
	}
	write(t, s, writes...)
	everything("after")
	if read := statistic(t, s, database, "seq_tup_read + (SELECT sum(idx_tup_read) FROM pg_stat_user_indexes WHERE relid = t.relid)"); read > len(writes)/5 {
		t.Errorf("the calls read %d rows and index entries", read)
	}
}

func BenchmarkWrite(b *testing.B) {
	server := testenv.Postgres(b)
	for _, size := range []int{1, 64, store.MaxBatch} {
		b.Run(fmt.Sprint("batch=", size), func(b *testing.B) {
			s := open(b, server.Database(b))
			run(b, s, "warm", 1)
			for i := 0; b.Loop(); i++ {
				run(b, s, fmt.Sprint(i), size)
			}
			b.ReportMetric(float64(b.N*size*(steps+1))/b.Elapsed().Seconds(), "writes/s")
		})
	}
}
