package recipe

import (
	"context"
	"errors"
	"sync"

	"go.opentelemetry.io/otel"
	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/codes"
	"go.opentelemetry.io/otel/metric"
	"go.opentelemetry.io/otel/propagation"
	"go.opentelemetry.io/otel/trace"
)

const prefix = "simplemq_subscriber.recipe."

type instruments struct {
	duration metric.Float64Histogram
	ends     metric.Int64Counter
	runs     metric.Int64ObservableGauge
	labels   *sync.Map // label to its metric.MeasurementOption
}

type label struct{ recipe, step, key, value string }

func newInstruments(meter metric.Meter) instruments {
	duration, err1 := meter.Float64Histogram(prefix+"step.duration", metric.WithDescription("Time that an attempt at a step took"),
		metric.WithUnit("s"), metric.WithExplicitBucketBoundaries(.001, .01, .1, 1, 10, 60, 600))
	ends, err2 := meter.Int64Counter(prefix+"runs.ended", metric.WithDescription("Runs that this process ended"))
	runs, err3 := meter.Int64ObservableGauge(prefix+"runs", metric.WithDescription("Runs in the store"))
	if err := errors.Join(err1, err2, err3); err != nil {
		otel.Handle(err)
	}
	return instruments{duration, ends, runs, new(sync.Map)}
}

func (m instruments) option(l label) metric.MeasurementOption {
	option, ok := m.labels.Load(l)
	if !ok {
		attrs := []attribute.KeyValue{attribute.String("recipe", l.recipe), attribute.String(l.key, l.value)}
		if l.step != "" {
			attrs = append(attrs, attribute.String("step", l.step))
		}
		option = metric.WithAttributes(attrs...)
		m.labels.Store(l, option)
	}
	return option.(metric.MeasurementOption)
}

func (e *Engine) countEnd(ctx context.Context, r *run) {
	e.metrics.ends.Add(ctx, 1, e.metrics.option(label{r.Name, "", "state", r.State}))
}

func (e *Engine) observeStates(ctx context.Context, o metric.Observer) {
	counts, _ := e.Counts(ctx) // none while the store is down
	for state, n := range counts {
		o.ObserveInt64(e.metrics.runs, int64(n), metric.WithAttributes(attribute.String("state", string(state))))
	}
}

func withTrace(ctx context.Context, carrier map[string]string) context.Context {
	return propagation.TraceContext{}.Extract(ctx, propagation.MapCarrier(carrier))
}

func withoutTrace(ctx context.Context) context.Context {
	return trace.ContextWithSpanContext(ctx, trace.SpanContext{})
}

func (e *Engine) startSpan(ctx context.Context, name string, r *run) (context.Context, trace.Span) {
	ctx, span := e.rt.Telemetry.Tracer.Start(ctx, prefix+name)
	if span.IsRecording() {
		span.SetAttributes(attribute.String("recipe", r.Name), attribute.String("run_id", r.id()), attribute.String("correlation_id", r.Correlation))
	}
	return ctx, span
}

// startRun starts the span that all of a run's steps descend from, wherever they run.
func (e *Engine) startRun(ctx context.Context, r *run) (end func(error)) {
	ctx, span := e.startSpan(ctx, "start", r)
	if span.SpanContext().IsValid() {
		r.Trace = map[string]string{}
		propagation.TraceContext{}.Inject(ctx, propagation.MapCarrier(r.Trace))
	}
	return func(err error) {
		if err != nil {
			span.SetStatus(codes.Error, e.rt.Cause(err))
		}
		span.End()
	}
}

func (e *Engine) startStep(ctx context.Context, r *run, spec *StepSpec) (_ context.Context, end func(historyLine)) {
	ctx, span := e.startSpan(ctx, "step", r)
	if span.IsRecording() {
		span.SetAttributes(attribute.String("step", spec.name), attribute.Int("attempt", r.Attempts))
	}
	return ctx, func(line historyLine) {
		result := "ok"
		if line.Error != "" {
			result = "error"
			span.SetStatus(codes.Error, line.Error)
		}
		e.metrics.duration.Record(ctx, line.Took.Seconds(), e.metrics.option(label{r.Name, spec.name, "result", result}))
		span.End()
	}
}
