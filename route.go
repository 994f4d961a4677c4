package subscriber

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"log/slog"
	"time"

	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/metric"

	"github.com/subscriber/subscriber/internal/mask"
	"github.com/subscriber/subscriber/internal/queueclient"
	"github.com/subscriber/subscriber/internal/runner"
	"github.com/subscriber/subscriber/internal/tally"
)

// settlingPerSlot bounds the messages that have run and await their response
// or delete, so that work does not pile up while a queue is down.
const settlingPerSlot = 4

// smallBatch is how many messages one receive may bring for a narrow handler
// that would be through with them within a round trip.
const smallBatch = 16

// A route is a handler with its options and its share of the held messages.
type route struct {
	name             string
	match            Matcher
	handler, wrapped Handler
	label            metric.MeasurementOption

	respond, blocking bool
	limit             int
	timeout           time.Duration
	retry             *Retry
	rate              Rate
	logMessage        string
	logFields         []string
	pacer             *queueclient.Pacer

	// The rest is guarded by the dispatcher's lock.
	waiting           []*job
	load              int // admitted and not yet returned
	running, settling int
	took              time.Duration // a moving average
	startedAt         time.Time     // of its latest job
	active            bool
	lastSeen          int           // the dispatcher's count at this route's latest message
	answered          chan struct{} // closed once the job that started last has had its turn to respond
	stats             HandlerStats
	attempts, errors  tally.Tally
}

func newRoute(name string, match Matcher, h Handler, opts []HandlerOption) *route {
	minute := tally.Tally{Interval: time.Minute / tally.Slots}
	r := &route{name: name, match: match, handler: h, wrapped: h, attempts: minute, errors: minute}
	if m, ok := match.(Match); ok || match == nil {
		r.match = m.compile()
	}
	for _, opt := range opts {
		opt(r)
	}
	if r.limit = cmp.Or(r.limit, 1); r.blocking {
		r.limit = 1
	}
	r.pacer, r.label = queueclient.NewPacer(float64(r.rate)), metric.WithAttributes(attribute.String("handler", name))
	return r
}

func (r *route) check(ctx context.Context, rt *runner.Runner) error {
	switch f, isFunc := r.handler.(HandlerFunc); {
	case r.name == "":
		return errors.New("it has no name")
	case r.handler == nil || isFunc && f == nil:
		return errors.New("it is nil")
	case r.limit < 0 || r.timeout < 0 || r.rate < 0:
		return errors.New("its concurrency, timeout and rate cannot be negative")
	case r.retry != nil && min(r.retry.MaxAttempts, int(r.retry.Backoff), int(r.retry.MaxBackoff)) < 0:
		return errors.New("its retry policy cannot have negative fields")
	case r.respond && rt.Responses == nil:
		return errors.New("it responds, but there is no response queue; use WithResponseQueue")
	case r.retry != nil && rt.Store == nil:
		return errors.New("it retries, but there is no store to count attempts in; use WithStore")
	}
	if c, ok := r.handler.(Checker); ok {
		return c.Check(ctx)
	}
	return nil
}

// serial routes see and answer their messages in queue order.
func (r *route) serial() bool { return r.limit == 1 }

// room estimates how many more messages could start once a receive returns.
// Below zero, a message is waiting with no slot in sight.
func (r *route) room(w *window) int {
	room, most, roundTrip := r.limit-r.load, r.limit, w.roundTrip
	if !w.polled && !r.blocking {
		most = max(most, smallBatch)
	}
	if r.took > 0 {
		room += int(min(float64(most), float64(r.limit)*float64(roundTrip)/float64(r.took)))
	}
	if r.rate > 0 {
		room = min(room, 1+int(2*float64(r.rate)*roundTrip.Seconds())-(r.load-r.running))
	}
	return min(room, most)
}

func (r *route) hasSlot() bool { return r.running < r.limit && r.settling/settlingPerSlot < r.limit }

func (r *route) record(took time.Duration, cause string) {
	now := time.Now()
	r.took = average(r.took, took)
	r.attempts.Add(now)
	if cause == "" {
		r.stats.Processed++
		return
	}
	r.errors.Add(now)
	r.stats.Errors++
	r.stats.LastError, r.stats.LastErrorAt = cause, now
}

func average(old, sample time.Duration) time.Duration {
	if old == 0 {
		return max(sample, 1)
	}
	return max(old+(sample-old)/8, 1)
}

func (r *route) snapshot() HandlerStats {
	s, now := r.stats, time.Now()
	s.Name, s.Running, s.Waiting = r.name, r.running, r.load-r.running
	s.Rate, s.ErrorRate = r.attempts.Rate(now, tally.Slots), r.errors.Rate(now, tally.Slots)
	return s
}

func (r *route) logStart(ctx context.Context, req *Request) {
	if r.logMessage == "" {
		return
	}
	var fields map[string]json.RawMessage
	if len(r.logFields) > 0 && json.Unmarshal(req.Body, &fields) != nil {
		req.Log.WarnContext(ctx, "cannot log body fields: the body is not a JSON object")
	}
	var attrs []slog.Attr
	for _, name := range r.logFields {
		var s string
		switch value, ok := fields[name]; {
		case !ok:
		case mask.Credential(name):
			attrs = append(attrs, slog.String("body."+name, mask.Hidden))
		case value[0] == '"' && json.Unmarshal(value, &s) == nil:
			attrs = append(attrs, slog.String("body."+name, s))
		default:
			attrs = append(attrs, slog.Any("body."+name, jsonValue{value}))
		}
	}
	req.Log.LogAttrs(ctx, slog.LevelInfo, r.logMessage, attrs...)
}

// jsonValue logs as JSON in a JSON log and as text in any other, with all its digits.
type jsonValue struct{ json.RawMessage }

func (v jsonValue) String() string { return string(v.RawMessage) }
