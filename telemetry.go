package subscriber

import (
	"context"
	"errors"
	"maps"
	"slices"
	"time"

	"go.opentelemetry.io/otel"
	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/codes"
	"go.opentelemetry.io/otel/metric"
	"go.opentelemetry.io/otel/propagation"
	"go.opentelemetry.io/otel/trace"

	"github.com/subscriber/subscriber/internal/text"
)

const (
	scope  = "github.com/subscriber/subscriber"
	prefix = "simplemq_subscriber."
)

type instruments struct {
	received, dropped, processed, errors metric.Int64Counter
	deadLetters, lostLeases, calls       metric.Int64Counter
	inFlight                             metric.Int64UpDownCounter
	stored                               metric.Int64ObservableGauge
	duration, age                        metric.Float64Histogram
}

func newInstruments(meter metric.Meter) instruments {
	var errs []error
	counter := func(name, about string) metric.Int64Counter {
		c, err := meter.Int64Counter(prefix+name, metric.WithDescription(about))
		errs = append(errs, err)
		return c
	}
	seconds := func(name, about string) metric.Float64Histogram {
		h, err := meter.Float64Histogram(prefix+name, metric.WithDescription(about), metric.WithUnit("s"),
			metric.WithExplicitBucketBoundaries(.001, .005, .025, .1, .25, 1, 2.5, 10, 30, 60, 300, 3600))
		errs = append(errs, err)
		return h
	}
	inFlight, err := meter.Int64UpDownCounter(prefix+"messages.in_flight", metric.WithDescription("Messages held, from receipt until they are settled"))
	errs = append(errs, err)
	stored, err := meter.Int64ObservableGauge(prefix+"dead_letters.stored", metric.WithDescription("Dead messages in the store"))
	m := instruments{
		stored:      stored,
		received:    counter("messages.received", "Messages received"),
		dropped:     counter("messages.dropped", "Messages that were unmatched or undecodable"),
		processed:   counter("messages.processed", "Attempts that succeeded"),
		errors:      counter("messages.errors", "Attempts that failed"),
		deadLetters: counter("dead_letters", "Messages and runs that became dead letters"),
		lostLeases:  counter("leases.lost", "Messages whose lease ended while they were held"),
		calls:       counter("api.calls", "Calls to a queue"),
		inFlight:    inFlight,
		duration:    seconds("command.duration", "Time that an attempt took"),
		age:         seconds("message.age", "Time from a message's creation to its receipt"),
	}
	if err := errors.Join(append(errs, err)...); err != nil {
		otel.Handle(err)
	}
	return m
}

// Observe reports a gauge through callback until its result is called.
func (rt *Runtime) Observe(gauge metric.Observable, callback func(context.Context, metric.Observer)) (stop func()) {
	registration, err := rt.Meter.RegisterCallback(func(ctx context.Context, o metric.Observer) error {
		ctx, cancel := context.WithTimeout(ctx, 3*time.Second) // a store that is down must not cost the other metrics
		defer cancel()
		callback(ctx, o)
		return nil
	}, gauge)
	if err != nil {
		otel.Handle(err)
		return func() {}
	}
	return func() { _ = registration.Unregister() }
}

func (rt *Runtime) observeDeadLetters(ctx context.Context, o metric.Observer) {
	if rt.writer == nil {
		return
	}
	if n, err := (DeadLetters{Store: rt.settings.store}).Count(ctx); err == nil {
		o.ObserveInt64(rt.metrics.stored, int64(n))
	}
}

// startSpan starts the span of an operation on a queue, with the headers under a prefix.
func (rt *Runtime) startSpan(ctx context.Context, name string, kind trace.SpanKind, queue QueueInfo, headerPrefix string, headers map[string]string) (context.Context, trace.Span) {
	ctx, span := rt.Tracer.Start(ctx, prefix+name, trace.WithSpanKind(kind))
	if !span.IsRecording() {
		return ctx, span
	}
	operation := "process"
	if kind == trace.SpanKindProducer {
		operation = "send"
	}
	span.SetAttributes(
		attribute.String("messaging.system", queue.System),
		attribute.String("messaging.operation.name", operation),
		attribute.String("messaging.operation.type", operation),
		attribute.String("messaging.destination.name", queue.Name))
	// A span keeps 128 attributes, and ours must not be crowded out.
	const most, longest = 100, 1024
	for _, key := range slices.Sorted(maps.Keys(headers))[:min(len(headers), most)] {
		span.SetAttributes(attribute.String(headerPrefix+text.Shorten(key, longest), text.Shorten(rt.masker.Named(key, headers[key]), longest)))
	}
	return ctx, span
}

func (rt *Runtime) endSpan(span trace.Span, err error) {
	if err != nil && span.IsRecording() && !errors.Is(err, ErrNoResponse) {
		cause := rt.Cause(err)
		span.RecordError(errors.New(cause))
		span.SetStatus(codes.Error, cause)
		span.SetAttributes(attribute.String("error.type", errorType(err)))
	}
	span.End()
}

func errorType(err error) string {
	switch {
	case err == nil:
		return "ok"
	case errors.Is(err, errTimedOut), errors.Is(err, context.DeadlineExceeded):
		return "timeout"
	case errors.Is(err, ErrThrottled):
		return "throttled"
	case errors.Is(err, ErrRefused):
		return "refused"
	case errors.Is(err, ErrTooLarge):
		return "too_large"
	case errors.Is(err, ErrLeaseLost):
		return "lease_lost"
	case errors.Is(err, ErrRejected), errors.Is(err, ErrUndeliverable):
		return "rejected"
	}
	return "error"
}

var traceHeaders = [...]string{"traceparent", "tracestate"}

func extractTrace(ctx context.Context, headers map[string]string) context.Context {
	for _, p := range [...]string{"", amqpPrefix} {
		if parent := headers[p+"traceparent"]; parent != "" {
			carrier := propagation.MapCarrier{"traceparent": parent, "tracestate": headers[p+"tracestate"]}
			if traced := (propagation.TraceContext{}).Extract(ctx, carrier); traced != ctx {
				return traced
			}
		}
	}
	return ctx
}

func traceOf(ctx context.Context) map[string]string {
	carrier := propagation.MapCarrier{}
	propagation.TraceContext{}.Inject(ctx, carrier)
	return carrier
}

// withTrace returns m with the trace context of ctx in place of any older one.
func withTrace(ctx context.Context, m Message) Message {
	if !trace.SpanContextFromContext(ctx).IsValid() {
		return m
	}
	current, headers := traceOf(ctx), cloneHeaders(m.Headers)
	for _, name := range traceHeaders {
		delete(headers, name)
		if _, bridged := headers[amqpPrefix+name]; bridged {
			headers[amqpPrefix+name] = current[name]
		}
	}
	maps.Copy(headers, current)
	return Message{headers, m.Body}
}

func cloneHeaders(headers map[string]string) map[string]string {
	clone := make(map[string]string, len(headers)+3)
	maps.Copy(clone, headers)
	return clone
}
