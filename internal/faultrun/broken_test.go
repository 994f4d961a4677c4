//go:build unix

package faultrun

import (
	"context"
	"slices"
	"testing"
	"time"

	"github.com/subscriber/subscriber"
	"github.com/subscriber/subscriber/internal/storeio"
	"github.com/subscriber/subscriber/store"
)

// A defect is put into the workers to show that the checks can fail.
type defect string

const (
	earlyAck       defect = "early ack"
	noVersionCheck defect = "no version check"
	noLimits       defect = "no limits"
)

func TestFindsBrokenAckOrder(t *testing.T) {
	t.Parallel()
	r := newRig(t, plan{defect: earlyAck, rate: payRate})
	<-r.feed(r.draw(50, 0), 0)
	r.killInHandler()
	r.must("the request queue to empty", r.requestsGone) // so what is missing is lost, and not late
	r.finish(time.Second).mustFind(t, unanswered)
}

func TestFindsBrokenVersionCheck(t *testing.T) {
	t.Parallel()
	r := newRig(t, plan{defect: noVersionCheck, rate: payRate})
	bait := r.bait(r.drawRun())
	r.pause(bait)
	await(waitLimit, func() bool { return len(r.beginners(bait, closeStep)) > 1 })
	r.finish(time.Second).mustFind(t, ranAgain)
}

func TestFindsBrokenLimits(t *testing.T) {
	t.Parallel()
	r := newRig(t, plan{defect: noLimits, rate: 0.1})
	var baits []job
	for range 2 * payConcurrency {
		baits = append(baits, r.bait(r.drawRun()))
	}
	for _, bait := range baits {
		r.holder(bait)
	}
	for _, bait := range baits {
		r.release(bait)
	}
	r.finish(time.Second).mustFind(t, overConcurrency, overRate)
}

func (d defect) queue(q subscriber.Queue) subscriber.Queue {
	if d == earlyAck {
		return earlyAcker{q}
	}
	return q
}

func (d defect) store(s store.Store) store.Store {
	switch d {
	case noVersionCheck:
		return overwriter{s}
	case noLimits:
		return unlimited{s}
	}
	return s
}

// An earlyAcker deletes each message before it is answered.
type earlyAcker struct{ subscriber.Queue }

func (q earlyAcker) Receive(ctx context.Context, limit int) ([]*subscriber.Delivery, error) {
	deliveries, err := q.Queue.Receive(ctx, limit)
	for _, d := range deliveries {
		if d.Ack(ctx) == nil {
			d.Lease = 0
		}
	}
	return deliveries, err
}

// An overwriter changes a record whatever its version.
type overwriter struct{ store.Store }

func (s overwriter) Write(ctx context.Context, writes ...store.Write) []error {
	writes = slices.Clone(writes)
	for i, w := range writes {
		current, err := storeio.Lookup(ctx, s.Store, w.ID)
		if err != nil {
			return slices.Repeat([]error{err}, len(writes))
		}
		if w.Version > 0 && current.Version > 0 {
			writes[i].Version = current.Version
		}
	}
	return s.Store.Write(ctx, writes...)
}

// unlimited claims with no regard to a queue's limits.
type unlimited struct{ store.Store }

func (s unlimited) Claim(ctx context.Context, c store.Claim) (store.Claimed, error) {
	c.Asks = slices.Clone(c.Asks)
	for i, ask := range c.Asks {
		c.Asks[i] = store.Ask{Queue: ask.Queue, Max: ask.Max}
	}
	return s.Store.Claim(ctx, c)
}
