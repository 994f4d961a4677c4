// Package telemetry has the log, the spans and the metrics of a subscriber, a client or an engine, with secrets masked.
package telemetry

import (
	"cmp"
	"context"
	"fmt"
	"log/slog"
	"time"

	"go.opentelemetry.io/otel"
	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/metric"
	"go.opentelemetry.io/otel/trace"

	"github.com/subscriber/subscriber/internal/mask"
	"github.com/subscriber/subscriber/internal/outcome"
	"github.com/subscriber/subscriber/internal/text"
)

const (
	scope = "github.com/subscriber/subscriber"
	// Prefix begins the name of every span and metric.
	Prefix = "simplemq_subscriber."
)

// Settings say where telemetry goes. Nil fields mean the global defaults.
type Settings struct {
	Log     *slog.Logger
	Tracers trace.TracerProvider
	Meters  metric.MeterProvider
	Secrets []string
}

// Telemetry is safe for concurrent use.
type Telemetry struct {
	Log    *slog.Logger // masks what it is given
	Tracer trace.Tracer
	Meter  metric.Meter
	Masker mask.Masker

	// placeholder is the global tracer provider, if that is ours and the program has not set one yet.
	placeholder trace.TracerProvider
}

// New applies the settings.
func New(s Settings) *Telemetry {
	masker := mask.New(s.Secrets...)
	t := &Telemetry{
		Log:    masker.Logger(cmp.Or(s.Log, slog.Default())),
		Tracer: cmp.Or(s.Tracers, otel.GetTracerProvider()).Tracer(scope),
		Meter:  cmp.Or(s.Meters, otel.GetMeterProvider()).Meter(scope),
		Masker: masker,
	}
	if global := otel.GetTracerProvider(); s.Tracers == nil && fmt.Sprintf("%T", global) == "*global.tracerProvider" {
		t.placeholder = global
	}
	return t
}

// AddSecrets masks more values from now on.
func (t *Telemetry) AddSecrets(secrets []string) { t.Masker.Add(secrets...) }

// Cause returns the text of an error as it may be stored and shown: masked, and about 4 KB at most.
func (t *Telemetry) Cause(err error) string {
	return text.Shorten(t.Masker.Text(err.Error()), outcome.MaxCause)
}

// A Label is a set of attributes, in the forms that instruments take without allocating.
type Label struct {
	Add     []metric.AddOption
	Record  []metric.RecordOption
	Observe []metric.ObserveOption
}

// NewLabel returns the label with these attributes.
func NewLabel(attributes ...attribute.KeyValue) Label {
	option := metric.WithAttributes(attributes...)
	return Label{[]metric.AddOption{option}, []metric.RecordOption{option}, []metric.ObserveOption{option}}
}

// Counter returns the counter Prefix+name.
func (t *Telemetry) Counter(name, about string) metric.Int64Counter {
	return instrument(t.Meter.Int64Counter(Prefix+name, metric.WithDescription(about)))
}

// Seconds returns the histogram of durations Prefix+name.
func (t *Telemetry) Seconds(name, about string) metric.Float64Histogram {
	return instrument(t.Meter.Float64Histogram(Prefix+name, metric.WithDescription(about), metric.WithUnit("s"),
		metric.WithExplicitBucketBoundaries(.001, .005, .025, .1, .25, 1, 2.5, 10, 30, 60, 300, 3600)))
}

// Gauge returns the gauge Prefix+name, for [Telemetry.Observe].
func (t *Telemetry) Gauge(name, about string) metric.Int64ObservableGauge {
	return instrument(t.Meter.Int64ObservableGauge(Prefix+name, metric.WithDescription(about)))
}

// SecondsGauge is [Telemetry.Gauge] for a duration.
func (t *Telemetry) SecondsGauge(name, about string) metric.Float64ObservableGauge {
	return instrument(t.Meter.Float64ObservableGauge(Prefix+name, metric.WithDescription(about), metric.WithUnit("s")))
}

// instrument reports an error to OpenTelemetry, whose instruments work even then.
func instrument[T any](i T, err error) T {
	if err != nil {
		otel.Handle(err)
	}
	return i
}

// Observe reports gauges through callback until its result is called.
func (t *Telemetry) Observe(callback func(context.Context, metric.Observer), gauges ...metric.Observable) (stop func()) {
	registration, err := t.Meter.RegisterCallback(func(ctx context.Context, o metric.Observer) error {
		ctx, cancel := context.WithTimeout(ctx, 3*time.Second) // a store that is down must not cost the other metrics
		defer cancel()
		callback(ctx, o)
		return nil
	}, gauges...)
	if err != nil {
		otel.Handle(err)
		return func() {}
	}
	return func() { _ = registration.Unregister() }
}
