package subscriber

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/subscriber/subscriber/internal/drain"
)

const (
	// A route counts toward the room for this many messages after its last.
	recentMessages = 64
	// startup is how long a refusal, with no success before it, ends Run.
	startup = time.Minute
)

// A dispatcher moves messages from the queue to the handlers:
//
//	receive → admit → line (only where order matters) → route.waiting → job.work → leave
//
// Every event takes the lock, changes the state and calls advance.
type dispatcher struct {
	*Subscriber
	stages                        *drain.Stages
	stopping, receiving, settling context.Context
	endReceiving                  context.CancelFunc

	mu       sync.Mutex
	window   window
	unusable *route   // takes the messages that no handler does
	active   []*route // those with messages now or lately
	seen     int

	ordered  bool   // with a blocking handler, every message goes through the line
	line     []*job // in queue order, until no receive in flight can bring an older one
	blockers int    // messages of blocking handlers, waiting or running
	blocked  bool   // one of them has left the line

	jobs, bytes int
	aside       int           // jobs that only wait for the dead-letter queue
	lease       time.Duration // of the latest message
	shedUntil   time.Time     // when the messages that were shed are back
	held        map[string]*job
	backoffs    map[*job]*time.Timer
	timer       *time.Timer
	wakeAt      time.Time
	interrupt   context.CancelFunc // ends the latest receive

	trustedAt time.Time
	refused   chan error
	drained   chan struct{}
}

func newDispatcher(ctx context.Context, s *Subscriber) *dispatcher {
	stages := drain.New(ctx, s.aborted)
	receiving, endReceiving := context.WithCancel(stages.Settling)
	return &dispatcher{
		Subscriber: s, stages: stages, stopping: stages.Taking, receiving: receiving, endReceiving: endReceiving, settling: stages.Settling,
		window: window{
			polled: s.requests.Info.Polled, interval: cmp.Or(max(s.rt.Settings.PollingInterval, 0), time.Second),
			width: 1, lastActive: time.Now(),
		},
		unusable: newRoute("", nil, nil, []HandlerOption{MaxConcurrency(64)}),
		ordered:  slices.ContainsFunc(s.routes, func(r *route) bool { return r.blocking }),
		held:     map[string]*job{}, backoffs: map[*job]*time.Timer{},
		trustedAt: time.Now().Add(startup), refused: make(chan error, 1), drained: make(chan struct{}),
	}
}

// event applies a change and then does whatever has become possible.
func (d *dispatcher) event(change func()) {
	d.mu.Lock()
	defer d.mu.Unlock()
	change()
	d.advance()
}

func (d *dispatcher) advance() {
	d.active = slices.DeleteFunc(d.active, func(r *route) bool {
		d.startWaiting(r)
		r.active = r.load > 0 || d.seen-r.lastSeen < recentMessages
		return !r.active
	})
	for len(d.line) > 0 && !d.blocked && d.window.landed(d.line[0].barrier) {
		j := d.line[0]
		if j.route.blocking && slices.ContainsFunc(d.active, func(r *route) bool { return len(r.waiting) > 0 }) {
			break // older messages start first
		}
		d.line, d.blocked = d.line[1:], j.route.blocking
		j.route.waiting = append(j.route.waiting, j)
		d.startWaiting(j.route)
	}
	d.shed()
	if d.stopping.Err() == nil {
		d.receiveMore()
	} else if len(d.window.inFlight) == 0 {
		d.giveBack()
	}
}

func (d *dispatcher) startWaiting(r *route) {
	for len(r.waiting) > 0 && r.hasSlot() {
		if wait := r.pacer.Take(false); wait > 0 {
			d.wakeIn(wait)
			return
		}
		j := r.waiting[0]
		r.waiting[0], r.waiting = nil, r.waiting[1:]
		r.running, r.startedAt = r.running+1, time.Now()
		if r.serial() {
			j.after, j.answered = r.answered, make(chan struct{})
			r.answered = j.answered
		}
		go j.work()
	}
}

func (d *dispatcher) receiveMore() {
	// Finishing work comes first when calls are scarce. Its end is an event.
	if d.blockers > 0 || d.requests.Pacer.Busy() || d.rt.Responses != nil && d.rt.Responses.Pacer.Busy() {
		return
	}
	room, slots, full := 0, 0, 0
	for _, r := range d.active {
		n := r.room(&d.window)
		if n < 0 {
			return // the rest of the backlog is for other subscribers
		}
		room, slots = room+n, slots+max(r.limit, n)
		if n == 0 && r != d.unusable {
			full++
		}
	}
	if full == len(d.routes) {
		return // whatever came would only wait
	}
	d.window.clamp(slots)
	for n := d.window.want(room); n > 0; n = d.window.want(room) {
		wait := max(time.Until(d.window.notBefore), time.Until(d.shedUntil))
		if !d.canHoldMore() {
			wait = time.Second
		}
		if wait <= 0 {
			wait = d.requests.Pacer.Take(false)
		}
		if wait > 0 {
			d.wakeIn(wait)
			return
		}
		ctx, cancel := context.WithCancel(d.receiving)
		d.interrupt = cancel
		go d.receive(ctx, cancel, d.window.issue(), n)
	}
}

func (d *dispatcher) wakeIn(wait time.Duration) {
	at := time.Now().Add(wait)
	if d.timer == nil {
		d.timer = time.AfterFunc(wait, func() { d.event(func() { d.wakeAt = time.Time{} }) })
	} else if !d.wakeAt.IsZero() && !at.Before(d.wakeAt) {
		return
	}
	d.wakeAt = at
	d.timer.Reset(wait)
}

func (d *dispatcher) receive(ctx context.Context, cancel context.CancelFunc, number, limit int) {
	defer cancel()
	start := time.Now()
	deliveries, err := d.requests.Receive(ctx, limit)
	took := time.Since(start)
	if ctx.Err() != nil {
		err = nil
	}
	jobs := make([]*job, len(deliveries))
	for i, delivery := range deliveries {
		jobs[i] = d.newJob(delivery, took)
	}
	d.event(func() {
		if err == nil {
			d.trustedAt = time.Time{}
		} else if errors.Is(err, ErrRefused) && time.Now().Before(d.trustedAt) {
			d.trustedAt = time.Time{}
			d.refused <- fmt.Errorf("%v: %w", d.requests, err)
		}
		d.window.land(number, len(jobs), took, err)
		for _, j := range jobs {
			d.jobs, d.bytes, d.lease = d.jobs+1, d.bytes+j.size(), j.Lease
			d.admit(j)
			d.window.fit(j.route.room(&d.window) >= 0 && !j.route.blocking)
		}
	})
}

// admit gives a job its place. A message that is still held from an earlier
// delivery waits to learn whether that one finishes the work.
func (d *dispatcher) admit(j *job) {
	if first := d.held[j.ID]; j.Lease > 0 && first != nil && first != j {
		if !first.left {
			first.twins = append(first.twins, j)
			return
		}
		j.done = true
	}
	if j.done {
		j.route = d.unusable
	}
	if j.Lease > 0 {
		d.held[j.ID] = j
	}
	r := j.route
	d.seen++
	r.load, r.lastSeen = r.load+1, d.seen
	if !r.active {
		r.active, d.active = true, append(d.active, r)
	}
	if r.blocking {
		d.blockers++
	}
	switch {
	case d.window.polled && (d.ordered || r.serial()):
		// Any older message is with a receive that had begun when this one arrived.
		j.barrier = d.window.issued
		i, _ := slices.BinarySearchFunc(d.line, j, func(a, b *job) int {
			return cmp.Or(a.Created.Compare(b.Created), cmp.Compare(a.ID, b.ID))
		})
		d.line = slices.Insert(d.line, i, j)
	case d.ordered:
		if j.barrier = 0; r.blocking {
			j.barrier = d.window.issued
			d.interrupt()
		}
		d.line = append(d.line, j)
	default:
		r.waiting = append(r.waiting, j)
	}
}

// returned frees the slot of a job whose handler has returned.
func (d *dispatcher) returned(j *job) {
	r := j.route
	r.running, r.load, r.settling = r.running-1, r.load-1, r.settling+1
	if r.blocking {
		d.blockers, d.blocked = d.blockers-1, false
	}
}

// stepAside frees a route of a job that only waits for the dead-letter queue, unless too many do.
func (d *dispatcher) stepAside(r *route) (aside bool) {
	d.event(func() {
		if aside = d.aside < maxAside; aside {
			d.aside, r.settling = d.aside+1, r.settling-1
		}
	})
	return aside
}

// leave forgets a settled job.
func (d *dispatcher) leave(j *job) {
	d.jobs, d.bytes = d.jobs-1, d.bytes-j.size()
	j.left = true
	d.metrics.inFlight.Add(d.settling, -1)
	if d.held[j.ID] == j {
		delete(d.held, j.ID)
	}
	if j.done && j.lease.Lost() && len(j.twins) == 0 && j.Lease > 0 {
		// A redelivery may be on its way to us, and must not run again.
		d.held[j.ID] = &job{left: true}
		time.AfterFunc(time.Minute, func() {
			d.mu.Lock()
			defer d.mu.Unlock()
			if h := d.held[j.ID]; h != nil && h.left {
				delete(d.held, j.ID)
			}
		})
	}
	for _, twin := range j.twins {
		twin.done = twin.done || j.done
		d.admit(twin)
	}
}
