package subscriber

import (
	"context"
	"errors"
	"maps"
	"slices"
	"time"

	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/metric"

	"github.com/subscriber/subscriber/internal/backlog"
	"github.com/subscriber/subscriber/internal/deadletter"
	"github.com/subscriber/subscriber/internal/telemetry"
	"github.com/subscriber/subscriber/queue"
)

type instruments struct {
	received, dropped, processed, errors, lostLeases metric.Int64Counter

	duration, age metric.Float64Histogram

	inFlight, stored, depth, paused metric.Int64ObservableGauge
	oldestAge, heldUp               metric.Float64ObservableGauge
}

func newInstruments(t *telemetry.Telemetry) instruments {
	return instruments{
		received:   t.Counter("messages.received", "Messages received"),
		dropped:    t.Counter("messages.dropped", "Messages that were unmatched or undecodable"),
		processed:  t.Counter("messages.processed", "Attempts that succeeded"),
		errors:     t.Counter("messages.errors", "Attempts that failed"),
		lostLeases: t.Counter("leases.lost", "Messages whose lease ended while they were held"),
		duration:   t.Seconds("command.duration", "Time that an attempt took"),
		age:        t.Seconds("message.age", "Time from a message's creation to its receipt"),
		inFlight:   t.Gauge("messages.in_flight", "Messages held, from receipt until they are settled"),
		stored:     t.Gauge("dead_letters.stored", "Dead messages in the store"),
		depth:      t.Gauge("queue.depth", "Messages in a request queue and its backlog, where that can be known"),
		paused:     t.Gauge("paused", "1 for each handler, recipe or schedule that is paused"),
		oldestAge:  t.SecondsGauge("queue.oldest_age", "Time that the oldest due message of a request queue or its backlog has waited"),
		heldUp:     t.SecondsGauge("receive.paused", "Time for which busy handlers have kept a request queue from being received from"),
	}
}

func (m *instruments) noteReceived(ctx context.Context, src *source, deliveries []*Delivery) {
	m.received.Add(ctx, int64(len(deliveries)), src.label.Add...)
	now := time.Now()
	for _, d := range deliveries {
		if !d.Created.IsZero() {
			m.age.Record(ctx, max(now.Sub(d.Created), 0).Seconds(), src.label.Record...)
		}
	}
}

// observe reports the gauges until its result is called.
func (d *dispatcher) observe() (stop func()) {
	m := &d.metrics
	return d.runner.Telemetry.Observe(func(ctx context.Context, o metric.Observer) {
		d.observeSources(o)
		for _, src := range d.sources {
			d.observeDepth(ctx, o, src)
		}
		d.observeStore(ctx, o)
	}, m.inFlight, m.stored, m.depth, m.paused, m.oldestAge, m.heldUp)
}

func (d *dispatcher) observeSources(o metric.Observer) {
	d.mu.Lock()
	defer d.mu.Unlock()
	for _, src := range d.sources {
		held := src.requests.held
		if src.backlog != nil {
			held += src.backlog.origin.held
		}
		o.ObserveInt64(d.metrics.inFlight, int64(held), src.label.Observe...)
		o.ObserveFloat64(d.metrics.heldUp, src.heldUpFor().Seconds(), src.label.Observe...)
	}
}

// observeDepth reports nothing for a queue that cannot tell its depth, unless its backlog has messages.
func (d *dispatcher) observeDepth(ctx context.Context, o metric.Observer, src *source) {
	var parts []queue.Depth
	if measurer, ok := src.requests.client.Queue.(queue.Measurer); ok {
		depth, err := measurer.Depth(ctx)
		if err != nil && !errors.Is(err, errors.ErrUnsupported) {
			return
		}
		if err == nil {
			parts = append(parts, depth)
		}
	}
	if src.backlog != nil {
		lines, err := backlog.Depths(ctx, src.backlog.store.Receipts.Store(), src.info.Name)
		if err != nil {
			return
		}
		parts = slices.AppendSeq(parts, maps.Values(lines))
	}
	if parts == nil {
		return
	}
	total := queue.Depth{OldestAge: -1}
	for _, part := range parts {
		total.Messages += part.Messages
		total.OldestAge = max(total.OldestAge, part.OldestAge)
	}
	o.ObserveInt64(d.metrics.depth, int64(total.Messages), src.label.Observe...)
	if total.OldestAge >= 0 {
		o.ObserveFloat64(d.metrics.oldestAge, total.OldestAge.Seconds(), src.label.Observe...)
	}
}

func (d *dispatcher) observeStore(ctx context.Context, o metric.Observer) {
	if d.runner.Store == nil {
		return
	}
	if n, err := deadletter.Count(ctx, d.runner.Store.Store, "", 0); err == nil {
		o.ObserveInt64(d.metrics.stored, int64(n))
	}
	for name := range d.pauses.Get(ctx) {
		o.ObserveInt64(d.metrics.paused, 1, metric.WithAttributes(attribute.String("name", name)))
	}
}
