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
		"RoundTrip":          storeCheck.roundTrip,
		"KeepsNoBytes":       storeCheck.keepsNoBytes,
		"CompareAndSwap":     storeCheck.compareAndSwap,
		"OneWriterWins":      storeCheck.oneWriterWins,
		"ClaimOrder":         storeCheck.claimOrder,
		"ClaimsAreUnique":    storeCheck.claimsAreUnique,
		"LeaseEnds":          storeCheck.leaseEnds,
		"Concurrency":        storeCheck.concurrency,
		"Rate":               storeCheck.rate,
		"Next":               storeCheck.next,
		"Log":                storeCheck.log,
		"ManyWrites":         storeCheck.manyWrites,
		"Priority":           storeCheck.priority,
		"RenewAndRecover":    storeCheck.renewAndRecover,
		"KeyLine":            storeCheck.keyLine,
		"KeyUnderContention": storeCheck.keyUnderContention,
		"ListAndCount":       storeCheck.listAndCount,
		"Watch":              storeCheck.watch,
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
	return c.store.Write(c.Context(), writes...)
}

func (c storeCheck) get(id string) store.Record {
	c.Helper()
	r, err := storeio.Lookup(c.Context(), c.store, id)
	expect.NoError(c, err)
	return r
}

// must applies writes that have to succeed.
func (c storeCheck) must(writes ...store.Write) {
	c.Helper()
	expect.NoError(c, errors.Join(c.write(writes...)...))
}

// fill creates n records from a model and returns their IDs.
func (c storeCheck) fill(prefix string, n int, model store.Write) (ids []string) {
	c.Helper()
	writes := make([]store.Write, n)
	for i := range writes {
		model.ID = fmt.Sprint(prefix, i)
		writes[i] = model
		ids = append(ids, model.ID)
	}
	c.must(writes...)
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
	r.Due, r.Created, r.Changed, r.Updated = time.Time{}, time.Time{}, time.Time{}, time.Time{}
	return r
}

func (c storeCheck) roundTrip() {
	ids := []string{"a/b/../c", "__x__", ".", `'"; DROP %_\ 名前`, strings.Repeat("長", store.MaxID/3)}
	want := store.Record{Kind: "k", Name: "n", Parent: "p/q", State: "s", Queue: "q/1", Priority: 4, Holder: "h", Attempts: 3}
	for i, id := range ids {
		want.ID = id
		want.Version = 0
		want.Data = bytes.Repeat([]byte{0, 0xff, byte(i), '\n'}, 1+i*62_000)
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

// Callers write over the bytes of a write once it has returned.
func (c storeCheck) keepsNoBytes() {
	w := store.Write{Record: store.Record{ID: "a", Data: []byte("data")}, Append: []byte("entry")}
	c.must(w)
	clear(w.Data)
	clear(w.Append)
	got := c.get("a")
	expect.Equal(c, "data", string(got.Data), "data")
	expect.Equal(c, "log", got.Log, [][]byte{[]byte("entry")})
}

func (c storeCheck) compareAndSwap() {
	first := store.Record{ID: "r", Kind: "k", Name: "n", Parent: "p", State: "s", Queue: "q", Data: []byte("one")}
	at := func(version int64, op store.Op, id string) store.Write {
		return store.Write{Op: op, Record: store.Record{ID: id, Version: version, Attempts: 7}}
	}
	c.write(store.Write{Record: first})
	for _, stale := range []store.Write{
		at(0, store.Put, "r"), at(2, store.Put, "r"), at(2, store.Patch, "r"), at(2, store.Delete, "r"),
		at(2, store.Renew, "r"), at(1, store.Renew, "absent"), at(1, store.Put, "absent"), at(1, store.Patch, "absent"), at(1, store.Delete, "absent"),
	} {
		results := c.write(stale, at(0, store.Put, "beside"))
		expect.Is(c, results[0], store.ErrConflict)
		expect.NoError(c, errors.Join(results[1], c.write(at(1, store.Delete, "beside"))[0]))
	}

	before, patch := c.get("r"), at(1, store.Patch, "r")
	patch.Data = []byte("two")
	expect.NoError(c, c.write(patch)[0])
	first.Version = 2
	first.Attempts = 7
	first.Data = patch.Data
	expect.Equal(c, "after a patch", timeless(c.get("r")), first)
	expect.Equal(c, "due time kept", c.get("r").Due.Equal(before.Due), true)

	expect.NoError(c, c.write(at(2, store.Put, "r"))[0])
	first.Version = 3
	first.State = ""
	first.Queue = ""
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
			err := s.Write(c.Context(), store.Write{Record: store.Record{ID: "r", Version: version}})[0]
			if err == nil {
				wins.Add(1)
			} else if !errors.Is(err, store.ErrConflict) && !errors.Is(err, store.ErrBusy) {
				c.Error(err)
			}
		})
		expect.Equal(c, "winners", wins.Load(), 1)
	}
}

func (c storeCheck) log() {
	entries := [][]byte{bytes.Repeat([]byte{0, 0xff}, 200_000), []byte("two"), bytes.Repeat([]byte("3"), 5000)}
	r := store.Record{ID: "r", Kind: "k", State: "s", Queue: "q", Data: []byte("d")}
	for i, op := range []store.Op{store.Put, store.Patch, store.Put} {
		r.Version = int64(i)
		c.must(store.Write{Op: op, Record: r, Append: entries[i]})
		expect.Is(c, c.write(store.Write{Op: op, Record: r, Append: []byte("stale")})[0], store.ErrConflict)
	}
	c.must(store.Write{Op: store.Patch, Record: c.get("r")})
	expect.Equal(c, "log", c.get("r").Log, entries)
	expect.Equal(c, "claimed log", c.claim(store.Ask{Queue: "q", Max: 1})[0].Log, entries)
	for brief, want := range map[bool]int{false: 3, true: 0} {
		listed, err := c.store.List(c.Context(), store.Filter{Kind: "k", State: "s", Limit: 1, Brief: brief})
		expect.NoError(c, err)
		expect.Equal(c, "listed entries", len(listed[0].Log), want)
	}
	peeked, err := c.store.Peek(c.Context(), "absent", "r")
	expect.NoError(c, err)
	expect.Equal(c, "peeked", fmt.Sprint(peeked[0].Version, len(peeked[1].Log), string(peeked[1].Data)), "0 0d")

	c.must(store.Write{Op: store.Delete, Record: c.get("r")})
	c.must(store.Write{Record: store.Record{ID: "r"}})
	expect.Equal(c, "entries of a new record with the same ID", len(c.get("r").Log), 0)
}

func (c storeCheck) manyWrites() {
	ids := c.fill("r", store.MaxBatch+100, in("q"))
	again := store.Write{Record: store.Record{ID: "twice"}}
	results := c.write(again, again)
	expect.NoError(c, results[0])
	expect.Is(c, results[1], store.ErrConflict)
	expect.Equal(c, "created in order", c.get(ids[0]).Created.Before(c.get(ids[len(ids)-1]).Created), true)
	c.fill("blocked", 2, store.Write{Record: store.Record{Queue: "q2", Key: "k"}, After: time.Hour})
	c.fill("other", 1, in("r"))
	backlogs, err := c.store.Backlogs(c.Context(), "q")
	expect.NoError(c, err)
	expect.Equal(c, "depths", []int{len(backlogs), backlogs["q"].Count, backlogs["q2"].Count}, []int{2, len(ids), 2})
	expect.Equal(c, "oldest", backlogs["q"].Oldest.Equal(c.get(ids[0]).Created), true)
}

func (c storeCheck) listAndCount() {
	group := func(prefix, kind, state, name, parent string) []string {
		return c.fill(prefix, 5, store.Write{Record: store.Record{Kind: kind, State: state, Name: name, Parent: parent, Data: []byte("d")}})
	}
	a := group("a", "run", "done", "x", "")
	b := group("b", "run", "done", "y", "p")
	d := group("d", "run", "done", "x", "p")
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
		expect.Equal(c, "count", n, min(len(test.want), f.Limit))
		f.Limit = 0
		n, err = c.store.Count(c.Context(), f)
		expect.NoError(c, err)
		expect.Equal(c, "full count", n, len(test.want))
	}

	oldest := c.get(a[0])
	oldest.State = "dead"
	c.must(store.Write{Record: oldest}, store.Write{Record: c.get("e1")})
	expect.Equal(c, "by their change of state", c.list("dead"), []string{a[0], "e4", "e3", "e2", "e1", "e0"})
}

func (c storeCheck) list(state string) []string {
	c.Helper()
	listed, err := c.store.List(c.Context(), store.Filter{Kind: "run", State: state, Limit: 100})
	expect.NoError(c, err)
	return idsOf(listed)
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
