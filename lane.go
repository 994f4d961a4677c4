package subscriber

import (
	"slices"
	"time"

	"github.com/subscriber/subscriber/internal/queueclient"
	"github.com/subscriber/subscriber/internal/tally"
	"github.com/subscriber/subscriber/queue"
)

const (
	// settlingPerSlot bounds the messages that have run and await their response
	// or delete, so that work does not pile up while a queue is down.
	settlingPerSlot = 4
	// maxBatch is how many messages one receive may bring for a narrow handler
	// that would be through with them within a round trip.
	maxBatch = 256
)

// A lane has a handler's slots, and the jobs that wait for them, from all request
// queues. It outlasts a reload. All but sequence is guarded by the dispatcher's lock.
type lane struct {
	handler    *handler // as last registered
	registered bool     // false once a reload has removed it
	paused     bool
	pacer      *queueclient.Pacer

	expected  int // jobs that are admitted for it, and not yet waiting
	waiting   []*job
	running   []*job
	unordered int  // running jobs that the store does not keep in order
	settling  int  // jobs that have run and not left
	crowded   bool // it is in the dispatcher's list

	took      time.Duration // by an attempt, as a moving average
	batch     int           // how many jobs it finishes within a receive's round trip
	lastStart time.Time
	starts    tally.Tally

	// A serial lane answers in order: each job waits for the channel of the one before.
	answered chan struct{}
	sequence queueclient.Sequence

	history history
}

// A laneName tells apart handlers that have one name, by their order.
type laneName struct {
	name string
	nth  int
}

func newLane(h *handler) *lane {
	l := &lane{handler: h, pacer: queueclient.NewPacer(float64(h.rate)), history: newHistory()}
	l.starts.Interval = spillAfter / tally.Slots
	return l
}

// serial lanes run and answer their messages in queue order.
func (l *lane) serial() bool { return l.handler.limit == 1 }

// room estimates how many more jobs could start after a round trip. With
// inBatches, a quick handler has room for more than it has slots, and l.batch is set to how many.
func (l *lane) room(roundTrip time.Duration, inBatches bool) int {
	h := l.handler
	most := h.limit
	if inBatches && !h.blocking {
		most = max(most, maxBatch)
	}
	finishing := 0
	if l.took > 0 {
		finishing = int(min(float64(most), float64(h.limit)*float64(roundTrip)/float64(l.took)))
	}
	if inBatches {
		l.batch = min(finishing, maxBatch)
	}
	queued := l.expected + len(l.waiting)
	room := h.limit + finishing - queued - len(l.running)
	if h.rate > 0 {
		room = min(room, 1+int(2*float64(h.rate)*roundTrip.Seconds())-queued)
	}
	return min(room, most)
}

// interval estimates the time between two starts.
func (l *lane) interval() time.Duration {
	h := l.handler
	interval := max(l.took, time.Since(l.lastStart)) / time.Duration(h.limit)
	if h.rate > 0 {
		interval = max(interval, time.Duration(float64(time.Second)/float64(h.rate)))
	}
	return max(interval, time.Microsecond)
}

func (l *lane) hasSlot() bool {
	// A batch needs a round trip for its responses and another for its deletes.
	settling := max(l.settling-2*l.batch, 0)
	return len(l.running) < l.handler.limit && settling/settlingPerSlot < l.handler.limit
}

// add makes a job wait.
func (l *lane) add(j *job) {
	if j.expected {
		j.expected = false
		j.route.expected--
		l.expected--
	}
	if j.blocking {
		j.source.blockingInLanes++
	}
	if !j.fromBacklog() {
		j.route.waiting++
		j.source.waiting++
	}
	l.waiting = append(l.waiting, j)
}

func (l *lane) endWait(j *job) {
	if !j.fromBacklog() {
		j.route.waiting--
		j.source.waiting--
	}
}

// remove undoes add for the jobs that selected picks, and returns them in order.
func (l *lane) remove(selected func(position int, j *job) bool) (removed []*job) {
	position := -1
	l.waiting = slices.DeleteFunc(l.waiting, func(j *job) bool {
		position++
		if !selected(position, j) {
			return false
		}
		l.endWait(j)
		if j.blocking {
			j.source.blockingInLanes--
		}
		removed = append(removed, j)
		return true
	})
	return removed
}

func everyJob(int, *job) bool { return true }

func isStale(_ int, j *job) bool {
	receipt, ok := j.delivery.Receipt.(queue.Staler)
	return ok && receipt.Stale()
}

// startNext gives the oldest waiting job a slot.
func (l *lane) startNext() *job {
	j := l.waiting[0]
	l.waiting[0] = nil
	l.waiting = l.waiting[1:]
	l.endWait(j)

	l.lastStart = time.Now()
	l.starts.Add(l.lastStart)
	j.handler = l.handler
	j.startedAt = l.lastStart
	j.slot = len(l.running)
	l.running = append(l.running, j)
	if !j.order.inStore {
		l.unordered++
	}

	j.previousAnswered, j.answered = nil, nil
	if l.serial() && j.handler.respond {
		j.previousAnswered = l.answered
		j.answered = make(chan struct{})
		l.answered = j.answered
	}
	return j
}

// free takes the slot back from a job whose handler has returned.
func (l *lane) free(j *job) {
	last := len(l.running) - 1
	l.running[j.slot] = l.running[last]
	l.running[j.slot].slot = j.slot
	l.running[last] = nil
	l.running = l.running[:last]
	l.settling++
	if !j.order.inStore {
		l.unordered--
	}

	if j.took > 0 {
		l.took = tally.Average(l.took, j.took)
	}
	if j.blocking {
		j.source.blockingInLanes--
	}
	j.dropLoad()
	l.history.record(j)
}

// maxPublishing bounds the jobs that wait for the dead-letter queue outside their lanes.
const maxPublishing = 1000

// detachFromLane frees a lane of a job that only waits for the dead-letter queue, unless too many do.
func (d *dispatcher) detachFromLane(j *job) {
	if d.publishing < maxPublishing {
		j.publishing = true
		d.publishing++
		j.route.lane.settling--
	}
}

// settled notes that nothing is left to do for a job's attempt.
func (d *dispatcher) settled(j *job) {
	l := j.route.lane
	l.history.record(j)
	if j.publishing {
		j.publishing = false
		d.publishing--
	} else {
		l.settling--
	}
}
