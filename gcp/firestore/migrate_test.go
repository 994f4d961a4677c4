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
func expectMigrated(t *testing.T, s store.Store, former []formerRecord) {
	t.Helper()
	var ids []string
	var want []store.Record
	depths := map[string]int{}
	for _, f := range former {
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

func expectNoFormerRecords(t *testing.T, p project) {
	t.Helper()
	for _, fields := range p.documents(t, "subscriber") {
		if _, former := fields["leased"]; former {
			t.Errorf("%s is still in format 1", fields["id"])
		}
	}
}

func testMigration(t *testing.T, p project) {
	records := p.importFormat1(t, 0)
	allowed := time.Now().Add(time.Hour)
	_, err := p.formerWorker(t).queues.Doc(hash("run:")).Set(t.Context(), formerQueue{Queue: "run:", Allowed: allowed, Claims: 3})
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
		return records[slices.IndexFunc(records, func(r formerRecord) bool { return r.ID == id })].Due.After(claimed.Now)
	})
	expect.Equal(t, "claimed", idsOf(claimed.Records), want)
}

func testMigrationOfLargeRecords(t *testing.T, p project) {
	p.importFormat1(t, 0)
	for i := range 5 {
		expect.NoError(t, p.formerWorker(t).create(formerRecord{ID: fmt.Sprint(i), Data: make([]byte, 1_040_000)}))
	}
	s := p.open(t)
	write(t, s, store.Write{Op: store.Patch, Record: store.Record{ID: "0", Version: 1}, Append: make([]byte, 20_000)})
	expectNoFormerRecords(t, p)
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
			expectNoFormerRecords(t, p)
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
	expectNoFormerRecords(t, p)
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
	expectNoFormerRecords(t, p)
	expect.Equal(t, "the abandoned write", get(t, s, "abandoned").Version, 0)
}

func testFormerWorkerFails(t *testing.T, p project) {
	records := p.importFormat1(t, 0)
	former := p.formerWorker(t)
	calls := map[string]func() error{
		"start":          former.checkSchema,
		"due":            func() error { return former.due("run:") },
		"claim of runs":  func() error { return former.claim("run:default") },
		"claim to purge": func() error { return former.claim("expiry") },
		"list":           func() error { return former.list("run", "running") },
		"read": func() error {
			_, err := former.read("run:leased")
			return err
		},
	}
	for _, call := range calls {
		expect.NoError(t, call())
	}
	held, err := former.read("run:leased")
	expect.NoError(t, err)

	s := p.open(t)
	write(t, s, store.Write{Record: store.Record{ID: "newer", Queue: "run:newer"}})
	calls["write that had begun"] = func() error { return former.put(held, "late", false) }
	calls["claim of a new queue"] = func() error { return former.claim("run:newer") }
	calls["start of a known run"] = func() error { return former.create(formerRecord{ID: "run:done"}) }
	for name, call := range calls {
		if call() == nil {
			t.Errorf("the %s succeeded", name)
		}
	}
	write(t, s, at(store.Delete, "newer", 1))
	expectMigrated(t, s, records)
}

// The worker writes just before each commit: to a record of the page, and to one that then falls behind it.
func testFormerWorkerWritesMeanwhile(t *testing.T, p project) {
	p.importFormat1(t, twoPages)
	former := p.formerWorker(t)
	written := map[string]string{}
	commits := 0
	s := p.openWith(t, onCommit(func(_ context.Context, send func() error) error {
		commits++
		if commits > 1 {
			expect.Fails(t, former.due("run:"))
			expect.Fails(t, former.claim("expiry"))
		}
		if commits <= 4 {
			for _, id := range []string{"run:new", fmt.Sprint("more", 2*commits)} {
				if snap, err := former.read(id); err == nil {
					written[id] = fmt.Sprint("write ", commits)
					expect.NoError(t, former.put(snap, written[id], false))
				}
			}
			id := fmt.Sprint("added", commits)
			written[id] = id
			expect.NoError(t, former.create(formerRecord{ID: id, Data: []byte(id)}))
		}
		return send()
	}))
	_, err := s.Peek(t.Context())
	expect.NoError(t, err)
	expectNoFormerRecords(t, p)
	expect.Between(t, "records written", len(written), 7, 9)
	for id, data := range written {
		expect.Equal(t, id, string(get(t, s, id).Data), data)
	}
}

func testFormerWorkerAddsLater(t *testing.T, p project) {
	p.importFormat1(t, 0)
	former := p.formerWorker(t)
	s := p.open(t)
	checking := p.open(t, firestore.WithCheckInterval(time.Millisecond))
	get(t, s, "r")
	expect.NoError(t, former.create(formerRecord{ID: "read", Data: []byte("d")}, formerRecord{ID: "written"}))
	found, err := s.Get(t.Context(), "read", "read")
	expect.NoError(t, err)
	expect.Equal(t, "data", string(found[1].Data), "d")
	expect.Is(t, s.Write(t.Context(), at(store.Put, "written", 0))[0], store.ErrConflict)

	get(t, checking, "r")
	expect.NoError(t, former.create(formerRecord{ID: "queued", Queue: "late"}))
	subscribertest.Eventually(t, "the record is claimed", func() bool {
		return len(claim(t, checking, "late", store.Ask{Queue: "late", Max: 1}).Records) == 1
	})
}
