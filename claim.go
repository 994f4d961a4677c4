package subscriber

import (
	"cmp"
	"slices"
	"time"

	"github.com/subscriber/subscriber/internal/backlog"
	"github.com/subscriber/subscriber/internal/health"
	"github.com/subscriber/subscriber/internal/tally"
	"github.com/subscriber/subscriber/internal/window"
)

// How often the backlog is looked at for other processes' messages.
const (
	backlogPoll = time.Second
	// unusedPoll is for a source that has no backlog unless a handler is paused, or once had one.
	unusedPoll = 10 * time.Second
)

// backlogAllowsReceiving is false while a new message could pass an older one that is in the store, or with another process.
func (d *dispatcher) backlogAllowsReceiving(src *source) bool {
	b := src.backlog
	if b == nil {
		return true
	}
	if b.turns.needed && b.turns.current == nil {
		d.yieldPrefetch(src)
		return false
	}
	if b.store.InPlace && !b.known && b.failures == 0 { // a receive would wait for the same store
		return false
	}
	unmatchedOrphan := func(l *line) bool { return l.orphan && l.lastMatch == nil && l.overdue }
	unknown := !b.known || slices.ContainsFunc(b.pending, unmatchedOrphan)
	if wait := time.Second - time.Since(b.startedAt); unknown && wait > 0 { // a store that hangs delays receiving by a second at most
		d.wakeIn(wait)
		return false
	}
	return true
}

// claimMore starts a claim if a line has messages and its lane has room, or if it is time to look.
func (d *dispatcher) claimMore(src *source) {
	b := src.backlog
	if b == nil || b.claiming || !b.lookDue && len(b.pending) == 0 {
		return
	}
	now := time.Now()
	if now.Before(b.notBefore) {
		d.wakeIn(b.notBefore.Sub(now))
		return
	}
	var wanted map[string]int
	for _, l := range b.pending {
		fallenDue := !l.dueAt.IsZero() && !now.Before(l.dueAt)
		if !l.changed && !l.overdue && !fallenDue {
			if !l.dueAt.IsZero() {
				d.wakeIn(l.dueAt.Sub(now))
			}
			continue
		}
		if n := d.roomFor(src, l); n > 0 {
			if wanted == nil {
				wanted = map[string]int{}
			}
			wanted[l.name] = n
			l.asked = true
			l.changed = false
		}
	}
	if wanted != nil || b.lookDue {
		b.lookDue = false
		b.claiming = true
		go d.claim(src, wanted)
	}
}

// roomFor returns how many messages to claim from a line.
func (d *dispatcher) roomFor(src *source, l *line) int {
	b := src.backlog
	r := cmp.Or(l.owner, l.lastMatch)
	switch {
	case !b.known || src.blockingJobs > 0 || src.returning > 0 || d.bytes >= maxHeldBytes && b.origin.held > 0:
		return 0
	case r == nil && l.orphan:
		return 1
	case r == nil || r.lane.paused || l.owner != nil && b.awaitsOrphans(r):
		return 0
	}
	return r.lane.room(b.roundTrip, true)
}

// claim makes one call to the backlog.
func (d *dispatcher) claim(src *source, wanted map[string]int) {
	b := src.backlog
	start := time.Now()
	claimed, err := b.store.Claim(d.receiving, wanted)
	took := time.Since(start)
	jobs := make([]*job, len(claimed.Messages))
	for i, m := range claimed.Messages {
		jobs[i] = d.newJob(src, &b.origin, m.Delivery, took)
		jobs[i].matchLine(m.Line)
		jobs[i].findOrder(m.Key)
	}
	if len(claimed.Due) > 0 {
		d.refreshPauses()
	}
	d.event(func() {
		b.claiming = false
		if err != nil {
			d.noteFailedClaim(src, err)
			return
		}
		b.noteClaim(claimed, start)
		missed := func(l *line) bool { return l.overdue && wanted[l.name] > 0 }
		if len(jobs) > 0 {
			b.roundTrip = tally.Average(b.roundTrip, took)
		} else if slices.ContainsFunc(b.pending, missed) {
			b.notBefore = time.Now().Add(window.QuickestPoll) // another process is claiming them
		}
		for i, j := range jobs {
			j.line = b.line(claimed.Messages[i].Line)
			if j.line.orphan {
				j.line.lastMatch = j.route
			}
			d.track(j)
			d.admit(j)
		}
	})
}

func (d *dispatcher) noteFailedClaim(src *source, err error) {
	b := src.backlog
	for _, l := range b.pending {
		l.changed = l.changed || l.asked
		l.asked = false
	}
	b.failures++
	b.lookDue = true
	b.notBefore = time.Now().Add(health.StoreBackoff.Delay(b.failures))
	if !b.mayHaveMessages() {
		b.notBefore = time.Now().Add(unusedPoll)
	}
	if b.failures == 1 && !d.stopping() {
		d.runner.Log.Warn("cannot read the backlog in the store", "queue", src.info.Name, "error", err)
	}
	b.startedAt = time.Time{} // receiving need not wait for the next claim
}

func (b *sourceBacklog) mayHaveMessages() bool {
	return b.used || b.store.InPlace || len(b.pending) > 0
}

// noteClaim takes in what a claim that began at start has seen.
func (b *sourceBacklog) noteClaim(claimed backlog.Claimed, start time.Time) {
	now := time.Now()
	for name := range claimed.Due {
		b.markPending(b.line(name))
	}
	b.pending = slices.DeleteFunc(b.pending, func(l *line) bool {
		in, hasMessages := claimed.Due[l.name]
		l.asked = false
		l.overdue = hasMessages && in <= 0
		l.orphan = l.owner == nil && slices.Contains(claimed.Orphans, l.name)
		l.mayBeOrphan = l.owner == nil && start.Sub(b.openedAt) < backlog.DeathShowsWithin
		l.dueAt = time.Time{}
		if hasMessages {
			l.dueAt = now.Add(in)
		}
		if l.owner == nil && !l.orphan {
			l.changed = false
		}
		l.pending = hasMessages || l.changed
		return !l.pending
	})
	b.failures = 0
	if start.Before(b.startedAt) { // the handlers were reloaded meanwhile, so look again
		b.lookDue = true
		return
	}
	b.known = true
	if b.mayHaveMessages() {
		b.poll.Reset(backlogPoll)
	} else {
		b.poll.Reset(unusedPoll)
	}
}
