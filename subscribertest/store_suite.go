package subscribertest

import (
	"bytes"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/subscriber/subscriber/internal/expect"
	"github.com/subscriber/subscriber/internal/storeio"
	"github.com/subscriber/subscriber/store"
)

// TestStore checks that a store keeps the contract of [store.Store]. For each
// check, create makes an empty database and returns a function that opens it,
// as often as separate processes would. The suite closes what it opens.
func TestStore(t *testing.T, create func(t *testing.T) func() store.Store) {
	for name, check := range map[string]func(storeCheck){
		"RoundTrip":       storeCheck.roundTrip,
		"CompareAndSwap":  storeCheck.compareAndSwap,
		"OneWriterWins":   storeCheck.oneWriterWins,
		"ClaimOrder":      storeCheck.claimOrder,
		"ClaimsAreUnique": storeCheck.claimsAreUnique,
		"LeaseEnds":       storeCheck.leaseEnds,
		"Concurrency":     storeCheck.concurrency,
		"Rate":            storeCheck.rate,
		"Due":             storeCheck.due,
		"ListAndCount":    storeCheck.listAndCount,
		"Watch":           storeCheck.watch,
	} {
		t.Run(name, func(t *testing.T) {
			connect := create(t)
			open := func() store.Store {
				s := connect()
				t.Cleanup(func() { expect.NoError(t, s.Close()) })
				return s
			}
			check(storeCheck{t, open(), open})
		})
	}
}

type storeCheck struct {
	*testing.T
	store store.Store
	open  func() store.Store
}

func (c storeCheck) write(writes ...store.Write) []error {
	c.Helper()
	results, err := c.store.Write(c.Context(), writes)
	expect.NoError(c, err)
	return results
}

func (c storeCheck) get(id string) store.Record {
	c.Helper()
	r, err := storeio.Lookup(c.Context(), c.store, id)
	expect.NoError(c, err)
	return r
}

func (c storeCheck) claim(claim store.Claim) []store.Record {
	c.Helper()
	records, err := c.store.Claim(c.Context(), claim)
	expect.NoError(c, err)
	return records
}

// fill creates n records from a model and returns their IDs.
func (c storeCheck) fill(prefix string, n int, model store.Write) (ids []string) {
	c.Helper()
	writes := make([]store.Write, n)
	for i := range writes {
		model.ID = fmt.Sprint(prefix, i)
		writes[i], ids = model, append(ids, model.ID)
	}
	expect.NoError(c, errors.Join(c.write(writes...)...))
	return ids
}

// together runs do at once on four connections.
func (c storeCheck) together(do func(store.Store)) {
	var wg sync.WaitGroup
	for range 4 {
		s := c.open()
		wg.Go(func() { do(s) })
	}
	wg.Wait()
}

func in(queue string) store.Write { return store.Write{Record: store.Record{Queue: queue}} }

func idsOf(records []store.Record) (ids []string) {
	for _, r := range records {
		ids = append(ids, r.ID)
	}
	return ids
}

func timeless(r store.Record) store.Record {
	r.Due, r.Created, r.Updated = time.Time{}, time.Time{}, time.Time{}
	return r
}

func (c storeCheck) roundTrip() {
	ids := []string{"a/b/../c", "__x__", ".", `'"; DROP %_\ 名前`, strings.Repeat("長", store.MaxID/3)}
	want := store.Record{Kind: "k", Name: "n", Parent: "p/q", State: "s", Queue: "q/1", Leased: true, Attempts: 3}
	for i, id := range ids {
		want.ID, want.Version, want.Data = id, 0, bytes.Repeat([]byte{0, 0xff, byte(i), '\n'}, 1+i*62_000)
		expect.Equal(c, "result", c.write(store.Write{Record: want, After: time.Hour})[0], nil)
		got := c.get(id)
		want.Version = 1
		expect.Equal(c, "record", timeless(got), want)
		expect.Equal(c, "delay", got.Due.Sub(got.Created).Round(time.Minute), time.Hour)
		expect.Equal(c, "age", got.Updated.Sub(got.Created).Round(time.Minute), 0)
	}
	got, err := c.open().Get(c.Context(), ids[1], "absent", ids[0], "not text \x00\xff", ids[1], "")
	expect.NoError(c, err)
	expect.Equal(c, "records found", idsOf(got), []string{ids[1], "", ids[0], "", ids[1], ""})
}

func (c storeCheck) compareAndSwap() {
	first := store.Record{ID: "r", Kind: "k", Name: "n", Parent: "p", State: "s", Queue: "q", Data: []byte("one")}
	at := func(version int64, op store.Op, id string) store.Write {
		return store.Write{Op: op, Record: store.Record{ID: id, Version: version, Attempts: 7}}
	}
	c.write(store.Write{Record: first})
	for _, stale := range []store.Write{
		at(0, store.Put, "r"), at(2, store.Put, "r"), at(2, store.Patch, "r"), at(2, store.Delete, "r"),
		at(1, store.Put, "absent"), at(1, store.Patch, "absent"), at(1, store.Delete, "absent"),
	} {
		results := c.write(stale, at(0, store.Put, "beside"))
		expect.Is(c, results[0], store.ErrConflict)
		expect.NoError(c, errors.Join(results[1], c.write(at(1, store.Delete, "beside"))[0]))
	}

	before, patch := c.get("r"), at(1, store.Patch, "r")
	patch.Data = []byte("two")
	expect.NoError(c, c.write(patch)[0])
	first.Version, first.Attempts, first.Data = 2, 7, patch.Data
	expect.Equal(c, "after a patch", timeless(c.get("r")), first)
	expect.Equal(c, "due time kept", c.get("r").Due.Equal(before.Due), true)

	expect.NoError(c, c.write(at(2, store.Put, "r"))[0])
	first.Version, first.State, first.Queue = 3, "", ""
	expect.Equal(c, "after a put without data", timeless(c.get("r")), first)
	expect.Equal(c, "creation time kept", c.get("r").Created.Equal(before.Created), true)

	expect.NoError(c, c.write(at(3, store.Delete, "r"))[0])
	expect.Equal(c, "version after a delete", c.get("r").Version, 0)
}

// The first round also has every connection create the schema at once.
func (c storeCheck) oneWriterWins() {
	for version := range int64(3) {
		var wins atomic.Int32
		c.together(func(s store.Store) {
			results, err := s.Write(c.Context(), []store.Write{{Record: store.Record{ID: "r", Version: version}}})
			if err != nil {
				c.Error(err)
			} else if results[0] == nil {
				wins.Add(1)
			}
		})
		expect.Equal(c, "winners", wins.Load(), 1)
	}
}

func (c storeCheck) claimOrder() {
	c.fill("later", 1, store.Write{Record: store.Record{Queue: "q"}, After: time.Hour})
	c.fill("elsewhere", 1, in("q2"))
	c.fill("nowhere", 1, in(""))
	ids := append(c.fill("z", 12, in("q")), c.fill("a", 2, in("q"))...)
	got := c.claim(store.Claim{Queue: "q", Max: 11, Lease: time.Minute})
	expect.Equal(c, "first claim", idsOf(got), ids[:11])
	expect.Equal(c, "claimed record", timeless(got[0]), store.Record{ID: "z0", Version: 2, Queue: "q", Leased: true, Attempts: 1, Data: got[0].Data})
	expect.Equal(c, "stored record", timeless(c.get("z0")), timeless(got[0]))
	expect.Equal(c, "lease", got[0].Due.Sub(got[0].Updated).Round(time.Second), time.Minute)
	expect.Equal(c, "second claim", idsOf(c.claim(store.Claim{Queue: "q", Max: 11, Lease: time.Minute})), ids[11:])

	c.fill("newer", 1, in("q"))
	for _, i := range []int{5, 2, 9} {
		got[i].Leased = false
		expect.NoError(c, c.write(store.Write{Record: got[i], After: -time.Second})[0])
	}
	expect.Equal(c, "given back", idsOf(c.claim(store.Claim{Queue: "q", Max: 11, Lease: time.Minute})), []string{"z2", "z5", "z9", "newer0"})
}

// claimAll has four connections claim until they get nothing.
func (c storeCheck) claimAll(claim store.Claim) (ids []string) {
	var mu sync.Mutex
	c.together(func(s store.Store) {
		for {
			records, err := s.Claim(c.Context(), claim)
			if err != nil {
				c.Error(err)
			}
			if len(records) == 0 {
				return
			}
			mu.Lock()
			ids = append(ids, idsOf(records)...)
			mu.Unlock()
		}
	})
	slices.Sort(ids)
	return ids
}

func (c storeCheck) claimsAreUnique() {
	ids := c.fill("r", 60, in("q"))
	slices.Sort(ids)
	expect.Equal(c, "claimed", c.claimAll(store.Claim{Queue: "q", Max: 7, Lease: time.Hour}), ids)
}

func (c storeCheck) leaseEnds() {
	c.fill("r", 1, in("q"))
	claim := store.Claim{Queue: "q", Max: 1, Lease: 50 * time.Millisecond, Concurrency: 1}
	first := c.claim(claim)[0]
	var again []store.Record
	Eventually(c, "the record is claimed again", func() bool { again = c.claim(claim); return len(again) > 0 })
	expect.Equal(c, "attempts", again[0].Attempts, 2)
	expect.Equal(c, "claimed before the lease ended", again[0].Updated.Before(first.Due), false)
	expect.Is(c, c.write(store.Write{Op: store.Patch, Record: first})[0], store.ErrConflict)
}

func (c storeCheck) concurrency() {
	c.fill("backoff", 3, store.Write{Record: store.Record{Queue: "q"}, After: time.Minute})
	c.fill("r", 20, in("q"))
	claim := store.Claim{Queue: "q", Max: 2, Lease: time.Minute, Concurrency: 3}
	held := c.claimAll(claim)
	expect.Equal(c, "leases", len(held), 3)
	expect.NoError(c, c.write(store.Write{Op: store.Delete, Record: c.get(held[0])})[0])
	expect.Equal(c, "leases after one ended", len(c.claimAll(claim)), 1)
}

func (c storeCheck) rate() {
	claim := store.Claim{Queue: "q", Max: 5, Lease: time.Minute, Interval: time.Hour}
	expect.Equal(c, "claimed from an empty queue", len(c.claim(claim)), 0)
	c.fill("r", 5, in("q"))
	expect.Equal(c, "claimed in one interval", len(c.claimAll(claim)), 1)
	due, err := c.store.Due(c.Context(), "")
	expect.NoError(c, err)
	expect.Equal(c, "due", due["q"].Round(10*time.Minute), time.Hour)

	c.fill("fast", 3, in("fast"))
	claim.Queue, claim.Interval = "fast", 50*time.Millisecond
	var got []store.Record
	Eventually(c, "all are claimed", func() bool { got = append(got, c.claim(claim)...); return len(got) == 3 })
	expect.Equal(c, "claimed too soon", got[2].Updated.Sub(got[0].Updated) < 2*claim.Interval, false)
}

func (c storeCheck) due() {
	for i, queue := range []string{"run:a", "run:b", "run:b", "run_", "other", ""} {
		c.fill(fmt.Sprint(i), 1, store.Write{Record: store.Record{Queue: queue}, After: time.Duration(i) * time.Hour})
	}
	due, err := c.store.Due(c.Context(), "run:")
	expect.NoError(c, err)
	expect.Equal(c, "overdue", due["run:a"] <= 0, true)
	for queue, d := range due {
		due[queue] = d.Round(10 * time.Minute)
	}
	expect.Equal(c, "due", due, map[string]time.Duration{"run:a": 0, "run:b": time.Hour})
}

func (c storeCheck) listAndCount() {
	group := func(prefix, kind, state, name, parent string) []string {
		return c.fill(prefix, 5, store.Write{Record: store.Record{Kind: kind, State: state, Name: name, Parent: parent, Data: []byte("d")}})
	}
	a, b, d := group("a", "run", "done", "x", ""), group("b", "run", "done", "y", "p"), group("d", "run", "done", "x", "p")
	group("e", "run", "dead", "x", "p")
	group("f", "page", "done", "x", "p")
	for _, test := range []struct {
		name, parent string
		want         []string
	}{{"", "", slices.Concat(a, b, d)}, {"x", "", slices.Concat(a, d)}, {"", "p", slices.Concat(b, d)}, {"y", "p", slices.Clone(b)}, {"z", "", nil}} {
		f := store.Filter{Kind: "run", State: "done", Name: test.name, Parent: test.parent, Limit: 3}
		var got []store.Record
		for r, err := range storeio.Walk(c.Context(), c.store, f) {
			expect.NoError(c, err)
			expect.Equal(c, "data", string(r.Data), "d")
			got = append(got, r)
		}
		slices.Reverse(test.want)
		expect.Equal(c, "listed", idsOf(got), test.want)
		n, err := c.store.Count(c.Context(), f)
		expect.NoError(c, err)
		expect.Equal(c, "count", n, len(test.want))
	}
}

func (c storeCheck) watch() {
	var wakes atomic.Int32
	done := make(chan struct{})
	go func() {
		defer close(done)
		c.store.Watch(c.Context(), func() { wakes.Add(1) })
	}()
	c.Cleanup(func() { <-done })
	Eventually(c, "the store is watching", func() bool { return wakes.Load() > 0 })
	before := wakes.Load()
	c.fill("r", 1, in("q"))
	Eventually(c, "the write wakes the watcher", func() bool { return wakes.Load() > before })
}
