package bench

import (
	"slices"
	"time"

	"golang.org/x/sync/errgroup"
)

const (
	starters  = 64
	idleTime  = 5 * time.Millisecond // before each lone run
	fillJobs  = 500
	fillBytes = 4 << 20
)

func playQueue(r *round, c contestant) error {
	q, err := c.queue(r)
	if err != nil {
		return err
	}
	var stop func() error
	return r.play(q, pass{
		runs:   r.count,
		steps:  r.count,
		before: func() error { return fill(r, q) },
		work: func() (err error) {
			stop, err = q.drain(r.count)
			return err
		},
		after: func() error { return stop() },
	})
}

func fill(r *round, q queue) error {
	batch := min(fillJobs, fillBytes/r.workload.inputBytes)
	for left := r.count; left > 0; left -= batch {
		bodies := make([][]byte, min(left, batch))
		for i := range bodies {
			bodies[i] = []byte(r.noise.take(r.workload.inputBytes))
		}
		if err := q.fill(bodies); err != nil {
			return err
		}
	}
	return r.analyze()
}

func playSteps(r *round, c contestant) error {
	s, err := c.steps(r)
	if err != nil {
		return err
	}
	if err := r.warm(s, 1, r.workload.steps); err != nil {
		return err
	}
	return r.play(s, pass{runs: r.count, steps: r.count * r.workload.steps, work: func() error {
		return startAll(r, s, func(waits []func() error) error {
			for _, wait := range waits {
				if err := wait(); err != nil {
					return err
				}
			}
			return nil
		})
	}})
}

// startAll starts the round's runs from many goroutines, each of which then passes its own to finish.
func startAll(r *round, s runner, finish func(waits []func() error) error) error {
	var group errgroup.Group
	for first := range starters {
		group.Go(func() error {
			var waits []func() error
			for n := first; n < r.count; n += starters {
				wait, err := s.start(input{N: n, Text: r.noise.take(r.workload.inputBytes)})
				if err != nil {
					return err
				}
				waits = append(waits, wait)
			}
			return finish(waits)
		})
	}
	return group.Wait()
}

func playLatency(r *round, c contestant) error {
	s, err := c.latency(r)
	if err != nil {
		return err
	}
	// A system that has been up for a while reuses its write-ahead log, which syncs faster than a growing one.
	if err := r.warm(s, r.scaled(r.workload.warmUp), r.workload.steps); err != nil {
		return err
	}
	var middle time.Duration
	err = r.play(s, pass{runs: r.count, steps: r.count * r.workload.steps, work: func() (err error) {
		middle, err = medianWhenIdle(r.count, func(n int) error { return runOne(s, input{N: n}) })
		return err
	}})
	r.result.Time = middle
	if err == nil && r.task.Contestant == us && !r.workload.postgres {
		r.result.Syncs, err = timeSyncs(r, 1+r.workload.steps)
	}
	return err
}

// medianWhenIdle times some work so many times, each after a pause.
func medianWhenIdle(count int, work func(n int) error) (time.Duration, error) {
	times := make([]time.Duration, count)
	for n := range times {
		time.Sleep(idleTime)
		start := time.Now()
		if err := work(n); err != nil {
			return 0, err
		}
		times[n] = time.Since(start)
	}
	slices.Sort(times)
	return times[len(times)/2], nil
}

func playFanout(r *round, c contestant) error {
	s, err := c.fanout(r)
	if err != nil {
		return err
	}
	if err := r.warm(s, 1, 0); err != nil { // a parent without children
		return err
	}
	return r.play(s, pass{runs: 1 + r.count, steps: r.count, work: func() error { return runOne(s, input{N: r.count}) }})
}

// warm keeps start-up off the clock with some runs, of this many steps each.
func (r *round) warm(s runner, runs, steps int) error {
	r.expectedRuns += runs
	r.expectedSteps += runs * steps
	for range runs {
		if err := runOne(s, input{}); err != nil {
			return err
		}
	}
	return nil
}

func runOne(s runner, in input) error {
	wait, err := s.start(in)
	if err != nil {
		return err
	}
	return wait()
}
