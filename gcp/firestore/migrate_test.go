package firestore_test

import (
	"context"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/subscriber/subscriber/gcp/firestore"
	"github.com/subscriber/subscriber/internal/expect"
	"github.com/subscriber/subscriber/store"
	"github.com/subscriber/subscriber/subscribertest"
)

// twoPages is how many records to add to the test data, so that they need two commits.
const twoPages = 240

// expectMigrated checks that the store has these records and, in its queues, no others.
func expectMigrated(t *testing.T, s store.Store, format1 []format1Record) {
	t.Helper()
	var ids []string
	var want []store.Record
	depths := map[string]int{}
	for _, f := range format1 {
		r := store.Record{
			ID: f.ID, Version: f.Version, Kind: f.Kind, Name: f.Name, Parent: f.Parent, State: f.State, Queue: f.Queue,
			Due: f.Due, Attempts: f.Attempts, Created: f.Created, Changed: f.Created, Updated: f.Updated, Data: f.Data,
		}
		if f.Leased {
			r.Holder = "format 1"
		}
		if f.Kind == "run" && f.State != "running" && f.State != "waiting" {
			r.Changed = f.Updated
		}
		ids = append(ids, f.ID)
		want = append(want, r)
		depths[f.Queue]++
	}
	// Listings come first, since reading a record by its ID would migrate it.
	for state, n := range map[string]int{"running": 10, "waiting": 1, "done": 5, "dead": 1, "cancelled": 1} {
		got, err := s.Count(t.Context(), store.Filter{Kind: "run", State: state})
		expect.NoError(t, err)
		expect.Equal(t, state+" runs", got, n)
	}
	backlogs, err := s.Backlogs(t.Context(), "")
	expect.NoError(t, err)
	next := claim(t, s, "").Next
	expect.Equal(t, "queues", []int{len(backlogs), len(next)}, []int{len(depths) - 1, len(depths) - 1})
	for queue, backlog := range backlogs {
		expect.Equal(t, "records in "+queue, backlog.Count, depths[queue])
	}
	got, err := s.Get(t.Context(), ids...)
	expect.NoError(t, err)
	expect.Equal(t, "records", got, want)
}

func expectNoFormat1Records(t *testing.T, p project) {
	t.Helper()
	for _, fields := range p.documents(t, "subscriber") {
		if _, format1 := fields["leased"]; format1 {
			t.Errorf("%s is still in format 1", fields["id"])
		}
	}
}

func testMigration(t *testing.T, p project) {
	records := p.importFormat1(t, 0)
	allowed := time.Now().Add(time.Hour)
	_, err := p.format1Worker(t).queues.Doc(hash("run:")).Set(t.Context(), format1Queue{Queue: "run:", Allowed: allowed, Claims: 3})
	expect.NoError(t, err)
	s := p.open(t)
	expectMigrated(t, s, records)

	expect.Equal(t, "claimed past the rate", len(claim(t, s, "run:", store.Ask{Queue: "run:", Max: 1, Interval: 2 * time.Hour}).Records), 0)
	claimed := claim(t, s, "run:", store.Ask{Queue: "run:default", Max: 20})
	want := []string{
		"run:fanning-out/spawn/0", "run:fanning-out/spawn/1", "run:fanning-out/spawn/2",
		"run:new", "run:leased", "run:delayed", "run:waiting/spawn/1", "run:backoff", "run:asked",
	}
	want = slices.DeleteFunc(want, func(id string) bool {
		return records[slices.IndexFunc(records, func(r format1Record) bool { return r.ID == id })].Due.After(claimed.Now)
	})
	expect.Equal(t, "claimed", idsOf(claimed.Records), want)
}

func testMigrationOfLargeRecords(t *testing.T, p project) {
	p.importFormat1(t, 0)
	for i := range 5 {
		expect.NoError(t, p.format1Worker(t).create(format1Record{ID: fmt.Sprint(i), Data: make([]byte, 1_040_000)}))
	}
	s := p.open(t)
	write(t, s, store.Write{Op: store.Patch, Record: store.Record{ID: "0", Version: 1}, Append: make([]byte, 20_000)})
	expectNoFormat1Records(t, p)
	r := get(t, s, "0")
	expect.Equal(t, "sizes", []int{len(r.Data), len(r.Log[0])}, []int{1_040_000, 20_000})
}

func testMigrationFromTwoProcesses(t *testing.T, p project) {
	records := p.importFormat1(t, twoPages)
	var wg sync.WaitGroup
	for range 2 {
		s := p.open(t)
		wg.Go(func() {
			n, err := s.Count(t.Context(), store.Filter{Kind: "letter", State: "dead"})
			expect.NoError(t, err)
			expect.Equal(t, "dead letters", n, 2)
			expectNoFormat1Records(t, p)
		})
	}
	wg.Wait()
	expectMigrated(t, p.open(t), records)
}

// Each process is killed at its first commit, before it is sent or after. So one
// database passes through every state that a kill can leave.
func testMigrationKilledAtEachWrite(t *testing.T, p project) {
	records := p.importFormat1(t, twoPages)
	kills := 0
	for ; ; kills++ {
		applied := kills%2 == 1
		s := p.openWith(t, onCommit(func(_ context.Context, send func() error) error {
			if applied {
				expect.NoError(t, send())
			}
			return status.Error(codes.Unknown, "killed")
		}))
		_, err := s.Peek(t.Context())
		if err == nil {
			break
		}
		expect.Fails(t, err, "killed")
		if kills > 20 {
			t.Fatal("the migration gets nowhere")
		}
	}
	expect.Equal(t, "kills", kills, 2*3)
	expectNoFormat1Records(t, p)
	expectMigrated(t, p.open(t), records)
}

func testMigrationOutlastsItsCaller(t *testing.T, p project) {
	p.importFormat1(t, twoPages)
	ctx, giveUp := context.WithCancel(t.Context())
	resume, finished := make(chan struct{}), make(chan struct{})
	var commits atomic.Int32
	s := p.openWith(t, onCommit(func(_ context.Context, send func() error) error {
		if commits.Add(1) == 3 {
			giveUp()
			<-resume
			defer close(finished)
		}
		return send()
	}))
	err := s.Write(ctx, at(store.Put, "abandoned", 0))[0]
	close(resume)
	expect.Is(t, err, context.Canceled)
	expect.Fails(t, err, "migration", "250 records")
	<-finished
	expectNoFormat1Records(t, p)
	expect.Equal(t, "the abandoned write", get(t, s, "abandoned").Version, 0)
}

func testFormat1WorkerFails(t *testing.T, p project) {
	records := p.importFormat1(t, 0)
	format1 := p.format1Worker(t)
	calls := map[string]func() error{
		"start":          format1.checkSchema,
		"due":            func() error { return format1.due("run:") },
		"claim of runs":  func() error { return format1.claim("run:default") },
		"claim to purge": func() error { return format1.claim("expiry") },
		"list":           func() error { return format1.list("run", "running") },
		"read": func() error {
			_, err := format1.read("run:leased")
			return err
		},
	}
	for _, call := range calls {
		expect.NoError(t, call())
	}
	held, err := format1.read("run:leased")
	expect.NoError(t, err)

	s := p.open(t)
	write(t, s, store.Write{Record: store.Record{ID: "newer", Queue: "run:newer"}})
	calls["write that had begun"] = func() error { return format1.put(held, "late", false) }
	calls["claim of a new queue"] = func() error { return format1.claim("run:newer") }
	calls["start of a known run"] = func() error { return format1.create(format1Record{ID: "run:done"}) }
	for name, call := range calls {
		if call() == nil {
			t.Errorf("the %s succeeded", name)
		}
	}
	write(t, s, at(store.Delete, "newer", 1))
	expectMigrated(t, s, records)
}

// The worker writes just before each commit: to a record of the page, and to one that then falls behind it.
func testFormat1WorkerWritesMeanwhile(t *testing.T, p project) {
	p.importFormat1(t, twoPages)
	format1 := p.format1Worker(t)
	written := map[string]string{}
	commits := 0
	s := p.openWith(t, onCommit(func(_ context.Context, send func() error) error {
		commits++
		if commits > 1 {
			expect.Fails(t, format1.due("run:"))
			expect.Fails(t, format1.claim("expiry"))
		}
		if commits <= 4 {
			for _, id := range []string{"run:new", fmt.Sprint("more", 2*commits)} {
				if snap, err := format1.read(id); err == nil {
					written[id] = fmt.Sprint("write ", commits)
					expect.NoError(t, format1.put(snap, written[id], false))
				}
			}
			id := fmt.Sprint("added", commits)
			written[id] = id
			expect.NoError(t, format1.create(format1Record{ID: id, Data: []byte(id)}))
		}
		return send()
	}))
	_, err := s.Peek(t.Context())
	expect.NoError(t, err)
	expectNoFormat1Records(t, p)
	expect.Between(t, "records written", len(written), 7, 9)
	for id, data := range written {
		expect.Equal(t, id, string(get(t, s, id).Data), data)
	}
}

func testFormat1WorkerAddsLater(t *testing.T, p project) {
	p.importFormat1(t, 0)
	format1 := p.format1Worker(t)
	s := p.open(t)
	checking := p.open(t, firestore.WithCheckInterval(time.Millisecond))
	get(t, s, "r")
	expect.NoError(t, format1.create(format1Record{ID: "read", Data: []byte("d")}, format1Record{ID: "written"}))
	found, err := s.Get(t.Context(), "read", "read")
	expect.NoError(t, err)
	expect.Equal(t, "data", string(found[1].Data), "d")
	expect.Is(t, s.Write(t.Context(), at(store.Put, "written", 0))[0], store.ErrConflict)

	get(t, checking, "r")
	expect.NoError(t, format1.create(format1Record{ID: "queued", Queue: "late"}))
	subscribertest.Eventually(t, "the record is claimed", func() bool {
		return len(claim(t, checking, "late", store.Ask{Queue: "late", Max: 1}).Records) == 1
	})
}
