package rabbitmq

import (
	"crypto/tls"
	"errors"
	"fmt"
	"slices"
	"strings"
)

// An Option configures a [Queue].
type Option func(*Queue)

// WithTLS sets the authorities and the client certificate for an amqps:// URL.
func WithTLS(config *tls.Config) Option {
	return func(q *Queue) { q.tls = config }
}

// WithPrefetch sets how many messages the queue takes from the broker before
// any is acked, running ones included. By default that follows from the
// handlers' concurrency and timeouts.
func WithPrefetch(n int) Option {
	return func(q *Queue) { q.fixedPrefetch = n }
}

// A Binding feeds a queue from an exchange.
type Binding struct {
	Exchange string
	// Type is direct, topic, fanout, headers or a plugin's x-… type. The default is direct.
	Type string
	// RoutingKeys are bound one by one. The default is "#", which on a topic exchange matches every key.
	RoutingKeys []string
	// Passive means that the exchange must exist already. Otherwise it is declared, durable.
	Passive bool
}

// WithBinding binds the queue to an exchange at each connection of a receiver.
// It may be given several times. No binding is ever removed.
func WithBinding(b Binding) Option {
	return func(q *Queue) { q.bindings = append(q.bindings, b) }
}

// Responses makes Send route by the headers rabbitmq.exchange and
// rabbitmq.routing_key, as a response queue must. A message that lacks either
// goes to the named queue. The name may be empty if every request has a reply_to.
func Responses() Option {
	return func(q *Queue) { q.responses = true }
}

// WithRoute implies [Responses], and sends a response that has no route of its
// own to this exchange. An empty routing key stands for the queue's name.
func WithRoute(exchange, routingKey string) Option {
	return func(q *Queue) {
		q.responses = true
		q.exchange = exchange
		q.routingKey = routingKey
	}
}

func (q *Queue) checkOptions() error {
	switch {
	case q.name == "" && !q.responses, len(q.name) > maxName:
		return fmt.Errorf("a queue's name has 1 to %d bytes", maxName)
	case len(q.exchange) > maxName, len(q.routingKey) > maxName:
		return fmt.Errorf("an exchange's name and a routing key have at most %d bytes", maxName)
	case q.fixedPrefetch < 0, q.fixedPrefetch > maxPrefetch:
		return fmt.Errorf("the prefetch is from 1 to %d", maxPrefetch)
	}
	for _, b := range q.bindings {
		if err := b.check(); err != nil {
			return err
		}
	}
	return nil
}

func (b Binding) check() error {
	tooLong := func(name string) bool { return len(name) > maxName }
	builtIn := slices.Contains([]string{"", "direct", "topic", "fanout", "headers"}, b.Type)
	switch {
	case b.Exchange == "":
		return errors.New("a binding needs an exchange")
	case tooLong(b.Exchange), tooLong(b.Type), slices.ContainsFunc(b.RoutingKeys, tooLong):
		return fmt.Errorf("an exchange's name and a routing key have at most %d bytes", maxName)
	case !builtIn && !strings.HasPrefix(b.Type, "x-"):
		return fmt.Errorf("the exchange type %q is not direct, topic, fanout, headers or a plugin's x-… type", b.Type)
	}
	return nil
}
