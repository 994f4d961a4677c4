package subscriber

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/metric"
	"go.opentelemetry.io/otel/trace"
	"golang.org/x/time/rate"

	"github.com/subscriber/subscriber/internal/health"
	"github.com/subscriber/subscriber/internal/wake"
)

const (
	callTimeout = 10 * time.Second
	// receiveWait is how long one Receive may wait for a message. Its empty
	// return is what shows that an idle broker is back after an outage.
	receiveWait = 5 * time.Second
)

var callRetry = Retry{Backoff: 50 * time.Millisecond, MaxBackoff: 5 * time.Second}

// A link gives a Queue what all of them need: timeouts, retries, pacing, metrics and health.
type link struct {
	rt    *Runtime
	queue Queue
	info  QueueInfo
	role  string // as configs name it

	pacer    *pacer
	health   health.Monitor
	warnings rate.Sometimes
	labels   sync.Map // [operation, result] to its metric.AddOption
	// impatient links give up on refused credentials, since a person is waiting.
	impatient bool
}

func (rt *Runtime) link(role string, q Queue) *link {
	if q == nil {
		return nil
	}
	var ceiling Rate
	if len(rt.settings.rates) > 0 {
		ceiling = rt.settings.rates[q]
	}
	return &link{rt: rt, queue: q, info: q.Info(), role: role, pacer: newPacer(ceiling), warnings: rate.Sometimes{Interval: time.Second}}
}

func (l *link) String() string { return fmt.Sprintf("%s queue %q", l.role, l.info.Name) }

// final reports whether a call has had its answer, and a retry would get the same.
func final(err error) bool {
	return err == nil || errors.Is(err, ErrTooLarge) || errors.Is(err, ErrUndeliverable) || errors.Is(err, ErrLeaseLost)
}

// call makes one call that the pacer has already allowed.
func (l *link) call(ctx context.Context, operation string, timeout time.Duration, do func(context.Context) error) error {
	start := time.Now()
	bounded, cancel := context.WithTimeout(ctx, timeout)
	err := do(bounded)
	cancel()
	if err != nil && ctx.Err() != nil {
		return err // given up by us, which says nothing of the queue
	}
	l.pacer.observe(err)
	l.rt.metrics.calls.Add(ctx, 1, l.label(operation, errorType(err)))
	if final(err) {
		l.health.Report(start, nil)
		return err
	}
	l.health.Report(start, err)
	l.warnings.Do(func() {
		l.rt.Log.WarnContext(ctx, "queue call failed", "queue", l.info.Name, "operation", operation, "error", err)
	})
	return err
}

func (l *link) label(operation, result string) metric.AddOption {
	key := [2]string{operation, result}
	label, ok := l.labels.Load(key)
	if !ok {
		label = metric.WithAttributes(attribute.String("queue", l.info.Name), attribute.String("operation", operation), attribute.String("result", result))
		l.labels.Store(key, label)
	}
	return label.(metric.AddOption)
}

// persist repeats a call until it has its answer or ctx ends.
func (l *link) persist(ctx context.Context, operation string, do func(context.Context) error) error {
	var outage error // says more than the end of ctx does
	for attempt := 1; ; attempt++ {
		err := l.pacer.wait(ctx)
		if err == nil {
			err = l.call(ctx, operation, callTimeout, do)
		}
		if final(err) || l.impatient && errors.Is(err, ErrRefused) {
			return err
		}
		if ctx.Err() == nil || outage == nil {
			outage = err
		}
		if !wake.Sleep(ctx, callRetry.Delay(attempt, nil)) {
			return outage
		}
	}
}

func (l *link) receive(ctx context.Context, limit int) (deliveries []*Delivery, err error) {
	timeout := receiveWait
	if l.info.Polled {
		timeout = callTimeout
	}
	err = l.call(ctx, "receive", timeout, func(ctx context.Context) (err error) {
		deliveries, err = l.queue.Receive(ctx, limit)
		return err
	})
	return deliveries, err
}

// publish sends a message in a span of its own, and passes the trace on.
func (l *link) publish(ctx context.Context, m Message) (err error) {
	ctx, span := l.rt.startSpan(ctx, "publish", trace.SpanKindProducer, l.info, l.role+".header.", m.Headers)
	defer func() { l.rt.endSpan(span, err) }()
	if span.IsRecording() {
		span.SetAttributes(attribute.String("queue", l.info.Name))
	}
	m = withTrace(ctx, m)
	return l.persist(ctx, "send", func(ctx context.Context) error { return l.queue.Send(ctx, m) })
}

func (l *link) check(ctx context.Context) error {
	if c, ok := l.queue.(Checker); ok {
		if err := c.Check(ctx); errors.Is(err, ErrRefused) {
			return fmt.Errorf("%v: %w", l, err)
		}
	}
	return nil
}

func (l *link) ready() error {
	if l == nil {
		return nil
	}
	return l.health.Err("the " + l.String())
}
