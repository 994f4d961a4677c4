package rabbitmq_test

import (
	"crypto/rand"
	"slices"
	"strconv"
	"time"

	"github.com/google/uuid"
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
	expect.NoError(b, held[0].Release(b.Context(), 4*time.Minute))
	expect.NoError(b, held[1].Release(b.Context(), 100*time.Millisecond))

	d := b.next(q)
	expect.Equal(b, "the message with the short delay", []any{string(d.Body), d.ID, d.Attempt}, []any{"1", held[1].ID, 2})
	b.ack(d)
	expect.NoError(b, q.Close())
	b.awaitReady(name+".wait.256s", 1)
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

func (b broker) missingMessageID() {
	name := b.declare("classic")
	b.publish("", name, amqp.Publishing{}, amqp.Publishing{})
	q := b.open(name)
	held := b.receive(q, 2)
	id := held[0].Headers["rabbitmq.message_id"]
	expect.NoError(b, uuid.Validate(id))
	expect.Equal(b, "equal messages share a message_id", held[1].Headers["rabbitmq.message_id"] == id, false)
	b.ack(held[1])

	q.StopPrefetch()
	d := b.next(q)
	expect.Equal(b, "message_id on a new connection", d.Headers["rabbitmq.message_id"], id)
	expect.NoError(b, d.Release(b.Context(), time.Millisecond))
	expect.NoError(b, q.Close())
	expect.Equal(b, "message_id in another process, after a retry", b.next(b.open(name)).Headers["rabbitmq.message_id"], id)
}

// A request queue and its wait queues outlast their expiry while the handlers
// are busy, even when the subscriber that began the wait has gone.
func (b broker) expiresPolicy() {
	name := "expiring-" + rand.Text()
	_, err := b.client().QueueDeclare(name, true, false, false, false, amqp.Table{"x-queue-type": "quorum"})
	expect.NoError(b, err)
	b.publish("", name, numbered(3)...)
	first := b.open(name).RenewEvery(200 * time.Millisecond)
	expect.NoError(b, b.next(first).Release(b.Context(), 4*time.Minute))
	expect.NoError(b, first.Close())

	second := b.open(name).RenewEvery(200 * time.Millisecond)
	running := b.next(second)
	b.Ctl(b, "set_policy", "expiring", "^expiring-", `{"expires": 6000}`)
	unused, ch := "expiring-"+rand.Text(), b.client()
	_, err = ch.QueueDeclare(unused, true, false, false, false, amqp.Table{"x-queue-type": "quorum"})
	expect.NoError(b, err)
	subscribertest.Eventually(b, "an unused queue has expired", func() bool {
		_, err := ch.QueueDeclarePassive(unused, true, false, false, false, nil) // which does not count as use
		return err != nil
	})
	b.ack(running, b.next(second))
	b.awaitReady(name+".wait.256s", 1)
}

// Keeping a wait queue alive returns its first message, which a delivery limit then sends on.
func (b broker) waitQueueWithLimit() {
	name := b.declare("classic")
	_, err := b.client().QueueDeclare(name+".wait.4s", true, false, false, false, amqp.Table{
		"x-queue-type": "quorum", "x-delivery-limit": 1, "x-dead-letter-exchange": "", "x-dead-letter-routing-key": name,
	})
	expect.NoError(b, err)
	b.publish("", name, numbered(1)...)
	q := b.open(name).RenewEvery(50 * time.Millisecond)
	first, start := b.next(q), time.Now()
	expect.NoError(b, first.Release(b.Context(), 4*time.Second))
	second := b.next(q)
	expect.Equal(b, "early", time.Since(start) < 3900*time.Millisecond, false)
	expect.Equal(b, "ID and attempt", []any{second.ID, second.Attempt}, []any{first.ID, 2})
}
