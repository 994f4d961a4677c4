package subscriber

import (
	"context"
	"log/slog"
	"sync/atomic"
	"time"

	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/trace"

	"github.com/subscriber/subscriber/internal/attempts"
	"github.com/subscriber/subscriber/internal/lease"
	"github.com/subscriber/subscriber/internal/queueclient"
	"github.com/subscriber/subscriber/internal/storequeue"
	"github.com/subscriber/subscriber/internal/telemetry"
)

// A job is a message that this process holds. One goroutine at a time works on
// it; while none does, it is guarded by the dispatcher's lock.
type job struct {
	dispatcher *dispatcher
	source     *source
	origin     *origin
	line       *line // nil unless it was claimed from the backlog
	delivery   *Delivery

	lease   lease.Lease
	acking  atomic.Bool // we are deleting the message, so a renewal that finds it gone has lost nothing
	unwatch func() bool
	expiry  *time.Timer

	route      *route
	handler    *handler
	unmatched  verdict // why no handler takes it
	forBacklog bool
	key        string // that it is moved to the backlog with
	order      order

	// Which of the dispatcher's counters include this job.
	blocking, expected, publishing bool
	duplicates                     []*job // later deliveries of its message

	slot      int // its place among its lane's running jobs
	startedAt time.Time
	// In a serial lane, a job responds once previousAnswered is closed, and then closes answered.
	previousAnswered, answered chan struct{}

	attempts int             // so far, the current one included
	count    *attempts.Count // nil without a retry policy
	waited   bool            // it has already waited for an earlier attempt to report its end
	took     time.Duration   // by the latest attempt; 0 if none was made
	result   result          // of that attempt, until its lane has recorded it
	done     bool            // only the delete is left
	returned bool            // the message was given back
}

// newJob holds a delivery from now until ack or giveBack.
func (d *dispatcher) newJob(src *source, o *origin, delivery *Delivery, roundTrip time.Duration) *job {
	j := &job{dispatcher: d, source: src, origin: o, delivery: delivery, attempts: max(delivery.Attempt-1, 0)}
	j.lease.Start(d.stages.Working, lease.Terms{Length: delivery.Lease, RoundTrip: roundTrip, Renew: j.renew, OnLost: j.onLost})
	if delivery.Lost != nil {
		j.unwatch = context.AfterFunc(delivery.Lost, j.lease.Lose)
	}
	return j
}

// fromBacklog reports whether the message was claimed from the backlog, and not received from its request queue.
func (j *job) fromBacklog() bool { return j.line != nil }

func (j *job) size() int { return len(j.delivery.Body) + len(j.delivery.Raw) }

func (j *job) log() *slog.Logger {
	return new(telemetry.MessageLog).For(j.dispatcher.runner.Log, j.handler.name, j.delivery.ID)
}

// addLoad adds an admitted job to the load of its route, lane and source, which limits what is received.
func (j *job) addLoad() {
	r := j.route
	if !j.fromBacklog() {
		r.noteMessage()
		r.load++
		j.expected = !j.forBacklog && !r.diverts()
	}
	if j.expected {
		r.expected++
		r.lane.expected++
	}
	j.blocking = r.lane.handler.blocking && (j.expected || j.fromBacklog())
	if j.blocking {
		j.source.blockingJobs++
	}
}

// dropLoad undoes addLoad, for a job that has run or will not run here.
func (j *job) dropLoad() {
	if !j.fromBacklog() {
		j.route.load--
	}
	if j.expected {
		j.expected = false
		j.route.expected--
		j.route.lane.expected--
	}
	if j.blocking {
		j.blocking = false
		j.source.blockingJobs--
	}
}

func (j *job) renew(ctx context.Context) (time.Duration, error) {
	return j.origin.client.Extend(ctx, j.delivery.Receipt)
}

func (j *job) onLost() (cancel bool) {
	if j.acking.Load() {
		return false
	}
	log := j.dispatcher.runner.Log.With("queue", j.source.info.Name, "messageId", j.delivery.ID)
	if j.expiresWithin(0) { // nobody else can get the message, so ours is the only chance to handle it
		log.Warn("the message has expired on its queue, and is still handled")
		return false
	}
	log.Warn("lease lost")
	j.dispatcher.metrics.lostLeases.Add(j.lease.Context(), 1, j.source.label.Add...)
	return true
}

func (j *job) stopRenewing() {
	if j.unwatch != nil {
		j.unwatch()
	}
	j.lease.Stop()
}

func (j *job) beginAck() {
	j.done = true
	j.acking.Store(true)
}

// ack deletes the message, and holds it until that has worked.
func (j *job) ack(ctx context.Context) error {
	defer j.stopRenewing()
	j.beginAck()
	if err := j.origin.client.Persist(ctx, "ack", j.delivery.Ack); err != nil {
		j.lease.Lose()
		j.log().WarnContext(ctx, "cannot delete a finished message; it will be delivered again", "error", err)
		return err
	}
	if j.count != nil && !j.forBacklog {
		j.count.Forget(ctx)
	}
	return nil
}

// giveBack returns the message to its queue, to come again after the verdict's delay.
// If the queue would drop it before then, it becomes a dead letter instead.
func (j *job) giveBack(ctx context.Context, v verdict) {
	if j.expiresWithin(max(v.delay, j.delivery.Lease)) && j.keepExpired(ctx, v) {
		_ = j.ack(ctx) // it expires anyway
		return
	}
	j.stopRenewing()
	j.returned = true
	if err := j.release(ctx, v); err != nil && v.excused {
		// The message comes again as a later delivery, which must not look like a later attempt.
		j.refundDelivery(ctx)
	}
}

// release tries once: if that fails, the end of the lease or of the connection does the same.
func (j *job) release(ctx context.Context, v verdict) (err error) {
	if j.lease.Lost() {
		return ErrLeaseLost
	}
	ctx, cancel := context.WithTimeout(ctx, queueclient.Timeout)
	defer cancel()
	if receipt, ok := j.delivery.Receipt.(*storequeue.Receipt); ok && v.excused && v.delay == 0 {
		err = receipt.Return(ctx)
	} else {
		err = j.delivery.Release(ctx, v.delay)
	}
	if err != nil {
		j.log().WarnContext(ctx, "cannot release a message", "error", err)
	}
	return err
}

func (j *job) startSpan() (context.Context, trace.Span) {
	m := j.delivery
	ctx := telemetry.Extract(j.dispatcher.stages.Settling, m.Headers)
	ctx, span := j.dispatcher.runner.Telemetry.StartSpan(ctx, "handle_message", trace.SpanKindConsumer, j.source.info, "request.header.", m.Headers)
	if span.IsRecording() {
		span.SetAttributes(attribute.String("handler", j.handler.name), attribute.Bool("blocking", j.handler.blocking),
			attribute.String("message_id", m.ID), attribute.String("messaging.message.id", m.ID))
	}
	return ctx, span
}
