package bench

import (
	"slices"
	"strings"
	"time"

	"golang.org/x/sync/errgroup"
)

const (
	jobs, jobBytes, fillBatch = 20_000, 200, 500
	workers                   = 1000

	runs, stepsPerRun, starters = 2000, 5, 64
	warmRuns                    = 500
	loneRuns, idleTime          = 200, 5 * time.Millisecond
	children                    = 2000
)

var stepNames = [stepsPerRun]string{"one", "two", "three", "four", "five"}

// An input is what a run starts with.
type input struct {
	N int `json:"n"`
}

// A system is a contestant that is open on a database.
type system interface {
	// finished asks the database how many jobs or runs have succeeded.
	finished() (int, error)
}

type queue interface {
	system
	// fill adds jobs while no worker is running.
	fill(bodies []string) error
	// drain starts the workers, and returns when the end of every job is committed.
	drain() error
}

// A runner has its workers running.
type runner interface {
	system
	// start returns once a run is committed, and wait once its end is.
	start(in input) (wait func() error, err error)
}

type workload struct {
	name     string
	postgres bool
	steps    int64 // in a round, with those of the warm-up
	suits    func(contestant) bool
	play     func(*round, contestant) error

	unit   string
	figure func(time.Duration) float64
}

var workloads = []workload{
	{
		name: "queue-sqlite", steps: jobs, play: playQueue, unit: "jobs/s", figure: perSecond(jobs),
		suits: func(c contestant) bool { return c.queue != nil },
	},
	stepsWorkload("steps-sqlite", false),
	stepsWorkload("steps-postgres", true),
	{
		name: "latency-sqlite", steps: (warmRuns + loneRuns) * stepsPerRun, play: playLatency, unit: "p50-ms", figure: milliseconds,
		suits: func(c contestant) bool { return c.latency != nil },
	},
	{
		name: "fanout-sqlite", steps: children, play: playFanout, unit: "ms", figure: milliseconds,
		suits: func(c contestant) bool { return c.fanout != nil },
	},
}

func stepsWorkload(name string, postgres bool) workload {
	return workload{
		name: name, postgres: postgres, steps: (1 + runs) * stepsPerRun, play: playSteps, unit: "steps/s", figure: perSecond(runs * stepsPerRun),
		suits: func(c contestant) bool { return c.steps != nil },
	}
}

func perSecond(n float64) func(time.Duration) float64 {
	return func(d time.Duration) float64 { return n / d.Seconds() }
}

func milliseconds(d time.Duration) float64 { return d.Seconds() * 1000 }

func playQueue(r *round, c contestant) error {
	q, err := c.queue(r)
	if err != nil {
		return err
	}
	bodies := slices.Repeat([]string{strings.Repeat("x", jobBytes)}, fillBatch)
	for range jobs / fillBatch {
		if err := q.fill(bodies); err != nil {
			return err
		}
	}
	return r.measure(q, jobs, q.drain)
}

func playSteps(r *round, c contestant) error {
	s, err := warm(c.steps(r))
	if err != nil {
		return err
	}
	return r.measure(s, 1+runs, func() error {
		var group errgroup.Group
		for first := range starters {
			group.Go(func() error {
				var waits []func() error
				for n := first; n < runs; n += starters {
					wait, err := s.start(input{n})
					if err != nil {
						return err
					}
					waits = append(waits, wait)
				}
				for _, wait := range waits {
					if err := wait(); err != nil {
						return err
					}
				}
				return nil
			})
		}
		return group.Wait()
	})
}

func playLatency(r *round, c contestant) error {
	s, err := c.latency(r)
	// A system that has been up for a while reuses its write-ahead log, which syncs faster than a growing one.
	for n := 0; n < warmRuns && err == nil; n++ {
		err = runOne(s, input{n})
	}
	if err != nil {
		return err
	}
	times := make([]time.Duration, loneRuns)
	err = r.measure(s, warmRuns+loneRuns, func() error {
		for n := range times {
			time.Sleep(idleTime)
			start := time.Now()
			if err := runOne(s, input{n}); err != nil {
				return err
			}
			times[n] = time.Since(start)
		}
		return nil
	})
	slices.Sort(times)
	r.Time = times[loneRuns/2]
	return err
}

func playFanout(r *round, c contestant) error {
	s, err := warm(c.fanout(r))
	if err != nil {
		return err
	}
	return r.measure(s, 2+children, func() error { return runOne(s, input{children}) })
}

// warm keeps start-up off the clock with one run. As a parent it has no children.
func warm(s runner, err error) (runner, error) {
	if err != nil {
		return nil, err
	}
	return s, runOne(s, input{})
}

func runOne(s runner, in input) error {
	wait, err := s.start(in)
	if err != nil {
		return err
	}
	return wait()
}
