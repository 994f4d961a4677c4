package rabbitmq_test

import (
	"context"
	"crypto/rand"
	"errors"
	"sync"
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

func TestRabbitMQ3(t *testing.T) {
	t.Parallel()
	testNode(t, testenv.RabbitMQ(t))
}

func TestRabbitMQ4(t *testing.T) {
	t.Parallel()
	testNode(t, testenv.RabbitMQ4(t))
}

// testNode runs everything on one node, since a node takes seconds to start.
func testNode(t *testing.T, node *testenv.RabbitMQServer) {
	tests := map[string]func(broker){
		"HeadersFromClient":  broker.headersFromClient,
		"HeadersToClient":    broker.headersToClient,
		"HeadersCarried":     broker.headersCarried,
		"BinaryHeaders":      broker.binaryHeaders,
		"MissingMessageID":   broker.missingMessageID,
		"Undeliverable":      broker.undeliverable,
		"DirectReplyTo":      broker.directReplyTo,
		"DeletedQueue":       broker.deletedQueue,
		"FullQueue":          broker.fullQueue,
		"SendAll":            broker.sendAll,
		"Refused":            broker.refused,
		"AutoDelete":         broker.autoDelete,
		"TLS":                broker.tls,
		"IDs":                broker.ids,
		"Delays":             broker.delays,
		"DeliveryLimit":      broker.deliveryLimit,
		"LeastPrivilege":     broker.leastPrivilege,
		"Bindings":           broker.bindings,
		"ResponseRoutes":     broker.responseRoutes,
		"ResponseQueue":      broker.responseQueue,
		"UnroutableResponse": broker.unroutableResponse,
		"Keys":               broker.keysThroughHandovers,
		"ManyRestarts":       broker.manyRestarts,
		"StaleInSubscriber":  broker.staleInSubscriber,
		"ExpiresPolicy":      broker.expiresPolicy,
		"WaitQueueWithLimit": broker.waitQueueWithLimit,
	}
	for _, kind := range kinds {
		tests["Prefetch/"+kind] = func(b broker) { b.prefetch(kind) }
		tests["AcksBeforeClose/"+kind] = func(b broker) { b.acksBeforeClose(kind) }
		tests["Stale/"+kind] = func(b broker) { b.stale(kind) }
		tests["SingleActive/"+kind] = func(b broker) { b.singleActive(kind) }
		tests["BlockingBesideFast/"+kind] = func(b broker) { b.blockingBesideFast(kind) }
		tests["OrderThroughShutdowns/"+kind] = func(b broker) { b.orderThroughShutdowns(kind) }
	}
	// These mostly wait, so they all run at once, whatever -parallel says.
	var wg sync.WaitGroup
	for name, test := range tests {
		wg.Go(func() { t.Run(name, func(t *testing.T) { test(broker{t, node}) }) })
	}
	wg.Wait()
	for _, kind := range kinds {
		t.Run("Conformance/"+kind, func(t *testing.T) {
			subscribertest.TestQueue(t, func(t *testing.T) func() subscriber.Queue {
				name := broker{t, node}.declare(kind)
				return func() subscriber.Queue { return rabbitmq.New(node.URL, name) }
			})
		})
	}
	t.Run("Blocked", func(t *testing.T) { broker{t, node}.blocked() })
	t.Run("Restart", func(t *testing.T) { broker{t, node}.restart() })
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

// expectNone checks that a queue yields nothing for a while.
func (b broker) expectNone(what string, q subscriber.Queue, d time.Duration) {
	b.Helper()
	got, err := q.Receive(b.within(d), 1)
	expect.NoError(b, err)
	expect.Equal(b, what, len(got), 0)
}

func (b broker) ack(deliveries ...*subscriber.Delivery) {
	b.Helper()
	for _, d := range deliveries {
		expect.NoError(b, d.Ack(b.Context()))
	}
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
