package subscriber

import (
	"context"

	"go.opentelemetry.io/otel/metric"

	"github.com/subscriber/subscriber/internal/telemetry"
)

type instruments struct {
	received, dropped, processed, errors, lostLeases metric.Int64Counter

	inFlight      metric.Int64UpDownCounter
	stored        metric.Int64ObservableGauge
	duration, age metric.Float64Histogram
}

func newInstruments(t *telemetry.Telemetry) instruments {
	return instruments{
		received:   t.Counter("messages.received", "Messages received"),
		dropped:    t.Counter("messages.dropped", "Messages that were unmatched or undecodable"),
		processed:  t.Counter("messages.processed", "Attempts that succeeded"),
		errors:     t.Counter("messages.errors", "Attempts that failed"),
		lostLeases: t.Counter("leases.lost", "Messages whose lease ended while they were held"),
		inFlight:   t.UpDownCounter("messages.in_flight", "Messages held, from receipt until they are settled"),
		stored:     t.Gauge("dead_letters.stored", "Dead messages in the store"),
		duration:   t.Seconds("command.duration", "Time that an attempt took"),
		age:        t.Seconds("message.age", "Time from a message's creation to its receipt"),
	}
}

func (s *Subscriber) observeDeadLetters(ctx context.Context, o metric.Observer) {
	if s.rt.Store == nil {
		return
	}
	if n, err := (DeadLetters{Store: s.rt.Store.Store}).Count(ctx); err == nil {
		o.ObserveInt64(s.metrics.stored, int64(n))
	}
}
