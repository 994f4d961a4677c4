package subscriber

import (
	"context"
	"time"

	"github.com/subscriber/subscriber/internal/backlog"
	"github.com/subscriber/subscriber/queue"
)

// turns is a source's part in taking turns at a request queue that has keys; see [backlog.Turn].
// It is guarded by the dispatcher's lock.
type turns struct {
	needed  bool
	current *backlog.Turn // nil unless this process has the turn
	// received means that the queue has answered in this turn, so no message of an earlier one is left to find.
	received bool
	// prefetched means that a broker may have pushed messages to us. taken means that another process has the turn.
	prefetched, taken bool

	ending chan struct{} // closed when the shutdown has no more use for the turn
	ended  bool
}

// needTurns makes a source receive only in its turn, from now on.
func (d *dispatcher) needTurns(src *source) {
	t := &src.backlog.turns
	if t.needed || d.stopping() {
		return
	}
	t.needed = true
	t.prefetched = src.window.Latest() > 0
	t.ending = make(chan struct{})
	src.interruptWait()
	d.chores.Go(func() {
		for d.takeTurn(src) {
			d.runner.Log.Warn("lost the turn to receive from a queue that has keys", "queue", src.info.Name)
		}
	})
}

// takeTurn waits for the turn and keeps it. It reports whether it was lost before the shutdown.
func (d *dispatcher) takeTurn(src *source) (lost bool) {
	b := src.backlog
	t := &b.turns
	turn := b.store.AwaitTurn(d.stages.Taking, func() {
		d.event(func() { t.taken = true })
	})
	if turn == nil {
		return false
	}
	if b.ordered != nil {
		b.ordered.ReceiveAs(turn.Receiver)
	}
	d.event(func() {
		t.current = turn
		t.received = false
		t.taken = false
		t.prefetched = true
	})
	select {
	case <-turn.Lost():
		lost = true
	case <-t.ending:
	}
	complete := false
	d.event(func() {
		t.current = nil
		complete = !lost && t.received && !b.gaveBack && b.unmoved == 0
		src.interruptWait()
	})
	if !complete {
		turn.Abandon()
		return lost
	}
	ctx, cancel := context.WithTimeout(context.WithoutCancel(d.stages.Taking), time.Second)
	defer cancel()
	turn.End(ctx)
	return false
}

// yieldPrefetch has a broker take back what it has pushed to us, for the process that has the turn.
func (d *dispatcher) yieldPrefetch(src *source) {
	t := &src.backlog.turns
	p, ok := src.requests.client.Queue.(queue.Prefetcher)
	if ok && t.taken && t.prefetched && src.requests.held == 0 && src.window.InFlight() == 0 {
		t.prefetched = false
		go p.StopPrefetch()
	}
}

// endTurnIfDone lets another process receive during our drain. No receive may be under way.
func (src *source) endTurnIfDone() {
	_, prefetches := src.requests.client.Queue.(queue.Prefetcher) // its messages go back only after the drain
	if src.backlog != nil && src.backlog.unmoved == 0 && !prefetches {
		src.endTurn()
	}
}

func (src *source) endTurn() {
	if t := &src.backlog.turns; t.needed && !t.ended {
		t.ended = true
		close(t.ending)
	}
}
