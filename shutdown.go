package subscriber

import (
	"context"
	"slices"
	"sync"
	"time"

	"github.com/subscriber/subscriber/internal/drain"
	"github.com/subscriber/subscriber/internal/storeio"
	"github.com/subscriber/subscriber/internal/wake"
	"github.com/subscriber/subscriber/queue"
)

func (d *dispatcher) stopping() bool { return d.stages.Taking.Err() != nil }

// shutDown stops receiving, and waits for the jobs that are running.
func (d *dispatcher) shutDown() {
	d.stages.Stop()
	// Polls and moves that are under way get a moment to finish.
	defer time.AfterFunc(time.Second, d.endReceiving).Stop()
	defer time.AfterFunc(5*time.Second, d.endMoving).Stop()

	var longest time.Duration
	d.event(func() {
		for _, src := range d.sources {
			src.interruptWait()
		}
		for _, l := range d.lanes {
			longest = max(longest, l.handler.timeout)
			for _, j := range l.running {
				longest = max(longest, j.handler.timeout)
			}
		}
		if d.jobs > 0 {
			d.runner.Log.Info("draining", "messages", d.jobs)
		}
	})
	d.stages.Wait(d.drained, drain.Timeout(d.runner.Settings.ShutdownTimeout, longest), d.runner.Log)
	d.close()
}

// returnUnstarted gives back every message that has not started, once no more can arrive.
func (d *dispatcher) returnUnstarted() {
	if slices.ContainsFunc(d.sources, (*source).asking) {
		return
	}
	var unstarted []*job
	for _, l := range d.crowded {
		unstarted = append(unstarted, l.remove(everyJob)...)
	}
	for _, src := range d.sources {
		unstarted = append(unstarted, src.gate...)
		src.gate = nil
		src.endTurnIfDone()
	}
	for _, j := range unstarted {
		j.dropLoad()
	}
	for j, timer := range d.delayed {
		timer.Stop()
		unstarted = append(unstarted, j)
	}
	clear(d.delayed)
	d.returnJobs(unstarted)

	select {
	case <-d.drained:
	default:
		if d.jobs == 0 {
			close(d.drained)
		}
	}
}

// asking reports whether a receive or a claim is under way.
func (src *source) asking() bool {
	return src.window.InFlight() > 0 || src.backlog != nil && src.backlog.claiming
}

// close lets go of everything that outlasts a job.
func (d *dispatcher) close() {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(d.stages.Taking), time.Second)
	defer cancel()
	var closing sync.WaitGroup
	d.mu.Lock()
	d.workers.close()
	for _, l := range d.lanes {
		closing.Go(l.handler.stop)
	}
	d.mu.Unlock()
	for _, src := range d.sources {
		closing.Go(func() {
			if p, ok := src.requests.client.Queue.(queue.Prefetcher); ok {
				p.StopPrefetch()
			}
			if src.backlog != nil {
				d.closeBacklog(ctx, src)
			}
		})
	}
	closing.Wait()
	d.chores.Wait()
}

// sweep deletes the records that processes have left behind, such as the counts of messages that expired.
func (d *dispatcher) sweep() {
	for wait := time.Minute; wake.Sleep(d.stages.Taking, wait); {
		wait = time.Hour
		if storeio.Sweep(d.stages.Taking, d.runner.Store.Store, storeio.Expiring) {
			wait = 0
		}
	}
}
