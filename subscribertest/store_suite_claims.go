package subscribertest

import (
	"crypto/rand"
	"errors"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/subscriber/subscriber/internal/expect"
	"github.com/subscriber/subscriber/store"
)

func claimOf(asks ...store.Ask) store.Claim {
	return store.Claim{Holder: rand.Text(), Lease: time.Minute, Asks: asks}
}

func (c storeCheck) answer(claim store.Claim) store.Claimed {
	c.Helper()
	claimed, err := c.store.Claim(c.Context(), claim)
	expect.NoError(c, err)
	return claimed
}

func (c storeCheck) claim(asks ...store.Ask) []store.Record {
	c.Helper()
	return c.answer(claimOf(asks...)).Records
}

// claimAll has four connections claim until they get nothing.
func (c storeCheck) claimAll(ask store.Ask) (ids []string) {
	var mu sync.Mutex
	c.together(func(s store.Store) {
		for {
			claimed, err := s.Claim(c.Context(), claimOf(ask))
			if err != nil {
				c.Error(err)
			}
			if len(claimed.Records) == 0 {
				return
			}
			mu.Lock()
			ids = append(ids, idsOf(claimed.Records)...)
			mu.Unlock()
		}
	})
	slices.Sort(ids)
	return ids
}

func (c storeCheck) claimOrder() {
	c.fill("later", 1, store.Write{Record: store.Record{Queue: "q"}, After: time.Hour})
	c.fill("elsewhere", 1, in("q2"))
	c.fill("nowhere", 1, in(""))
	ids := append(c.fill("z", 12, in("q")), c.fill("a", 2, in("q"))...)
	ask := store.Ask{Queue: "q", Max: 11}
	claim := claimOf(ask)
	got := c.answer(claim).Records
	expect.Equal(c, "first claim", idsOf(got), ids[:11])
	expect.Equal(c, "claimed record", timeless(got[0]), store.Record{ID: "z0", Version: 2, Queue: "q", Holder: claim.Holder, Attempts: 1, Data: got[0].Data})
	expect.Equal(c, "stored record", timeless(c.get("z0")), timeless(got[0]))
	expect.Equal(c, "lease", got[0].Due.Sub(got[0].Updated).Round(time.Second), time.Minute)
	expect.Equal(c, "second claim", idsOf(c.claim(ask)), ids[11:])

	c.fill("newer", 1, in("q"))
	for _, i := range []int{5, 2, 9} {
		got[i].Holder = ""
		c.must(store.Write{Record: got[i], After: -time.Second})
	}
	expect.Equal(c, "given back", idsOf(c.claim(ask)), []string{"z2", "z5", "z9", "newer0"})
}

func (c storeCheck) priority() {
	for i, priority := range []int{0, 9, 3, 9, 5} {
		c.fill(fmt.Sprint(i, "-"), 1, store.Write{Record: store.Record{Queue: "q", Priority: priority}})
	}
	c.fill("not due", 1, store.Write{Record: store.Record{Queue: "q", Priority: 8}, After: time.Hour})
	c.fill("other", 2, in("q2"))
	claimed := c.answer(claimOf(store.Ask{Queue: "q", Max: 3}, store.Ask{Queue: "q2", Max: 1, Concurrency: 1}))
	ids := idsOf(claimed.Records)
	expect.Equal(c, "the other queue was served", slices.Contains(ids, "other0"), true)
	expect.Equal(c, "claimed", slices.DeleteFunc(ids, func(id string) bool { return id == "other0" }), []string{"1-0", "3-0", "4-0"})
	expect.Equal(c, "highest priority left", claimed.Next["q"].Priority, 3)
}

func (c storeCheck) claimsAreUnique() {
	ids := c.fill("r", 60, in("q"))
	slices.Sort(ids)
	expect.Equal(c, "claimed", c.claimAll(store.Ask{Queue: "q", Max: 7}), ids)
}

func (c storeCheck) leaseEnds() {
	c.fill("r", 1, in("q"))
	ask := store.Ask{Queue: "q", Max: 1, Concurrency: 1}
	first := c.answer(store.Claim{Holder: "first", Lease: 50 * time.Millisecond, Asks: []store.Ask{ask}}).Records[0]
	var again []store.Record
	Eventually(c, "the record is claimed again", func() bool {
		again = c.claim(ask)
		return len(again) > 0
	})
	expect.Equal(c, "attempts", again[0].Attempts, 2)
	expect.Equal(c, "claimed before the lease ended", again[0].Updated.Before(first.Due), false)
	expect.Is(c, c.write(store.Write{Op: store.Patch, Record: first})[0], store.ErrConflict)
}

func (c storeCheck) renewAndRecover() {
	c.fill("r", 4, store.Write{Record: store.Record{Queue: "q"}, Append: []byte("entry")})
	c.claim(store.Ask{Queue: "q", Max: 1})
	lost := claimOf(store.Ask{Queue: "q", Max: 2})
	held := c.answer(lost).Records
	c.must(store.Write{Op: store.Renew, Record: held[0], After: time.Microsecond})
	renewed := c.get(held[0].ID)
	expect.Equal(c, "renewed record", timeless(renewed), timeless(held[0]))
	expect.Equal(c, "due sooner", renewed.Due.Before(held[0].Due), true)

	lost.Recover = true
	lost.KeepDue = true
	expect.Equal(c, "found", len(c.answer(lost).Records), 2)
	expect.Equal(c, "due as before", c.get(held[0].ID).Due.Equal(renewed.Due), true)

	lost.KeepDue = false
	recovered := c.answer(lost).Records
	expect.Equal(c, "recovered", idsOf(recovered), []string{"r1", "r2"})
	expect.Equal(c, "recovered record", timeless(recovered[0]), timeless(held[0]))
	expect.Equal(c, "left for others", idsOf(c.claim(store.Ask{Queue: "q", Max: 4})), []string{"r3"})
}

func (c storeCheck) concurrency() {
	c.fill("backoff", 3, store.Write{Record: store.Record{Queue: "q"}, After: time.Minute})
	c.fill("r", 20, in("q"))
	c.fill("urgent", 1, store.Write{Record: store.Record{Queue: "q", Priority: 7}})
	ask := store.Ask{Queue: "q", Max: 2, Concurrency: 3}
	held := c.claimAll(ask)
	expect.Equal(c, "leases", len(held), 3)
	c.must(store.Write{Op: store.Delete, Record: c.get(held[0])})
	expect.Equal(c, "leases after one ended", len(c.claimAll(ask)), 1)
}

func (c storeCheck) rate() {
	ask := store.Ask{Queue: "q", Max: 5, Interval: time.Hour}
	expect.Equal(c, "claimed from an empty queue", len(c.claim(ask)), 0)
	c.fill("r", 5, in("q"))
	expect.Equal(c, "claimed in one interval", len(c.claimAll(ask)), 1)
	expect.Equal(c, "next", c.answer(store.Claim{}).Next["q"].In.Round(10*time.Minute), time.Hour)

	c.fill("fast", 3, in("fast"))
	ask = store.Ask{Queue: "fast", Max: 5, Interval: 50 * time.Millisecond}
	var got []store.Record
	Eventually(c, "all are claimed", func() bool {
		got = append(got, c.claim(ask)...)
		return len(got) == 3
	})
	expect.Equal(c, "claimed too soon", got[2].Updated.Sub(got[0].Updated) < 2*ask.Interval, false)
}

func (c storeCheck) next() {
	for i, queue := range []string{"run:a", "run:b", "run:b", "run_", "other", ""} {
		c.fill(fmt.Sprint(i), 1, store.Write{Record: store.Record{Queue: queue, Priority: i, Key: "k" + queue}, After: time.Duration(i) * time.Hour})
	}
	c.fill("blocked", 1, store.Write{Record: store.Record{Queue: "run:c", Key: "k"}})
	claimed := c.answer(store.Claim{Prefix: "run:"})
	expect.Equal(c, "overdue", claimed.Next["run:a"].In <= 0, true)
	expect.Equal(c, "clock", claimed.Now.Sub(c.get("00").Created).Round(10*time.Minute), 0)
	for queue, next := range claimed.Next {
		next.In = next.In.Round(10 * time.Minute)
		claimed.Next[queue] = next
	}
	expect.Equal(c, "next", claimed.Next, map[string]store.Next{"run:a": {}, "run:b": {In: time.Hour}})
}

func (c storeCheck) keyLine() {
	keyed := store.Write{Record: store.Record{Kind: "run", State: "running", Queue: "q", Key: "k"}}
	ask := store.Ask{Queue: "q", Max: 10}
	unkey := func(id string) {
		r := c.get(id)
		r.Key = ""
		r.Queue = ""
		r.Holder = ""
		r.State = "done"
		c.must(store.Write{Record: r})
	}
	c.fill("late", 1, in("elsewhere"))
	c.fill("k", 5, keyed)
	c.fill("free", 1, in("q"))
	expect.Equal(c, "claimed", idsOf(c.claim(ask)), []string{"k0", "free0"})
	expect.Equal(c, "listed", [][]string{c.list("running"), c.list(store.StateBlocked)}, [][]string{{"k0"}, {"k4", "k3", "k2", "k1"}})
	expect.Equal(c, "blocked record", fmt.Sprint(c.get("k1").Blocked, c.get("k1").State), "truerunning")

	// Neither a holder that leaves its queue nor a blocked record that leaves the line hands the key on.
	parked := c.get("k0")
	parked.Queue, parked.Holder = "", ""
	c.must(store.Write{Record: parked}, store.Write{Record: c.get("k3")})
	unkey("k1")
	expect.Equal(c, "claimed while the key is held", len(c.claim(ask)), 0)
	expect.Equal(c, "blocked without a key", c.get("k1").Blocked, false)

	unkey("k0")
	expect.Equal(c, "the next holder's version", c.get("k2").Version, 1)
	expect.Equal(c, "claimed after a put", idsOf(c.claim(ask)), []string{"k2"})

	// An older record that joins the line waits for the holder, and then goes first.
	late := c.get("late0")
	late.Queue = "q"
	late.Key = "k"
	c.must(store.Write{Record: late})
	expect.Equal(c, "claimed beside the holder", len(c.claim(ask)), 0)
	for key, want := range map[string]string{"k": "k2", "unused": ""} {
		holder, err := c.store.KeyHolder(c.Context(), key)
		expect.NoError(c, err)
		expect.Equal(c, "holder", holder, want)
	}
	c.must(store.Write{Op: store.Delete, Record: c.get("k2")})
	expect.Equal(c, "claimed after a delete", idsOf(c.claim(ask)), []string{"late0"})

	// The holder, the next in line and a newcomer in one call.
	keyed.ID = "newcomer"
	c.must(store.Write{Op: store.Delete, Record: c.get("late0")}, store.Write{Op: store.Delete, Record: c.get("k3")}, keyed)
	expect.Equal(c, "claimed after two deletes", idsOf(c.claim(ask)), []string{"k4"})
	unkey("k4")
	expect.Equal(c, "claimed last", idsOf(c.claim(ask)), []string{"newcomer"})
}

// Four connections add records to one key while they work it off.
func (c storeCheck) keyUnderContention() {
	const each = 6
	var names, holders, finished atomic.Int32
	persist := func(s store.Store, w store.Write) {
		err := store.ErrBusy
		for errors.Is(err, store.ErrBusy) {
			err = s.Write(c.Context(), w)[0]
		}
		if err != nil {
			c.Error(err)
		}
	}
	deadline := time.Now().Add(patience)
	c.together(func(s store.Store) {
		for sent := 0; finished.Load() < 4*each && time.Now().Before(deadline); sent++ {
			if sent < each {
				persist(s, store.Write{Record: store.Record{ID: fmt.Sprint(names.Add(1)), Queue: "q", Key: "k"}})
			}
			claimed, err := s.Claim(c.Context(), claimOf(store.Ask{Queue: "q", Max: 5}))
			if err != nil {
				c.Error(err)
			}
			if holders.Add(int32(len(claimed.Records))) > 1 {
				c.Error("two records have one key")
			}
			time.Sleep(time.Millisecond)
			for _, r := range claimed.Records {
				holders.Add(-1)
				persist(s, store.Write{Op: store.Delete, Record: r})
				finished.Add(1)
			}
		}
	})
	expect.Equal(c, "records that got the key", finished.Load(), 4*each)
}
