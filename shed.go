package subscriber

import (
	"cmp"
	"slices"
	"time"
)

// This file gives back the messages that were received and will not start soon.

// unloadSlowLanes gets rid of the messages that a wide receive has brought for a handler that has turned out to be slow.
func (d *dispatcher) unloadSlowLanes(src *source) {
	for _, l := range d.crowded {
		r := src.routes[l]
		if r == nil {
			continue
		}
		if r.spills() {
			d.spill(r)
		} else if len(src.gate) == 0 && src.canShed() {
			d.shed(l, &src.requests)
		}
		if src.backlog != nil {
			d.shed(l, &src.backlog.origin)
		}
	}
	if src.blockingInLanes > 0 && src.canShed() {
		d.shedGate(src)
	}
}

// canShed reports whether messages can be given back to the queue at no cost to their order or their delivery count.
func (src *source) canShed() bool {
	return !src.info.CountsReturns && (!src.info.Polled || src.window.InFlight() == 0)
}

// shed gives back the newest jobs of an origin that a lane will not get to within a lease, so that other subscribers can.
func (d *dispatcher) shed(l *lane, o *origin) {
	if keep := d.worthKeeping(l, o, len(l.waiting)); keep < len(l.waiting) {
		d.shedJobs(l.remove(func(position int, j *job) bool { return position >= keep && j.origin == o }))
	}
}

// shedGate gives back the jobs behind a blocking one that will not start within a lease.
func (d *dispatcher) shedGate(src *source) {
	for _, r := range src.active {
		if r.lane.handler.blocking && len(r.lane.running) > 0 {
			keep := d.worthKeeping(r.lane, &src.requests, len(src.gate))
			d.shedJobs(slices.Clone(src.gate[keep:]))
			src.gate = slices.Delete(src.gate, keep, len(src.gate))
		}
	}
}

// worthKeeping returns how many of the jobs that wait for a lane will start within a lease.
func (d *dispatcher) worthKeeping(l *lane, o *origin, waiting int) int {
	if waiting <= l.handler.limit || o.held == 0 {
		return waiting
	}
	d.wakeIn(time.Second) // the lane may slow down without any event
	return min(waiting, max(l.handler.limit, int(cmp.Or(o.lease, maxWait)/l.interval())))
}

func (d *dispatcher) shedJobs(jobs []*job) {
	for _, j := range jobs {
		j.dropLoad()
		if src := j.source; src.info.Polled && !j.fromBacklog() {
			// The queue hides the message until its lease ends, and newer ones must not pass it.
			src.shedUntil = time.Now().Add(src.requests.lease + time.Second)
		}
	}
	d.returnJobs(jobs)
}

// returnJobs gives back jobs that are not running. Their order is kept: a
// store knows it anyway, and any other queue gets them one by one.
func (d *dispatcher) returnJobs(jobs []*job) {
	var inOrder []*job
	for _, j := range jobs {
		j.source.returning++
		if j.origin.inStore {
			go d.returnInOrder(j)
		} else {
			inOrder = append(inOrder, j)
		}
	}
	if inOrder != nil {
		go d.returnInOrder(inOrder...)
	}
}

func (d *dispatcher) returnInOrder(jobs ...*job) {
	for _, j := range jobs {
		j.giveBack(d.stages.Settling, verdict{again: true, excused: true})
		d.event(func() {
			j.source.returning--
			d.leave(j)
		})
	}
}
