package recipe

import (
	"context"
	"errors"
	"time"

	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/metric"
	"go.opentelemetry.io/otel/trace"
	"go.opentelemetry.io/otel/trace/noop"

	"github.com/subscriber/subscriber/internal/flow"
	"github.com/subscriber/subscriber/internal/outcome"
	"github.com/subscriber/subscriber/internal/telemetry"
)

type instruments struct {
	duration metric.Float64Histogram
	ends     metric.Int64Counter
	runs     metric.Int64ObservableGauge
	overdue  metric.Float64ObservableGauge
}

func newInstruments(t *telemetry.Telemetry) instruments {
	return instruments{
		duration: t.Seconds("recipe.step.duration", "Time that an attempt at a step took"),
		ends:     t.Counter("recipe.runs.ended", "Runs that this process ended"),
		runs:     t.Gauge("recipe.runs", "Runs in the store"),
		overdue:  t.SecondsGauge("schedule.overdue", "How long ago the earliest tick that has started no run was due"),
	}
}

// observe reports the gauges until its result is called. While the store is down there are none.
func (e *Engine) observe() (stop func()) {
	return e.runner.Telemetry.Observe(func(ctx context.Context, o metric.Observer) {
		schedules, _ := e.Schedules(ctx)
		for _, s := range schedules {
			o.ObserveFloat64(e.metrics.overdue, s.Overdue.Seconds(), metric.WithAttributes(attribute.String("schedule", s.Name)))
		}
		counts, _ := e.recentCounts(ctx)
		for state, n := range counts {
			o.ObserveInt64(e.metrics.runs, int64(n), metric.WithAttributes(attribute.String("state", string(state))))
		}
	}, e.metrics.runs, e.metrics.overdue)
}

// noteAttempt logs and counts an attempt, unless it was we who cut it short.
func (e *Engine) noteAttempt(ctx context.Context, c *call, a *attempt, returned *flow.Returned, ended time.Time) {
	labels := c.stats.ok
	switch err := returned.Err; {
	case err == nil:
	case errors.Is(err, outcome.ErrAborted), errors.Is(err, outcome.ErrShortage):
		return
	default:
		labels = c.stats.error
		a.log.WarnContext(ctx, "step failed", "attempt", a.run.Attempts, "error", returned.Cause)
	}
	e.metrics.duration.Record(ctx, returned.Took.Seconds(), labels)
	c.stats.add(ended, returned.Cause)
}

// noteEnd logs and counts a run that has just ended or died.
func (e *Engine) noteEnd(ctx context.Context, run *flow.Run) {
	if prepared := e.recipes[run.Recipe]; prepared != nil {
		e.metrics.ends.Add(ctx, 1, prepared.stats.ends[run.State])
	} else {
		e.metrics.ends.Add(ctx, 1, endLabels(run.Recipe, run.State))
	}
	switch run.State {
	case flow.Dead:
		e.runner.DeadLetters.Note(ctx, letterOf(run))
	case flow.Failed:
		e.runner.Log.WarnContext(ctx, "run failed", "recipe", run.Recipe, "runId", run.ID, "step", run.Step, "cause", run.Failure)
	}
}

func (e *Engine) startSpan(ctx context.Context, name, recipe, id, correlation string) (context.Context, trace.Span) {
	if !e.runner.Telemetry.Tracing() && !trace.SpanContextFromContext(ctx).IsValid() {
		return ctx, noop.Span{}
	}
	ctx, span := e.runner.Telemetry.Tracer.Start(ctx, name)
	if span.IsRecording() {
		span.SetAttributes(attribute.String("recipe", recipe), attribute.String("run_id", id), attribute.String("correlation_id", correlation))
	}
	return ctx, span
}

// startRunSpan starts the span that all of a run's steps descend from, wherever they run.
func (e *Engine) startRunSpan(ctx context.Context, recipe string, seed *flow.Seed) trace.Span {
	ctx, span := e.startSpan(ctx, telemetry.Prefix+"recipe.start", recipe, seed.ID, seed.Head.Correlation)
	if span.SpanContext().IsValid() {
		seed.Head.Trace = telemetry.Headers(ctx)
	}
	return span
}

func (e *Engine) startStepSpan(ctx context.Context, run *flow.Run) (context.Context, trace.Span) {
	ctx, span := e.startSpan(ctx, telemetry.Prefix+"recipe.step", run.Recipe, run.ID, run.Correlation)
	if span.IsRecording() {
		span.SetAttributes(attribute.String("step", run.Label()), attribute.Int("attempt", run.Attempts))
	}
	return ctx, span
}
