//go:build unix

package faultrun

import (
	"flag"
	"fmt"
	"os"
	"slices"
	"testing"
	"time"
)

var (
	full = flag.Bool("full", false, "run 50,000 messages and 10,000 runs")
	seed = flag.Uint64("seed", 1, "the seed of the jobs and the faults")
	soak = flag.Duration("soak", 0, "run the soak test for this long")
)

func TestMain(m *testing.M) {
	setup := os.Getenv(workerVariable)
	if setup == "" {
		os.Exit(m.Run())
	}
	if err := work(setup); err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
}

func TestFaults(t *testing.T) {
	t.Parallel()
	r := newRig(t, plan{rabbit: true, failing: true, rate: payRate})
	load := mix{messages: 1200, keyed: 300, orders: 120, bookings: 120}
	rounds, gap := 1, time.Second
	faults := []func(){
		r.killInHandler, r.killInStep, r.killInUndo, r.killInKeyed, r.pauseInHandler, r.pauseInStep,
		r.restartPostgres, r.restartRabbit, r.reloadInWork,
	}
	if *full {
		load = mix{messages: 40_000, keyed: 10_000, orders: 5000, bookings: 5000}
		rounds, gap = 4, 4*time.Second
		faults = append(faults, r.pauseInUndo, r.pauseInKeyed)
	}
	var schedule []func()
	for range rounds {
		r.dice.Shuffle(len(faults), func(i, j int) { faults[i], faults[j] = faults[j], faults[i] })
		schedule = slices.Concat(schedule, []func(){r.storm}, faults)
	}

	// Each fault has its own share of the jobs, so all come under load on a machine of any speed.
	jobs := r.draw(load)
	for i, fault := range schedule {
		fed := r.feed(jobs[i*len(jobs)/len(schedule):(i+1)*len(jobs)/len(schedule)], gap)
		time.Sleep(gap / 3)
		fault()
		<-fed
	}
	r.awaitTicks(1)
	r.finish(time.Minute).mustBeClean(t)
	for _, failure := range failures {
		if r.front.count(failure) == 0 {
			t.Errorf("the queue's failures never included %s", failure)
		}
	}
}
