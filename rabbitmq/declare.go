package rabbitmq

import (
	"cmp"
	"fmt"
	"strings"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/subscriber/subscriber"
)

// onNewChannel makes a call on a channel of its own, since a refusal closes the channel.
func (c *connection) onNewChannel(call func(*amqp.Channel) error) error {
	ch, err := c.amqp.Channel()
	if err != nil {
		return err
	}
	defer ch.Close()
	return call(ch)
}

// inspect looks at a queue. RabbitMQ 4.2.6 and 4.3.0 refuse that to a user
// who lacks the configure permission.
func (c *connection) inspect(name string) (state amqp.Queue, err error) {
	err = c.onNewChannel(func(ch *amqp.Channel) error {
		state, err = ch.QueueDeclarePassive(name, true, false, false, false, nil)
		return err
	})
	return state, err
}

func (c *connection) create(name string, durable bool, args amqp.Table) error {
	return c.onNewChannel(func(ch *amqp.Channel) error {
		_, err := ch.QueueDeclare(name, durable, false, false, false, args)
		return err
	})
}

// declare makes a durable queue, unless one of that name exists in any form.
// If the user may not look, the queue is taken to exist, and using it will tell.
func (c *connection) declare(name string, args amqp.Table) error {
	_, err := c.inspect(name)
	switch code(err) {
	case amqp.AccessRefused:
		return nil
	case amqp.NotFound:
		err = c.create(name, true, args)
	}
	return setupError(err)
}

// bind declares the exchange and binds the queue to it.
func (c *connection) bind(queue string, b Binding) error {
	if !b.Passive {
		err := c.onNewChannel(func(ch *amqp.Channel) error {
			return ch.ExchangeDeclare(b.Exchange, cmp.Or(b.Type, amqp.ExchangeDirect), true, false, false, false, nil)
		})
		// A user who may not declare the exchange can still bind to one that exists.
		if err != nil && code(err) != amqp.AccessRefused {
			return fmt.Errorf("declare the exchange %q: %w", b.Exchange, setupError(err))
		}
	}
	keys := b.RoutingKeys
	if len(keys) == 0 {
		keys = []string{"#"}
	}
	return c.onNewChannel(func(ch *amqp.Channel) error {
		for _, key := range keys {
			err := ch.QueueBind(queue, key, b.Exchange, false, nil)
			if code(err) == amqp.NotFound {
				err = fmt.Errorf("%w: %w", subscriber.ErrRefused, err)
			}
			if err != nil {
				return fmt.Errorf("bind to the exchange %q with the key %q: %w", b.Exchange, key, setupError(err))
			}
		}
		return nil
	})
}

// refuseAutoDelete finds a queue that the broker would delete, with its messages,
// when our consumer ends. AMQP tells that only by refusing another declaration.
func (c *connection) refuseAutoDelete(name string) error {
	differs := func(err error, property string) bool {
		return code(err) == amqp.PreconditionFailed && strings.Contains(err.Error(), " - inequivalent arg '"+property+"'")
	}
	err := c.create(name, true, nil)
	if differs(err, "durable") {
		err = c.create(name, false, nil)
	}
	if differs(err, "auto_delete") {
		return fmt.Errorf("%w: the queue is auto-delete, so the broker would drop its messages at a restart or a lost connection", subscriber.ErrRefused)
	}
	return nil
}
