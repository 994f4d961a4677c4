package subscriber

import (
	"cmp"
	"context"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/subscriber/subscriber/internal/drain"
	"github.com/subscriber/subscriber/internal/pause"
	"github.com/subscriber/subscriber/internal/runner"
)

// A dispatcher moves messages from the request queues to the handlers. This
// file is the path of a message, in order:
//
//	receive   asks a queue for messages, and matches each to a handler
//	admit     holds back a duplicate, and a message that an older one may still precede
//	arrive    holds a message back while a blocking handler runs
//	enqueue   puts it in its handler's lane, or moves it to the backlog in the store
//	start     gives it a slot
//	work      makes the attempt, answers, and deletes the message or gives it back
//	leave     forgets it
//
// pass releases the messages that were held back for order or for a blocking handler.
// A message that is claimed from the backlog goes from admit straight to enqueue.
//
// Every event takes the lock, changes the state and calls advance, which does
// whatever has become possible. Calls to queues, stores and handlers are made
// outside the lock, each in a goroutine that ends with another event.
type dispatcher struct {
	runner  *runner.Runner
	metrics instruments
	stages  *drain.Stages
	sources []*source
	pauses  *pause.Cache // nil without a store
	chores  sync.WaitGroup

	slowPauseRead atomic.Pointer[time.Time] // when the store last took long to say what is paused

	// These outlast stages.Taking by a moment; see shutDown.
	receiving, moving       context.Context
	endReceiving, endMoving context.CancelFunc

	refused chan error    // a queue refused its credentials at the start
	drained chan struct{} // closed when a shutdown has left no job

	mu        sync.Mutex // guards the rest, and what can change in sources, routes, lanes and jobs
	handlers  []*handler
	lanes     map[laneName]*lane
	unmatched *lane   // takes the messages that no handler does, and those that only need deleting
	crowded   []*lane // those with jobs that wait for a slot
	paused    pause.Set
	workers   workers

	jobs        int
	bytes       int // of their messages
	publishing  int // jobs that only wait for the dead-letter queue
	delayed     map[*job]*time.Timer
	timer       *time.Timer
	timerFiring time.Time // zero if it is not set
}

func newDispatcher(ctx context.Context, s *Subscriber) *dispatcher {
	d := &dispatcher{
		runner: s.runner, metrics: newInstruments(s.runner.Telemetry), stages: drain.New(ctx, s.aborted),
		refused: make(chan error, len(s.requests)), drained: make(chan struct{}),
		lanes: map[laneName]*lane{}, unmatched: newLane(&handler{limit: 64}), delayed: map[*job]*time.Timer{},
	}
	d.receiving, d.endReceiving = context.WithCancel(d.stages.Settling)
	d.moving, d.endMoving = context.WithCancel(d.stages.Working)
	if s.runner.Store != nil {
		d.pauses = pause.NewCache(s.runner.Store.Store)
	}
	for _, q := range s.requests {
		d.sources = append(d.sources, d.newSource(q))
	}
	return d
}

// run dispatches until Run's context ends, and then shuts down.
func (d *dispatcher) run() (err error) {
	defer d.observe()()
	if d.runner.Store != nil {
		d.chores.Go(d.watchPauses)
		d.chores.Go(d.sweep)
	}
	d.event(func() {})
	select {
	case <-d.stages.Taking.Done():
	case err = <-d.refused:
	}
	d.shutDown()
	return err
}

// event applies a change and then does whatever has become possible.
func (d *dispatcher) event(change func()) {
	d.mu.Lock()
	defer d.mu.Unlock()
	change()
	d.advance()
}

func (d *dispatcher) advance() {
	d.crowded = slices.DeleteFunc(d.crowded, func(l *lane) bool {
		d.start(l)
		l.crowded = len(l.waiting) > 0
		return !l.crowded
	})
	for _, src := range d.sources {
		d.pass(src)
	}
	stopping := d.stopping()
	if stopping {
		d.returnUnstarted()
	}
	for _, src := range d.sources {
		if !stopping {
			d.unloadSlowLanes(src)
			d.claimMore(src)
			d.receiveMore(src)
		}
		d.moveMore(src)
	}
}

// receive makes one call to a request queue.
func (d *dispatcher) receive(ctx context.Context, src *source, number, limit int) {
	start := time.Now()
	deliveries, err := src.requests.client.Receive(ctx, limit)
	took := time.Since(start)
	if ctx.Err() != nil && !src.requests.inStore { // we have cut it off
		err = nil
	}
	jobs := make([]*job, len(deliveries))
	for i, delivery := range deliveries {
		jobs[i] = d.newJob(src, &src.requests, delivery, took)
		jobs[i].match()
	}
	if len(jobs) > 0 {
		d.refreshPauses()
		d.metrics.noteReceived(ctx, src, deliveries)
	}
	d.event(func() {
		d.noteReceiveResult(src, err)
		src.window.End(number, len(jobs), took, err)
		for _, j := range jobs {
			d.track(j)
			d.admit(j)
			src.window.Fit(j.route.room() >= 0 && !j.blocking)
		}
	})
}

// admit takes in a job that is new, or whose delay has ended.
func (d *dispatcher) admit(j *job) {
	if j.origin.duplicates.wait(j) {
		return
	}
	src := j.source
	if j.done {
		j.assign(src.unmatched, d.unmatched.handler)
	}
	j.addLoad()
	switch {
	case j.fromBacklog():
		d.enqueue(j)
	case src.info.Polled && (src.hasBlocking || j.route.ordered()):
		// Polls run side by side, so an older message may be with one that has not returned.
		src.reorder.add(j, src.window.Latest())
	default:
		d.arrive(j)
	}
}

// arrive takes a job that is in queue order to the backlog, behind a blocking job, or to its lane.
func (d *dispatcher) arrive(j *job) {
	src := j.source
	switch {
	case j.forBacklog:
		d.move(j)
	case src.hasBlocking || src.blockingJobs > 0 || len(src.gate) > 0:
		src.gate = append(src.gate, j)
	default:
		d.enqueue(j)
	}
}

// pass lets jobs go on that are now known to be in order, and those that no blocking handler holds back.
func (d *dispatcher) pass(src *source) {
	for j := src.reorder.next(src.window); j != nil; j = src.reorder.next(src.window) {
		d.arrive(j)
	}
	for len(src.gate) > 0 && src.blockingInLanes == 0 {
		j := src.gate[0]
		if j.blocking && (src.waiting > 0 || src.window.InFlight() > 0) {
			// Older messages start first, and nothing may be received while this one runs.
			src.interruptWait()
			return
		}
		src.gate[0] = nil
		src.gate = src.gate[1:]
		d.enqueue(j)
	}
}

// enqueue makes a job wait for a slot of its handler.
func (d *dispatcher) enqueue(j *job) {
	if !j.fromBacklog() && j.route.diverts() {
		d.move(j)
		return
	}
	l := j.route.lane
	l.add(j)
	d.start(l)
	if len(l.waiting) > 0 && !l.crowded {
		l.crowded = true
		d.crowded = append(d.crowded, l)
	}
}

// start gives a lane's free slots to its oldest jobs.
func (d *dispatcher) start(l *lane) {
	if l.paused {
		d.evict(l)
	}
	for len(l.waiting) > 0 && l.hasSlot() && !l.mustWaitForKey(l.waiting[0]) {
		if isStale(0, l.waiting[0]) {
			d.shedJobs(l.remove(isStale))
			continue
		}
		if wait := l.pacer.Take(false); wait > 0 {
			d.wakeIn(wait)
			return
		}
		d.runInWorker(l.startNext())
	}
}

// work runs in the job's slot, frees it, and then settles the message.
func (d *dispatcher) work(j *job) {
	l := j.route.lane
	ctx, span := j.startSpan()
	v := j.attempt(ctx) // attempt.go
	j.handler.stopIfRetired()
	if j.canAckInBatch(v) && !span.IsRecording() { // a span includes the delete
		d.event(func() {
			l.free(j)
			d.ackInBatch(j) // acks.go
		})
		return
	}
	d.event(func() { l.free(j) })

	v, err := j.answer(ctx, v) // response.go
	delayed := false
	if v.again {
		j.refund(ctx, v)
		delayed = v.worthHolding && d.canDelay(j, v)
	}
	switch {
	case delayed:
	case v.again:
		j.giveBack(ctx, v)
	default:
		err = j.ack(ctx)
	}
	d.runner.Telemetry.EndSpan(span, cmp.Or(err, v.err))

	d.event(func() {
		d.settled(j)
		if delayed {
			d.delay(j, v.delay)
		} else {
			d.leave(j)
		}
	})
}

// track counts a new job.
func (d *dispatcher) track(j *job) {
	d.jobs++
	d.bytes += j.size()
	j.origin.held++
	j.origin.lease = j.delivery.Lease
	d.watchExpiry(j)
}

// leave forgets a job whose message has been deleted, moved or given back.
func (d *dispatcher) leave(j *job) {
	d.jobs--
	d.bytes -= j.size()
	j.origin.held--
	if j.expiry != nil {
		j.expiry.Stop()
	}
	if j.fromBacklog() && j.mayFreeOthers() {
		j.source.lookAgain(j.line)
	}
	for _, duplicate := range j.origin.duplicates.leave(j) {
		d.admit(duplicate)
	}
}

// wakeIn makes sure that advance is called again within this time.
func (d *dispatcher) wakeIn(wait time.Duration) {
	at := time.Now().Add(wait)
	if !d.timerFiring.IsZero() && !at.Before(d.timerFiring) {
		return
	}
	d.timerFiring = at
	if d.timer != nil {
		d.timer.Reset(wait)
		return
	}
	d.timer = time.AfterFunc(wait, func() {
		d.event(func() { d.timerFiring = time.Time{} })
	})
}
