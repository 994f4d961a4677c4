package subscriber

import (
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

// room adds up the room and the slots of the routes that have had messages lately, and
// drops the others from src.active. ok is false if nothing should be received.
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
	if !ok || src.blockingJobs > 0 || callsWait {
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
