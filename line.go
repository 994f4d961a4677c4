package subscriber

import (
	"slices"
	"time"
)

// A line is one handler's part of a source's backlog, as the latest claim saw it.
// It is guarded by the dispatcher's lock.
type line struct {
	name  string
	owner *route // nil if this process has no such handler

	// An orphan's handler was renamed or removed. Its messages are matched anew.
	orphan    bool
	lastMatch *route // what its latest message matched
	// mayBeOrphan means that another process serves it, which may have died before this one began.
	mayBeOrphan bool

	pending bool      // it is in the backlog's list
	dueAt   time.Time // zero if it had no messages
	overdue bool
	changed bool // since the latest claim for it began
	asked   bool // by the claim that is under way
	moving  int  // jobs on their way to it
}

func (b *sourceBacklog) line(name string) *line {
	l := b.lines[name]
	if l == nil {
		l = &line{name: name}
		b.lines[name] = l
	}
	return l
}

func (l *line) disown() {
	l.owner = nil
	l.lastMatch = nil
}

// hasDue reports whether messages may be waiting in the line for a slot.
func (l *line) hasDue() bool { return l.overdue || l.changed || l.asked || l.moving > 0 }

func (b *sourceBacklog) markPending(l *line) {
	if !l.pending {
		l.pending = true
		b.pending = append(b.pending, l)
	}
}

// lookAgain notes that we have done something that may have made a line's message claimable.
func (src *source) lookAgain(l *line) {
	l.changed = true
	src.backlog.markPending(l)
}

// mayFreeOthers reports whether the end of a job from the backlog may make a message
// claimable: its own, the next of its key, or one that waited for an orphan's.
func (j *job) mayFreeOthers() bool { return j.returned || j.handler.key != nil || j.line.orphan }

// awaitsOrphans reports whether a route must let the messages of a handler that it may have replaced go first.
func (b *sourceBacklog) awaitsOrphans(r *route) bool {
	keyed := r.lane.handler.key != nil
	return slices.ContainsFunc(b.pending, func(l *line) bool {
		if !l.orphan {
			return keyed && l.mayBeOrphan
		}
		if keyed { // even a message in backoff keeps its key
			return l.lastMatch == nil || l.lastMatch == r
		}
		return l.lastMatch == r && l.hasDue()
	})
}
