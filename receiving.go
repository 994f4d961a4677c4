package subscriber

import (
	"cmp"
	"context"
	"math"
	"slices"
	"time"

	"github.com/subscriber/subscriber/internal/lease"
)

// This file decides how much is received: enough to keep the handlers busy, and
// no more, so that the rest of a queue is left for other subscribers.

const (
	// A route counts toward what is received for this many messages after its last.
	recentMessages = 64
	// maxHeldBytes is how much of their messages the jobs may hold before receiving pauses.
	maxHeldBytes = 128 << 20
	// maxWait stands in for the lease, on a queue that has none, as the longest wait for a slot.
	maxWait = 15 * time.Second
)

// room estimates how many more messages the route could take once a receive
// returns. It is negative if more are already waiting than will get a slot by then.
func (r *route) room() int {
	if r.diverts() {
		return r.source.roomToMove()
	}
	room := r.lane.room(r.source.window.RoundTrip(), !r.source.info.Polled)
	switch {
	case room > 0 || r.expected+r.waiting > 0:
		return room
	case len(r.lane.waiting) > 0: // those are other queues' messages, and this queue must get its turn
		return 1
	}
	return 0
}

// room adds up the room and the slots of the routes that have had messages lately. ok is false if nothing should be received.
func (src *source) room() (room, slots int, ok bool) {
	src.active = slices.DeleteFunc(src.active, func(r *route) bool {
		r.active = r.load > 0 || src.admitted-r.lastSeen < recentMessages
		return !r.active
	})
	full := 0
	for _, r := range src.active {
		n := r.room()
		if n < 0 {
			return 0, 0, false
		}
		room += n
		slots += max(r.lane.handler.limit, n)
		if n == 0 && r.lane.registered {
			full++
		}
	}
	// If all handlers are full, whatever came would only wait.
	return room, slots, full == 0 || full < len(*src.table.Load())
}

func (d *dispatcher) receiveMore(src *source) {
	if src.window.Want(math.MaxInt) == 0 || !d.backlogAllowsReceiving(src) || src.returning > 0 {
		return
	}
	client := src.requests.client
	room, slots, ok := src.room()
	// When calls are scarce, responses and deletes go first.
	callsWait := client.Pacer.Busy() || d.runner.Responses != nil && d.runner.Responses.Pacer.Busy()
	if !ok || src.blockers > 0 || callsWait {
		src.noteHeldUp() // the end of any job is an event, and brings us here again
		return
	}
	src.window.Clamp(slots)
	for n := src.window.Want(room); n > 0; n = src.window.Want(room) {
		if !d.canHoldMore(src) {
			src.noteHeldUp()
			d.wakeIn(time.Second)
			return
		}
		wait := max(time.Until(src.window.NotBefore()), time.Until(src.shedUntil))
		if wait <= 0 {
			wait = client.Pacer.Take(false)
		}
		if wait > 0 {
			d.wakeIn(wait)
			return
		}
		src.heldUpSince = time.Time{}
		ctx, cancel := context.WithCancel(d.receiving)
		src.interrupt = cancel
		number := src.window.Begin()
		go func() {
			defer cancel()
			d.receive(ctx, src, number, n)
		}()
	}
}

func (src *source) noteHeldUp() {
	if src.heldUpSince.IsZero() && src.window.InFlight() == 0 {
		src.heldUpSince = time.Now()
	}
}

func (src *source) heldUpFor() time.Duration {
	if src.heldUpSince.IsZero() {
		return 0
	}
	return time.Since(src.heldUpSince)
}

// canHoldMore reports whether there is memory for another message, and whether
// renewing all leases would then take at most half of the queue's calls.
func (d *dispatcher) canHoldMore(src *source) bool {
	held := src.requests.held + src.window.InFlight()
	switch {
	case held == 0:
		return true
	case d.bytes >= maxHeldBytes:
		return false
	case src.requests.lease == 0:
		return true
	}
	renewalsPerSecond := float64(held+1) * lease.Renewals / src.requests.lease.Seconds()
	return renewalsPerSecond <= src.requests.client.Pacer.Pace()/2
}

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
	if src.blocking > 0 && src.canShed() {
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
		j.unexpect()
		if src := j.source; src.info.Polled && j.line == nil {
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
