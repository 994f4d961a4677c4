package rabbitmq_test

import (
	"context"
	"crypto/rand"
	"errors"
	"testing"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/subscriber/subscriber"
	"github.com/subscriber/subscriber/internal/expect"
	"github.com/subscriber/subscriber/internal/testenv"
	"github.com/subscriber/subscriber/rabbitmq"
	"github.com/subscriber/subscriber/subscribertest"
)

type headers = map[string]string

var kinds = []string{"classic", "quorum"}

// TestBroker runs everything on one node, since a node takes seconds to start.
func TestBroker(t *testing.T) {
	node := testenv.RabbitMQ(t)
	run := func(name string, test func(broker)) {
		t.Run(name, func(t *testing.T) { test(broker{t, node}) })
	}
	for _, kind := range kinds {
		t.Run("Conformance/"+kind, func(t *testing.T) {
			subscribertest.TestQueue(t, func(t *testing.T) func() subscriber.Queue {
				name := broker{t, node}.declare(kind)
				return func() subscriber.Queue { return rabbitmq.New(node.URL, name) }
			})
		})
	}
	run("HeadersFromClient", broker.headersFromClient)
	run("HeadersToClient", broker.headersToClient)
	run("HeadersCarried", broker.headersCarried)
	run("DirectReplyTo", broker.directReplyTo)
	run("Undeliverable", broker.undeliverable)
	run("DeletedQueue", broker.deletedQueue)
	run("FullQueue", broker.fullQueue)
	run("Refused", broker.refused)
	run("AutoDelete", broker.autoDelete)
	run("TLS", broker.tls)
	run("IDs", broker.ids)
	run("Delays", broker.delays)
	run("DeliveryLimit", broker.deliveryLimit)
	run("NoRightToDelay", broker.noRightToDelay)
	for _, kind := range kinds {
		run("Prefetch/"+kind, func(b broker) { b.prefetch(kind) })
		run("Expiry/"+kind, func(b broker) { b.expiry(kind) })
		run("Order/"+kind, func(b broker) { b.order(kind) })
	}
	run("UnroutableResponse", broker.unroutableResponse)
	run("Blocked", broker.blocked)
	run("Restart", broker.restart)
}

type broker struct {
	testing.TB
	*testenv.RabbitMQServer
}

func open(tb testing.TB, url, name string, opts ...rabbitmq.Option) *rabbitmq.Queue {
	q := rabbitmq.New(url, name, opts...)
	tb.Cleanup(func() { expect.NoError(tb, q.Close()) })
	return q
}

func (b broker) open(name string, opts ...rabbitmq.Option) *rabbitmq.Queue {
	return open(b, b.URL, name, opts...)
}

func (b broker) within(d time.Duration) context.Context {
	ctx, cancel := context.WithTimeout(b.Context(), d)
	b.Cleanup(cancel)
	return ctx
}

func (b broker) send(q subscriber.Queue, h headers, body string) error {
	return q.Send(b.within(time.Minute), subscriber.Message{Headers: h, Body: []byte(body)})
}

func (b broker) receive(q subscriber.Queue, n int) (all []*subscriber.Delivery) {
	b.Helper()
	for ctx := b.within(time.Minute); len(all) < n; {
		got, err := q.Receive(ctx, n-len(all))
		expect.NoError(b, errors.Join(err, ctx.Err()))
		all = append(all, got...)
	}
	return all
}

func (b broker) next(q subscriber.Queue) *subscriber.Delivery {
	b.Helper()
	return b.receive(q, 1)[0]
}

// client returns the channel of an ordinary AMQP client.
func (b broker) client() *amqp.Channel {
	b.Helper()
	conn, err := amqp.Dial(b.URL)
	expect.NoError(b, err)
	b.Cleanup(func() { _ = conn.Close() })
	ch, err := conn.Channel()
	expect.NoError(b, err)
	expect.NoError(b, ch.Confirm(false))
	return ch
}

func (b broker) declare(kind string) string { return b.declareWith(amqp.Table{"x-queue-type": kind}) }

func (b broker) declareWith(args amqp.Table) string {
	b.Helper()
	q, err := b.client().QueueDeclare(rand.Text(), true, false, false, false, args)
	expect.NoError(b, err)
	return q.Name
}

func (b broker) publish(exchange, key string, messages ...amqp.Publishing) {
	b.Helper()
	ch := b.client()
	var confirms []*amqp.DeferredConfirmation
	for _, m := range messages {
		confirm, err := ch.PublishWithDeferredConfirm(exchange, key, false, false, m)
		expect.NoError(b, err)
		confirms = append(confirms, confirm)
	}
	for _, confirm := range confirms {
		expect.Equal(b, "confirmed", confirm.Wait(), true)
	}
}

func (b broker) get(queue string) (d amqp.Delivery) {
	b.Helper()
	ch := b.client()
	subscribertest.Eventually(b, "a message arrives", func() (ok bool) {
		var err error
		d, ok, err = ch.Get(queue, true)
		expect.NoError(b, err)
		return ok
	})
	return d
}

// awaitReady waits until a queue has exactly n messages that no consumer holds.
func (b broker) awaitReady(queue string, n int) {
	b.Helper()
	ch := b.client()
	subscribertest.Eventually(b, "the queue has the expected length", func() bool {
		q, err := ch.QueueDeclarePassive(queue, true, false, false, false, nil)
		expect.NoError(b, err)
		return q.Messages == n
	})
}
