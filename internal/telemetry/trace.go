package telemetry

import (
	"context"
	"errors"
	"maps"
	"slices"

	"go.opentelemetry.io/otel"
	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/codes"
	"go.opentelemetry.io/otel/propagation"
	"go.opentelemetry.io/otel/trace"
	"go.opentelemetry.io/otel/trace/noop"

	"github.com/subscriber/subscriber/internal/header"
	"github.com/subscriber/subscriber/internal/outcome"
	"github.com/subscriber/subscriber/internal/text"
	"github.com/subscriber/subscriber/queue"
)

// Tracing is false while no span could be recorded. Callers then start none, since even an unrecorded span costs more than a quick handler.
func (t *Telemetry) Tracing() bool {
	return t.placeholder == nil || otel.GetTracerProvider() != t.placeholder
}

// StartSpan starts the span of an operation on a queue, with the headers under a prefix.
func (t *Telemetry) StartSpan(ctx context.Context, name string, kind trace.SpanKind, info queue.Info, headerPrefix string, headers map[string]string) (context.Context, trace.Span) {
	if !t.Tracing() {
		return ctx, noop.Span{}
	}
	ctx, span := t.Tracer.Start(ctx, Prefix+name, trace.WithSpanKind(kind))
	if !span.IsRecording() {
		return ctx, span
	}
	operation := "process"
	if kind == trace.SpanKindProducer {
		operation = "send"
	}
	span.SetAttributes(
		attribute.String("messaging.system", info.System),
		attribute.String("messaging.operation.name", operation),
		attribute.String("messaging.operation.type", operation),
		attribute.String("messaging.destination.name", info.Name))
	// A span keeps 128 attributes, and ours must not be crowded out.
	const most, longest = 100, 1024
	for _, key := range slices.Sorted(maps.Keys(headers))[:min(len(headers), most)] {
		span.SetAttributes(attribute.String(headerPrefix+text.Shorten(key, longest), text.Shorten(t.Masker.Named(key, headers[key]), longest)))
	}
	return ctx, span
}

// EndSpan ends a span, with its error masked.
func (t *Telemetry) EndSpan(span trace.Span, err error) {
	if err != nil && span.IsRecording() && !errors.Is(err, outcome.ErrNoResponse) {
		cause := t.Cause(err)
		span.RecordError(errors.New(cause))
		span.SetStatus(codes.Error, cause)
		span.SetAttributes(attribute.String("error.type", ErrorType(err)))
	}
	span.End()
}

// ErrorType returns the value of error.type for an error, and "ok" for none.
func ErrorType(err error) string {
	switch {
	case err == nil:
		return "ok"
	case errors.Is(err, outcome.ErrTimedOut), errors.Is(err, context.DeadlineExceeded):
		return "timeout"
	case errors.Is(err, queue.ErrThrottled):
		return "throttled"
	case errors.Is(err, queue.ErrRefused):
		return "refused"
	case errors.Is(err, queue.ErrTooLarge):
		return "too_large"
	case errors.Is(err, queue.ErrLeaseLost):
		return "lease_lost"
	case errors.Is(err, outcome.ErrRejected), errors.Is(err, queue.ErrUndeliverable):
		return "rejected"
	}
	return "error"
}

var traceHeaders = [...]string{"traceparent", "tracestate"}

// Extract returns ctx with the trace context of a message's headers, if they have one.
func Extract(ctx context.Context, headers map[string]string) context.Context {
	for _, names := range [...][2]string{{"traceparent", "tracestate"}, {header.AMQPPrefix + "traceparent", header.AMQPPrefix + "tracestate"}} {
		if parent := headers[names[0]]; parent != "" {
			carrier := propagation.MapCarrier{"traceparent": parent, "tracestate": headers[names[1]]}
			if traced := (propagation.TraceContext{}).Extract(ctx, carrier); traced != ctx {
				return traced
			}
		}
	}
	return ctx
}

// Headers returns the trace context of ctx as traceparent and tracestate.
func Headers(ctx context.Context) map[string]string {
	carrier := propagation.MapCarrier{}
	propagation.TraceContext{}.Inject(ctx, carrier)
	return carrier
}

// Inject returns m with the trace context of ctx in place of any older one.
func Inject(ctx context.Context, m queue.Message) queue.Message {
	if !trace.SpanContextFromContext(ctx).IsValid() {
		return m
	}
	current := Headers(ctx)
	headers := header.Clone(m.Headers)
	for _, name := range traceHeaders {
		delete(headers, name)
		if _, bridged := headers[header.AMQPPrefix+name]; bridged {
			headers[header.AMQPPrefix+name] = current[name]
		}
	}
	maps.Copy(headers, current)
	return queue.Message{Headers: headers, Body: m.Body}
}
