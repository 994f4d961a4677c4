package rabbitmq_test

import (
	"crypto/rand"
	"slices"
	"strconv"
	"strings"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/subscriber/subscriber"
	"github.com/subscriber/subscriber/internal/expect"
	"github.com/subscriber/subscriber/subscribertest"
)

func numbered(n int) []amqp.Publishing {
	messages := make([]amqp.Publishing, n)
	for i := range messages {
		messages[i] = amqp.Publishing{Body: []byte(strconv.Itoa(i)), DeliveryMode: amqp.Persistent}
	}
	return messages
}

func idsOf(deliveries []*subscriber.Delivery) (ids []string) {
	for _, d := range deliveries {
		ids = append(ids, d.ID)
	}
	slices.Sort(ids)
	return slices.Compact(ids)
}

func (b broker) ids() {
	name := b.declare("classic")
	bare, named := amqp.Publishing{}, amqp.Publishing{MessageId: "m"}
	messages := []amqp.Publishing{bare, bare, named, named, {MessageId: "m", Body: []byte("other")}, {MessageId: "m", Headers: amqp.Table{"job": "other"}}}
	b.publish("", name, messages...)
	q := b.open(name)
	held := b.receive(q, len(messages))
	first := idsOf(held)
	expect.Equal(b, "distinct IDs", len(first), len(messages))
	for _, delay := range []time.Duration{0, time.Millisecond, 0} {
		for _, d := range held {
			expect.NoError(b, d.Release(b.Context(), delay))
		}
		held = b.receive(q, len(messages))
		expect.Equal(b, "IDs after a release", idsOf(held), first)
	}
	for _, d := range held {
		expect.NoError(b, d.Ack(b.Context()))
		expect.NoError(b, d.Ack(b.Context()))
	}

	// The same again, after the first are done, are new jobs.
	b.publish("", name, bare, named)
	for _, d := range b.receive(q, 2) {
		expect.Equal(b, "an ID is used again", slices.Contains(first, d.ID), false)
		expect.NoError(b, d.Ack(b.Context()))
	}

	b.publish("", name, amqp.Publishing{MessageId: "unique"})
	d := b.next(q)
	expect.NoError(b, q.Close())
	expect.Is(b, d.Ack(b.Context()), subscriber.ErrLeaseLost)
	expect.Equal(b, "ID in another process", b.next(b.open(name)).ID, d.ID)

	// A client that splits a message copies its headers, ours among them.
	q = b.open(rand.Text())
	expect.NoError(b, b.send(q, nil, "whole"))
	copied := b.get(q.Info().Name).Headers
	b.publish("", q.Info().Name, amqp.Publishing{Headers: copied, Body: []byte("a")}, amqp.Publishing{Headers: copied, Body: []byte("b")})
	expect.Equal(b, "distinct IDs of the parts", len(idsOf(b.receive(q, 2))), 2)
}

func (b broker) delays() {
	name := b.declare("classic")
	b.publish("", name, numbered(2)...)
	q := b.open(name)
	held := b.receive(q, 2)
	expect.NoError(b, held[0].Release(b.Context(), 3*time.Hour))
	expect.NoError(b, held[1].Release(b.Context(), 100*time.Millisecond))
	expect.NoError(b, q.Close())

	d := b.next(b.open(name))
	expect.Equal(b, "the message with the short delay", []any{string(d.Body), d.ID, d.Attempt}, []any{"1", held[1].ID, 2})
	b.awaitReady(name+".wait.16384s", 1)
	b.awaitReady(name, 0)
}

func (b broker) deliveryLimit() {
	q := b.open(b.declareWith(amqp.Table{"x-queue-type": "quorum", "x-delivery-limit": 2}))
	expect.NoError(b, b.send(q, nil, ""))
	for attempt := 1; attempt <= 6; attempt++ {
		d := b.next(q)
		expect.Equal(b, "attempt", d.Attempt, attempt)
		expect.NoError(b, d.Release(b.Context(), time.Nanosecond))
	}
}

func (b broker) noRightToDelay() {
	name := b.declare("classic")
	b.Ctl(b, "add_user", "limited", "limited")
	b.Ctl(b, "set_permissions", "limited", "^$", "^amq.default$", "^"+name+"$")
	url := strings.ReplaceAll(b.URL, "guest", "limited")
	q := open(b, url, name)
	expect.NoError(b, q.Check(b.Context()))
	expect.NoError(b, b.send(q, nil, ""))
	first, start := b.next(q), time.Now()
	expect.Is(b, first.Release(b.Context(), 300*time.Millisecond), subscriber.ErrRefused)
	expect.Equal(b, "ID", b.next(q).ID, first.ID)
	expect.Equal(b, "redelivered before the delay", time.Since(start) < 300*time.Millisecond, false)

	_, err := open(b, url, b.declare("classic")).Receive(b.within(time.Minute), 1)
	expect.Is(b, err, subscriber.ErrRefused)
}

func (b broker) prefetch(kind string) {
	name := b.declare(kind)
	b.publish("", name, numbered(100)...)
	q := b.open(name)
	one := b.next(q)
	b.awaitReady(name, 99)
	held := b.receive(q, 20)
	b.awaitReady(name, 79)
	// The caller is busy from here on, so acks must not draw in more for long.
	for _, d := range append(held, one) {
		expect.NoError(b, d.Ack(b.Context()))
	}
	expect.Equal(b, "messages left for another subscriber", len(idsOf(b.receive(b.open(name), 79))), 79)
}

func (b broker) autoDelete() {
	for _, durable := range []bool{true, false} {
		queue, err := b.client().QueueDeclare(rand.Text(), durable, true, false, false, amqp.Table{"x-max-length": 10})
		expect.NoError(b, err)
		b.publish("", queue.Name, numbered(3)...)
		_, err = b.open(queue.Name).Receive(b.within(time.Minute), 1)
		expect.Fails(b, err, "auto-delete")
		expect.Is(b, err, subscriber.ErrRefused)
		b.awaitReady(queue.Name, 3)
	}
}

// A queue that expires outlasts a handler that runs until its twin has expired.
func (b broker) expiry(kind string) {
	name := b.declareWith(amqp.Table{"x-queue-type": kind, "x-expires": 4000})
	b.publish("", name, numbered(3)...)
	q := b.open(name)
	running := b.next(q)

	twin, ch := b.declareWith(amqp.Table{"x-expires": 5000}), b.client()
	returned := ch.NotifyReturn(make(chan amqp.Return, 1))
	subscribertest.Eventually(b, "the twin has expired", func() bool {
		confirm, err := ch.PublishWithDeferredConfirm("", twin, true, false, amqp.Publishing{})
		expect.NoError(b, err)
		confirm.Wait()
		return len(returned) > 0
	})
	expect.NoError(b, running.Ack(b.Context()))
	expect.Equal(b, "messages left", len(b.receive(q, 2)), 2)
}
