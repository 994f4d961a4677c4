//go:build unix

package faultrun

import (
	"testing"
	"time"
)

// steady is a lease that no busy machine lets lapse.
const steady = time.Minute

func TestFindsBrokenAckOrder(t *testing.T) {
	t.Parallel()
	r := newRig(t, plan{defect: earlyAck, rate: payRate})
	<-r.feed(r.draw(mix{messages: 50}), 0)
	r.killInHandler()
	r.must("the request queue to empty", r.requestsGone) // so what is missing is lost, and not late
	r.finish(time.Second).mustFind(t, unanswered)
}

func TestFindsBrokenVersionCheck(t *testing.T) {
	t.Parallel()
	r := newRig(t, plan{defect: noVersionCheck, rate: payRate})
	bait := r.orderBait()
	r.pause(bait, lease)
	await(waitLimit, func() bool { return len(r.beginners(bait, closeStep)) > 1 })
	r.finish(time.Second).mustFind(t, ranAgain)
}

func TestFindsBrokenLimits(t *testing.T) {
	t.Parallel()
	r := newRig(t, plan{defect: noLimits, lease: steady, rate: 0.1})
	var baits []job
	for range 2 * payConcurrency {
		baits = append(baits, r.orderBait())
	}
	for _, bait := range baits {
		r.holder(bait)
	}
	for _, bait := range baits {
		r.release(bait)
	}
	r.finish(time.Second).mustFind(t, overConcurrency, overRate)
}

func TestFindsBrokenKeys(t *testing.T) {
	t.Parallel()
	r := newRig(t, plan{defect: noKeys, lease: steady})
	run := r.bait(r.drawBooking(), succeeds, byStart, reserveStep)
	keyed := r.bait(r.drawKeyed(), flaky, byPostgres, "")
	for _, pair := range [][2]job{{run, r.drawBooking()}, {keyed, r.drawKeyed()}} {
		bait := pair[0]
		r.holder(bait)
		next := r.follow(bait, pair[1])
		r.must(next.Key+" to pass "+bait.Key, func() bool { return len(r.beginners(next, bait.GateAt)) > 0 })
		r.release(bait)
	}
	r.finish(waitLimit).mustFind(t, runsOutOfOrder, runsAtOnce, messagesOutOfOrder, messagesAtOnce)
}

func TestFindsBrokenFlows(t *testing.T) {
	t.Parallel()
	r := newRig(t, plan{defect: badFlows, lease: steady})
	// Each waits at its first step until it is signalled, so that none times out first.
	for key, f := range map[string]fate{"done": succeeds, "failed": rejected, dropsSignal: succeeds, deniesSignal: succeeds} {
		bait := r.bait(job{Key: key, kind: booking}, f, byStart, reserveStep)
		r.must("the signal for "+key, func() bool { return r.mail.missing([]job{bait}) == 0 })
		r.release(bait)
	}
	r.awaitTicks(2)
	r.finish(waitLimit).mustFind(t, signalLost, signalTaken, notUndone, undoOrder, doneUndone, tickTwice)
}

func TestFindsBrokenReload(t *testing.T) {
	t.Parallel()
	r := newRig(t, plan{defect: badReload, lease: steady, rate: payRate})
	r.reloadInWork()
	<-r.feed(r.draw(mix{messages: 10}), 0)
	r.finish(waitLimit).mustFind(t, staleHandler, cutShort)
}

func TestFindsBlindWitness(t *testing.T) {
	c := checker{verdict: &verdict{violations: map[rule][]string{}}}
	for range 4 {
		c.all = append(c.all, &call{run: "unleased", began: time.Now()})
	}
	c.checkWitnesses()
	c.verdict.mustFind(t, unwitnessed)
}
