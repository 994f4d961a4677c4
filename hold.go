package subscriber

import (
	"cmp"
	"slices"
	"time"

	"github.com/subscriber/subscriber/internal/lease"
)

const (
	// maxHeldBytes is how much of their messages the jobs may hold before receiving pauses.
	maxHeldBytes = 128 << 20
	// maxWait stands in for the lease, on a queue that has none, as the longest wait for a slot.
	maxWait = 15 * time.Second
)

func (j *job) size() int { return len(j.Body) + len(j.Raw) }

// canHoldMore reports whether memory, and half of the calls that the queue allows, suffice for another message.
func (d *dispatcher) canHoldMore() bool {
	held := d.jobs + len(d.window.inFlight)
	if held == 0 || d.bytes >= maxHeldBytes {
		return held == 0
	}
	return d.lease == 0 || float64(held+1)*lease.Renewals/d.lease.Seconds() <= d.requests.Pacer.Pace()/2
}

// shed gives back what a wide burst of receives has brought for a handler that
// will not get to it within a lease, so that other subscribers can.
func (d *dispatcher) shed() {
	if d.requests.Info.CountsReturns || d.window.polled && len(d.window.inFlight) > 0 || d.stopping.Err() != nil {
		return
	}
	for _, r := range d.active {
		if r.blocking && r.running > 0 {
			d.line = d.trim(d.line, r)
		} else if len(d.line) == 0 {
			r.waiting = d.trim(r.waiting, r)
		}
	}
}

// trim returns the jobs that are worth keeping behind a busy route.
func (d *dispatcher) trim(jobs []*job, r *route) []*job {
	if len(jobs) <= r.limit {
		return jobs
	}
	lease := cmp.Or(d.lease, maxWait)
	each := max(r.took, time.Since(r.startedAt)) / time.Duration(r.limit)
	if r.rate > 0 {
		each = max(each, time.Duration(float64(time.Second)/float64(r.rate)))
	}
	keep := max(r.limit, int(lease/max(each, time.Microsecond)))
	if len(jobs) <= keep {
		d.wakeIn(time.Second)
		return jobs
	}
	if d.window.polled { // it hides them until their leases end, and newer ones must not pass them
		d.shedUntil = time.Now().Add(lease + time.Second)
	}
	d.unadmit(jobs[keep:])
	d.releaseAll(slices.Clone(jobs[keep:]))
	return jobs[:keep]
}

func (d *dispatcher) unadmit(jobs []*job) {
	for _, j := range jobs {
		if j.route.load--; j.route.blocking {
			d.blockers--
		}
	}
}

// releaseAll gives back jobs that have not started, one by one, to keep their order.
func (d *dispatcher) releaseAll(jobs []*job) {
	if len(jobs) == 0 {
		return
	}
	go func() {
		for _, j := range jobs {
			j.release(d.settling, 0)
			d.event(func() { d.leave(j) })
		}
	}()
}
