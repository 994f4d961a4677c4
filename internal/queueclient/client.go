// Package queueclient makes the calls to a queue, with what all of them need:
// timeouts, retries, pacing, metrics and health.
package queueclient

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
	"github.com/subscriber/subscriber/internal/retry"
	"github.com/subscriber/subscriber/internal/telemetry"
	"github.com/subscriber/subscriber/internal/wake"
	"github.com/subscriber/subscriber/queue"
)

const (
	// Timeout limits each call.
	Timeout = 10 * time.Second
	// receiveWait is how long one Receive may wait for a message. Its empty
	// return is what shows that an idle broker is back after an outage.
	receiveWait = 5 * time.Second
)

// A Client is safe for concurrent use.
type Client struct {
	Queue queue.Queue
	Info  queue.Info
	Pacer *Pacer
	// Impatient makes the client give up on refused credentials, for when a
	// person is waiting. It is set before the first call.
	Impatient bool

	role         string
	headerPrefix string
	backoff      retry.Policy  // between the tries of Persist
	timeout      time.Duration // of each; 0 for none
	telemetry    *telemetry.Telemetry
	calls        metric.Int64Counter
	labels       sync.Map // [operation, result] to its []metric.AddOption
	health       health.Monitor
	warnings     rate.Sometimes
}

// New returns a client for q, or nil if q is nil. The role is the queue's key in a config.
func New(role string, q queue.Queue, caps []Cap, t *telemetry.Telemetry) *Client {
	if q == nil {
		return nil
	}
	return &Client{
		Queue: q, Info: q.Info(), Pacer: pacerFor(q, caps), backoff: retry.Calls, timeout: Timeout,
		role: role, headerPrefix: role + ".header.", telemetry: t, calls: t.Counter("api.calls", "Calls to a queue"),
		warnings: rate.Sometimes{Interval: time.Second},
	}
}

// InStore suits the client to a queue in a store, before its first call. A
// store limits the time of its own writes, so they need no timer each.
func (c *Client) InStore() {
	c.backoff = health.StoreBackoff
	c.timeout = 0
}

func (c *Client) String() string { return fmt.Sprintf("%s queue %q", c.role, c.Info.Name) }

// Name returns the queue's name, or "" for a nil client.
func (c *Client) Name() string {
	if c == nil {
		return ""
	}
	return c.Info.Name
}

// Final reports whether a call has had its answer, and a retry would get the same.
func Final(err error) bool {
	return err == nil || errors.Is(err, queue.ErrTooLarge) || errors.Is(err, queue.ErrUndeliverable) || errors.Is(err, queue.ErrLeaseLost)
}

// call makes one call that the pacer has already allowed.
func (c *Client) call(ctx context.Context, operation string, timeout time.Duration, do func(context.Context) error) error {
	start := time.Now()
	err := within(ctx, timeout, do)
	if err != nil && errors.Is(ctx.Err(), context.Canceled) {
		return err // given up by us, which says nothing of the queue
	}
	c.Pacer.observe(err)
	c.calls.Add(ctx, 1, c.label(operation, telemetry.ErrorType(err))...)
	if Final(err) {
		c.health.Report(start, nil)
		return err
	}
	c.health.Report(start, err)
	c.warnings.Do(func() {
		c.telemetry.Log.WarnContext(ctx, "queue call failed", "queue", c.Info.Name, "operation", operation, "error", err)
	})
	return err
}

func within(ctx context.Context, timeout time.Duration, do func(context.Context) error) error {
	if timeout == 0 {
		return do(ctx)
	}
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	return do(ctx)
}

func (c *Client) label(operation, result string) []metric.AddOption {
	if label, ok := c.labels.Load([2]string{operation, result}); ok {
		return label.([]metric.AddOption)
	}
	label := []metric.AddOption{metric.WithAttributes(
		attribute.String("queue", c.Info.Name), attribute.String("operation", operation), attribute.String("result", result))}
	c.labels.Store([2]string{operation, result}, label)
	return label
}

// Try makes one call, without waiting for the pacer.
func (c *Client) Try(ctx context.Context, operation string, do func(context.Context) error) error {
	c.Pacer.Take(true)
	return c.call(ctx, operation, Timeout, do)
}

// Persist repeats a call until its result is [Final] or ctx ends.
func (c *Client) Persist(ctx context.Context, operation string, do func(context.Context) error) error {
	var outage error // the last failure, which says more than ctx.Err does
	for attempt := 1; ; attempt++ {
		err := c.Pacer.Wait(ctx)
		if err == nil {
			err = c.call(ctx, operation, c.timeout, do)
		}
		if Final(err) || c.Impatient && errors.Is(err, queue.ErrRefused) {
			return err
		}
		if ctx.Err() == nil || outage == nil {
			outage = err
		}
		if !wake.Sleep(ctx, c.backoff.Delay(attempt)) {
			return outage
		}
	}
}

// Receive makes one call, which the caller has taken from the pacer.
func (c *Client) Receive(ctx context.Context, limit int) (deliveries []*queue.Delivery, err error) {
	timeout := receiveWait
	if c.Info.Polled {
		timeout = Timeout
	}
	err = c.call(ctx, "receive", timeout, func(ctx context.Context) (err error) {
		deliveries, err = c.Queue.Receive(ctx, limit)
		return err
	})
	return deliveries, err
}

// Extend renews a lease once. It does not wait for the pacer, since the message could be lost meanwhile.
func (c *Client) Extend(ctx context.Context, r queue.Receipt) (length time.Duration, err error) {
	err = c.Try(ctx, "extend", func(ctx context.Context) (err error) {
		length, err = r.Extend(ctx)
		return err
	})
	return length, err
}

// Publish sends a message as Persist does, in a span of its own, and passes the trace on.
func (c *Client) Publish(ctx context.Context, m queue.Message) error {
	return c.inSpan(ctx, m, func(ctx context.Context, m queue.Message) error {
		return c.Persist(ctx, "send", func(ctx context.Context) error { return c.Queue.Send(ctx, m) })
	})
}

// PublishWith is Publish with options. It returns [errors.ErrUnsupported] if the queue cannot follow them.
func (c *Client) PublishWith(ctx context.Context, m queue.Message, o queue.SendOptions) error {
	if o.Delay <= 0 && o.ID == "" && o.Tx == nil {
		return c.Publish(ctx, m)
	}
	sender, ok := c.Queue.(queue.OptionSender)
	if !ok {
		return fmt.Errorf("%w: a delay, a deduplication ID or a transaction needs a queue in the store (sqlite or postgres), and this one is on %s",
			errors.ErrUnsupported, c.Info.System)
	}
	return c.inSpan(ctx, m, func(ctx context.Context, m queue.Message) error {
		if o.Tx != nil { // a transaction that has failed cannot go on
			return sender.SendWith(ctx, m, o)
		}
		return c.Persist(ctx, "send", func(ctx context.Context) error { return sender.SendWith(ctx, m, o) })
	})
}

// inSpan calls send in a span of its own, with that span's trace context in the message.
func (c *Client) inSpan(ctx context.Context, m queue.Message, send func(context.Context, queue.Message) error) error {
	ctx, span := c.telemetry.StartSpan(ctx, "publish", trace.SpanKindProducer, c.Info, c.headerPrefix, m.Headers)
	if span.IsRecording() {
		span.SetAttributes(attribute.String("queue", c.Info.Name))
	}
	err := send(ctx, telemetry.Inject(ctx, m))
	c.telemetry.EndSpan(span, err)
	return err
}

// SendAgain sends a message that was received, as Persist does: byte for byte
// if raw is not nil and the queue allows it, and with no new trace.
func (c *Client) SendAgain(ctx context.Context, m queue.Message, raw []byte) error {
	return c.Persist(ctx, "send", func(ctx context.Context) error {
		if sender, ok := c.Queue.(queue.RawSender); ok && raw != nil {
			return sender.SendRaw(ctx, raw)
		}
		return c.Queue.Send(ctx, m)
	})
}

// Check fails if the queue refuses its credentials. A nil client passes.
func (c *Client) Check(ctx context.Context) error {
	if c == nil {
		return nil
	}
	if checker, ok := c.Queue.(queue.Checker); ok {
		if err := checker.Check(ctx); errors.Is(err, queue.ErrRefused) {
			return fmt.Errorf("%v: %w", c, err)
		}
	}
	return nil
}

// Ready returns an error if every call has failed for [health.Patience]. A nil client is ready.
func (c *Client) Ready() error {
	if c == nil {
		return nil
	}
	return c.health.Err("the " + c.String())
}
