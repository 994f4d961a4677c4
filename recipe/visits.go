package recipe

import (
	"context"
	"strings"
	"time"

	"github.com/subscriber/subscriber/internal/flow"
	"github.com/subscriber/subscriber/store"
)

// An engine claims from a queue that it does not declare once that is this
// overdue, so that a deploy which removes a queue strands no run.
const strayAfter = 10 * time.Second

// visits are a scheduler's claims from queues that its engine does not declare.
type visits struct {
	planned map[string]*slots // for the next claim
	latest  map[string]visit
}

type visit struct {
	at    time.Time
	slots *slots
}

// take returns the queues that the next claim should ask, once.
func (v *visits) take() map[string]*slots {
	planned := v.planned
	v.planned = nil
	return planned
}

// plan finds the queues to visit now, and returns how long it is until the next visit.
func (v *visits) plan(ctx context.Context, e *Engine, next map[string]store.Next) time.Duration {
	wait := never
	for queue, next := range next {
		if e.queues[queue] != nil {
			continue
		}
		in, resumed := e.visitIn(ctx, queue, next.In)
		size := e.Workers
		// The queue may be another program's, so it is only sampled until its runs turn out to be ours.
		if last := v.latest[queue]; !resumed && (last.slots == nil || !last.slots.movedOn.Load()) {
			in = max(in, strayAfter-time.Since(last.at))
			size = min(size, 16)
		}
		if in <= 0 {
			v.add(queue, size)
		}
		wait = min(wait, in)
	}
	return wait
}

func (v *visits) add(queue string, size int) {
	if v.planned == nil {
		v.planned = map[string]*slots{}
	}
	if v.latest == nil {
		v.latest = map[string]visit{}
	}
	slots := newSlots(queue, size, Limit{})
	slots.backlog = true
	slots.visiting = true
	v.planned[queue] = slots
	v.latest[queue] = visit{time.Now(), slots}
}

// visitIn says when to look into an undeclared queue that is due after some
// time, and whether it has the runs of one of our recipes after a pause.
func (e *Engine) visitIn(ctx context.Context, queue string, due time.Duration) (_ time.Duration, resumed bool) {
	name, parked := strings.CutPrefix(queue, flow.PausedPrefix)
	switch {
	case parked && e.pauses.Get(ctx).Has(name):
		return never, false
	case parked && e.recipes[name].hasSteps():
		return due, true
	case !parked && strings.HasPrefix(queue, flow.QueuePrefix+"/"): // another program's schedule, or from a later release
		return never, false
	}
	return due + strayAfter, false
}
