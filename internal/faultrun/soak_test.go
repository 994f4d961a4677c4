//go:build unix

package faultrun

import (
	"context"
	"runtime"
	"runtime/metrics"
	"slices"
	"testing"
	"time"

	"github.com/subscriber/subscriber/simplemq"
)

const (
	soakRound = 5 * time.Second
	// What a floor may rise by, from the second quarter of the soak to the last.
	heapSlack      = 512 << 10
	goroutineSlack = 20
)

func TestSoak(t *testing.T) {
	if *soak == 0 {
		t.Skip("needs -soak DURATION")
	}
	if *soak < time.Minute {
		t.Fatal("-soak must be a minute or more")
	}
	r := newRig(t, plan{rabbit: true, failing: true, sample: true, rate: payRate})
	for round := range int(*soak / soakRound) {
		if round%3 == 0 {
			r.storm()
		}
		fed := r.feed(r.draw(mix{messages: 800, keyed: 200, orders: 100, bookings: 50}), soakRound)
		time.Sleep(soakRound / 2)
		r.reload()
		<-fed
	}
	end := time.Now()
	r.finish(time.Minute).mustBeClean(t)

	for _, p := range r.processes {
		var heap, goroutines []int
		for _, e := range r.events(p) {
			if e.Kind == sampled && e.At.After(r.start) && e.At.Before(end) { // only under load
				heap = append(heap, e.Heap)
				goroutines = append(goroutines, e.Goroutines)
			}
		}
		if len(heap) < 20 {
			t.Fatalf("%s took only %d samples", p.name, len(heap))
		}
		t.Logf("%s, floor of each quarter: live heap %v bytes (peak %d), goroutines %v (peak %d)",
			p.name, floors(heap), slices.Max(heap), floors(goroutines), slices.Max(goroutines))
		if !flat(heap, heapSlack) {
			t.Errorf("the live heap of %s grew", p.name)
		}
		if !flat(goroutines, goroutineSlack) {
			t.Errorf("the goroutines of %s grew", p.name)
		}
	}
}

// floors returns the least sample of each quarter. Work in flight comes and goes, but a leak raises the floor.
func floors(samples []int) (least [4]int) {
	for i := range least {
		least[i] = slices.Min(samples[i*len(samples)/4 : (i+1)*len(samples)/4])
	}
	return least
}

// flat leaves the first quarter for pools and caches to fill.
func flat(samples []int, slack int) bool {
	least := floors(samples)
	return least[3] <= least[1]+slack
}

func TestFlatFindsALeak(t *testing.T) {
	var steady, leaking []int
	for i := range 100 {
		n := min(10*i, 200) + 300*(i%7/6) // a warm-up, and bursts
		steady = append(steady, n)
		leaking = append(leaking, n+i)
	}
	if !flat(steady, goroutineSlack) || flat(leaking, goroutineSlack) {
		t.Errorf("want only the first to be flat: %v and %v", floors(steady), floors(leaking))
	}
}

// sample first has the clients close their idle connections. Those stay for 90 s
// after a burst, with two goroutines each, and would hide a small leak or mimic
// one. A leaked connection is not idle, and still counts.
func (w *worker) sample(ctx context.Context, clients ...*simplemq.Queue) {
	live := []metrics.Sample{{Name: "/gc/heap/live:bytes"}}
	for tick := time.Tick(500 * time.Millisecond); ctx.Err() == nil; <-tick {
		for _, q := range clients {
			_ = q.Close() // it connects again on its next call
		}
		runtime.GC()
		runtime.GC() // the second empties the sync.Pools
		metrics.Read(live)
		w.journal.note(event{Kind: sampled, Heap: int(live[0].Value.Uint64()), Goroutines: runtime.NumGoroutine()})
	}
}
