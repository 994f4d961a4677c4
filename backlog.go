package subscriber

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/subscriber/subscriber/internal/backlog"
	"github.com/subscriber/subscriber/internal/health"
	"github.com/subscriber/subscriber/internal/storequeue"
	"github.com/subscriber/subscriber/internal/tally"
	"github.com/subscriber/subscriber/store"
)

// This file moves messages to the backlog in the store. claim.go takes them from there.

const (
	// A lane is slow if it has started fewer messages a second than quickRate for
	// spillAfter. A quicker one runs its messages in less time than it takes to move them.
	quickRate  = 12_000
	spillAfter = 250 * time.Millisecond
)

// A sourceBacklog is the part of a source that waits in the store.
type sourceBacklog struct {
	store    *backlog.Backlog
	origin   origin
	openedAt time.Time
	ordered  *storequeue.OrderedReceiver // nil unless the request queue is in the store

	// The rest is guarded by the dispatcher's lock.
	used     bool   // one of the source's handlers has a key or a backlog
	toMove   []*job // in queue order
	moving   bool   // a batch is on its way to the store
	unmoved  int    // jobs in toMove or in that batch
	unacked  int    // jobs that are in the store, and still on the request queue
	gaveBack bool   // a job that should have been moved went back to the queue

	lines     map[string]*line
	pending   []*line // those that have messages, or may have
	claiming  bool
	known     bool        // the first claim has returned
	startedAt time.Time   // when that claim became due
	lookDue   bool        // it is time for a claim, even if no line calls for one
	poll      *time.Timer // sets lookDue
	notBefore time.Time
	failures  int
	roundTrip time.Duration

	turns turns
}

// newSourceBacklog returns nil if there is no store. Without WithStore, a request queue in a store uses that store.
func (d *dispatcher) newSourceBacklog(src *source) *sourceBacklog {
	s := d.runner.Store
	q, inStore := src.requests.client.Queue.(*storequeue.Queue)
	if s == nil && inStore {
		s = health.NewStore(q.Store())
	}
	if s == nil {
		return nil
	}
	inPlace := inStore && q.Store() == s.Store
	b := &sourceBacklog{store: backlog.New(s, src.info.Name, inPlace), lines: map[string]*line{}, openedAt: time.Now(), startedAt: time.Now()}
	b.origin.client = d.runner.Client("request", b.store.Receipts)
	b.origin.client.InStore()
	b.origin.inStore = true
	b.poll = time.AfterFunc(unusedPoll, func() {
		d.event(func() { b.lookDue = true })
	})
	if inPlace {
		b.ordered = q.InOrder(src.hasKey)
		src.requests.client.Queue = b.ordered
	}
	return b
}

func (d *dispatcher) installInBacklog(src *source, table []tableEntry) {
	b := src.backlog
	for _, l := range b.lines {
		l.disown()
	}
	b.used = false
	var served []string
	for _, e := range table {
		e.route.line = b.line(e.handler.line)
		e.route.line.owner = e.route
		e.route.line.orphan = false
		served = append(served, e.handler.line)
		b.used = b.used || e.handler.backlog
		if e.handler.key != nil && !src.info.Unordered {
			d.needTurns(src)
		}
	}
	b.store.Serve(served)
	b.lookDue = true
	b.known = false // what is an orphan may have changed
	b.startedAt = time.Now()
}

// diverts reports whether the route's messages go to the backlog and not to the lane.
func (r *route) diverts() bool {
	if r.line == nil {
		return false
	}
	h := r.lane.handler
	// A message must not pass those that are in the backlog already.
	return h.alwaysMoves(r.source) || r.lane.paused || r.line.hasDue() || r.source.backlog.awaitsOrphans(r)
}

// alwaysMoves is false for a handler whose messages may run at once if they can.
func (h *handler) alwaysMoves(src *source) bool {
	return h.key != nil || h.backlog && !src.backlog.store.InPlace
}

// spills reports whether the route's messages go to the backlog when its lane is
// busy. They do where the queue is in the store, and where only this process
// receives from it, provided that there is another handler to be held up.
func (r *route) spills() bool {
	if r.line == nil || r.lane.handler.blocking {
		return false
	}
	b := r.source.backlog
	return (b.store.InPlace || b.turns.needed) && (len(*r.source.table.Load()) > 1 || r.lane.handler.backlog)
}

// spill moves a route's waiting messages if they hold up receiving and their lane is slow.
func (d *dispatcher) spill(r *route) {
	if r.waiting == 0 || r.lane.room(r.source.window.RoundTrip(), !r.source.info.Polled) >= 0 {
		return
	}
	now := time.Now()
	if now.Sub(r.since) < spillAfter || r.lane.starts.Rate(now, tally.Slots) >= quickRate {
		d.wakeIn(spillAfter / 2)
		return
	}
	for _, j := range r.lane.remove(func(_ int, j *job) bool { return j.route == r && !j.fromBacklog() }) {
		d.move(j)
	}
}

// evict empties a paused lane.
func (d *dispatcher) evict(l *lane) {
	for _, j := range l.remove(everyJob) {
		if !j.fromBacklog() {
			d.move(j)
		} else {
			j.dropLoad()
			d.returnJobs([]*job{j})
		}
	}
}

// roomToMove returns how many more messages may be on their way to the store.
func (src *source) roomToMove() int {
	most := 2 * store.MaxBatch
	if src.info.Polled { // each takes a call of its own
		most = maxBatch
	}
	return most - src.backlog.unmoved - src.backlog.unacked - len(src.reorder)
}

// move puts a job behind those that are on their way to the backlog.
func (d *dispatcher) move(j *job) {
	b := j.source.backlog
	j.dropLoad()
	j.forBacklog = true
	j.route.line.moving++
	b.unmoved++
	b.toMove = append(b.toMove, j)
}

// moveMore sends the next batch. One goes at a time, which keeps their order.
func (d *dispatcher) moveMore(src *source) {
	b := src.backlog
	if b == nil || b.moving || len(b.toMove) == 0 {
		return
	}
	batch := b.toMove
	b.toMove = nil
	b.moving = true
	go d.moveBatch(src, batch, b.turns.current)
}

func (d *dispatcher) moveBatch(src *source, batch []*job, turn *backlog.Turn) {
	b := src.backlog
	entries := make([]backlog.Entry, len(batch))
	for i, j := range batch {
		entries[i] = backlog.Entry{Delivery: j.delivery, Line: j.handler.line, Key: j.key}
		j.acking.Store(b.store.InPlace) // the move ends the lease
	}
	if turn != nil && !b.store.InPlace {
		turn.NoteLease(d.moving, batch[0].delivery.Lease)
	}
	results := b.store.Move(d.moving, entries)
	for i, j := range batch {
		if results[i] == nil && b.store.InPlace {
			j.stopRenewing()
		}
	}
	d.event(func() {
		b.moving = false
		b.unmoved -= len(batch)
		for i, j := range batch {
			j.route.line.moving--
			src.lookAgain(j.route.line)
			d.afterMove(j, results[i])
		}
	})
}

func (d *dispatcher) afterMove(j *job, err error) {
	b := j.source.backlog
	switch {
	case errors.Is(err, ErrTooLarge):
		j.refuse(ReasonRejected, fmt.Errorf("cannot move the message to the backlog: %w", err))
		d.admit(j)
	case err != nil: // we are stopping, and the store is down
		b.gaveBack = true
		d.returnJobs([]*job{j})
	case b.store.InPlace:
		d.leave(j)
	default:
		b.unacked++
		go func() {
			_ = j.ack(d.stages.Settling) // if this fails, the store recognises the redelivery
			d.event(func() {
				b.unacked--
				d.leave(j)
			})
		}()
	}
}

func (d *dispatcher) closeBacklog(ctx context.Context, src *source) {
	d.mu.Lock()
	src.endTurn()
	src.backlog.poll.Stop()
	d.mu.Unlock()
	src.backlog.store.Close(ctx)
}
