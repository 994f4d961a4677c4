package subscriber

import (
	"context"
	"errors"
	"fmt"
	"sync/atomic"
	"time"

	"go.opentelemetry.io/otel/attribute"

	"github.com/subscriber/subscriber/internal/queueclient"
	"github.com/subscriber/subscriber/internal/storequeue"
	"github.com/subscriber/subscriber/internal/telemetry"
	"github.com/subscriber/subscriber/internal/window"
)

// A source is a request queue, with the messages that were received from it and are not yet in a lane.
type source struct {
	info     QueueInfo
	requests origin
	backlog  *sourceBacklog // nil without a store
	label    telemetry.Label
	table    atomic.Pointer[[]tableEntry] // the handlers that take its messages, in order

	// The rest is guarded by the dispatcher's lock.
	routes    map[*lane]*route
	unmatched *route
	active    []*route // those with messages now or lately
	admitted  int      // messages so far

	window            *window.Window
	interrupt         context.CancelFunc // ends the latest receive
	refusalFatalUntil time.Time          // until then a refusal ends Run; zero after the first success
	heldUpSince       time.Time          // zero unless receiving waits for the handlers
	shedUntil         time.Time          // when the messages that were given back are on the queue again
	returning         int                // jobs on their way back

	reorder reorderBuffer
	waiting int // its jobs that wait in lanes

	hasBlocking     bool   // one of its handlers is blocking
	gate            []*job // in queue order; none passes while a blocking job is in a lane
	blockingJobs    int    // blocking jobs, from their admission until their handler returns
	blockingInLanes int    // those of them that are in a lane
}

// A tableEntry is what a message is matched against. It never changes, so matching needs no lock.
type tableEntry struct {
	handler *handler
	route   *route
}

// An origin is where a job's message is held: a request queue, or its backlog.
type origin struct {
	client *queueclient.Client
	// inStore means that its receipts are those of package storequeue.
	inStore bool

	// The rest is guarded by the dispatcher's lock.
	duplicates duplicates
	held       int
	lease      time.Duration // of the latest message
	toAck      []*job        // for the next batch of deletes
	acking     bool          // a goroutine sends those batches
}

// refusalsFatalFor is for how long a refusal, with no success before it, ends Run.
const refusalsFatalFor = time.Minute

func (d *dispatcher) newSource(q Queue) *source {
	src := &source{info: q.Info(), routes: map[*lane]*route{}, refusalFatalUntil: time.Now().Add(refusalsFatalFor)}
	src.label = telemetry.NewLabel(attribute.String("queue", src.info.Name))
	src.window = window.New(src.info.Polled, d.runner.Settings.PollingInterval(q))
	src.requests.client = d.runner.Client("request", q)
	src.unmatched = src.routeTo(d.unmatched)
	if _, inStore := q.(*storequeue.Queue); inStore {
		src.requests.inStore = true
		src.requests.client.InStore()
	}
	src.backlog = d.newSourceBacklog(src)
	return src
}

// noteReceiveResult ends Run if the queue has done nothing but refuse us since the start.
func (d *dispatcher) noteReceiveResult(src *source, err error) {
	if err == nil {
		src.refusalFatalUntil = time.Time{}
		if src.backlog != nil {
			src.backlog.turns.received = true
		}
	} else if errors.Is(err, ErrRefused) && time.Now().Before(src.refusalFatalUntil) {
		src.refusalFatalUntil = time.Time{}
		d.refused <- fmt.Errorf("%v: %w", src.requests.client, err)
	}
}

// interruptWait ends a receive that waits for a message. A poll is left to
// return, since one that is cut off may hide its message until the lease ends.
func (src *source) interruptWait() {
	if !src.info.Polled && src.interrupt != nil {
		src.interrupt()
	}
}
