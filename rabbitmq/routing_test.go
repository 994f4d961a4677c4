package rabbitmq_test

import (
	"context"
	"crypto/rand"
	"testing"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/subscriber/subscriber"
	"github.com/subscriber/subscriber/internal/expect"
	"github.com/subscriber/subscriber/rabbitmq"
)

func (b broker) bindings() {
	name, exchange := rand.Text(), rand.Text()
	topic := rabbitmq.Binding{Exchange: exchange, Type: "topic", RoutingKeys: []string{"orders.*", "refunds.#"}}
	q := b.open(name, rabbitmq.WithBinding(topic))
	b.publishOnceBound(q, exchange, "other", "orders.created", "refunds.eu.late")
	for _, key := range []string{"orders.created", "refunds.eu.late"} {
		expect.Equal(b, "routing key", b.next(q).Headers["rabbitmq.routing_key"], key)
	}

	all := b.open(rand.Text(), rabbitmq.WithBinding(rabbitmq.Binding{Exchange: exchange, Passive: true}))
	b.publishOnceBound(all, exchange, "any.key")
	expect.Equal(b, "routing key", b.next(all).Headers["rabbitmq.routing_key"], "any.key")

	for cause, binding := range map[string]rabbitmq.Binding{
		"no exchange":      {Exchange: rand.Text(), Passive: true},
		"inequivalent arg": {Exchange: exchange},
		"x-absent":         {Exchange: rand.Text(), Type: "x-absent"},
	} {
		_, err := b.open(rand.Text(), rabbitmq.WithBinding(binding)).Receive(b.Context(), 1)
		expect.Is(b, err, subscriber.ErrRefused)
		expect.Fails(b, err, cause)
	}
}

func (b broker) publishOnceBound(q *rabbitmq.Queue, exchange string, keys ...string) {
	expect.NoError(b, q.Check(b.Context()))
	for _, key := range keys {
		b.publish(exchange, key, amqp.Publishing{})
	}
}

func (b broker) responseRoutes() {
	results, replies, key := b.declare("classic"), b.declare("classic"), rand.Text()
	expect.NoError(b, b.client().QueueBind(results, key, "amq.direct", false, nil))
	routed := b.open("", rabbitmq.WithRoute("amq.direct", key))
	expect.NoError(b, routed.Check(b.Context()))
	expect.NoError(b, b.send(routed, nil, "result"))
	expect.Equal(b, "routing key", b.get(results).RoutingKey, key)

	repliesOnly := b.open("", rabbitmq.Responses())
	expect.NoError(b, repliesOnly.Check(b.Context()))
	expect.Is(b, b.send(repliesOnly, nil, "for nobody"), subscriber.ErrUndeliverable)
	for _, q := range []*rabbitmq.Queue{routed, repliesOnly} {
		expect.NoError(b, b.send(q, route("", replies), "reply"))
		expect.Equal(b, "body", string(b.get(replies).Body), "reply")
	}
	expect.Is(b, b.send(b.open("", rabbitmq.WithRoute("amq.direct", rand.Text())), nil, "unbound"), subscriber.ErrUndeliverable)
}

// The response to an event must not go to the event's other subscribers.
func (b broker) responseQueue() {
	name, billing, audit, exchange := b.declare("classic"), b.declare("classic"), b.declare("classic"), rand.Text()
	ch := b.client()
	expect.NoError(b, ch.ExchangeDeclare(exchange, "topic", true, false, false, false, nil))
	for queue, key := range map[string]string{name: "orders.created", billing: "orders.created", audit: "audit"} {
		expect.NoError(b, ch.QueueBind(queue, key, exchange, false, nil))
	}
	expect.NoError(b, b.open(name+".responses").Check(b.Context()))
	b.publish(exchange, "orders.created", amqp.Publishing{Body: []byte("plain")}, amqp.Publishing{Body: []byte("routed")})
	serve(b, b.URL, name, func(_ context.Context, req *subscriber.Request) (subscriber.Message, error) {
		if string(req.Body) == "routed" {
			return subscriber.Message{Headers: headers{"rabbitmq.routing_key": "audit"}, Body: req.Body}, nil
		}
		return req.Message, nil
	}, subscriber.Respond())
	expect.Equal(b, "on the response queue", string(b.get(name+".responses").Body), "plain")
	expect.Equal(b, "where the handler routed it", string(b.get(audit).Body), "routed")
	b.awaitReady(billing, 2)
}

func TestValidate(t *testing.T) {
	const url = "amqp://u:hunter@broker.example/shop"
	for cause, option := range map[string]rabbitmq.Option{
		"needs an exchange":   rabbitmq.WithBinding(rabbitmq.Binding{RoutingKeys: []string{"a"}}),
		`type "Topic" is not`: rabbitmq.WithBinding(rabbitmq.Binding{Exchange: "e", Type: "Topic"}),
		"at most 255 bytes":   rabbitmq.WithRoute("e", string(make([]byte, 256))),
		"from 1 to 65535":     rabbitmq.WithPrefetch(1 << 16),
	} {
		expect.Fails(t, rabbitmq.New(url, "q", option).Validate(), cause)
	}
	q := rabbitmq.New(url, "", rabbitmq.Responses())
	expect.NoError(t, q.Validate())
	expect.Equal(t, "place", q.Info().Place, "broker.example:5672/shop")
}
