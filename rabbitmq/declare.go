package rabbitmq

import (
	"fmt"
	"strings"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/subscriber/subscriber"
)

type declaration func(ch *amqp.Channel, name string, durable, autoDelete, exclusive, noWait bool, args amqp.Table) (amqp.Queue, error)

// try declares on a channel of its own, since a refusal closes the channel.
func (l *link) try(declare declaration, name string, durable bool, args amqp.Table) error {
	ch, err := l.conn.Channel()
	if err != nil {
		return err
	}
	defer ch.Close()
	_, err = declare(ch, name, durable, false, false, false, args)
	return err
}

// declare makes a durable queue, unless one of that name exists in any form.
func (l *link) declare(name string, args amqp.Table) error {
	err := l.try((*amqp.Channel).QueueDeclarePassive, name, true, args)
	if code(err) == amqp.NotFound {
		err = l.try((*amqp.Channel).QueueDeclare, name, true, args)
	}
	return setupError(err)
}

// touch keeps a queue with an expiry from being deleted as unused.
func (l *link) touch(name string) {
	_ = l.try((*amqp.Channel).QueueDeclarePassive, name, true, nil) // the next consumer finds any fault
}

// refuseAutoDelete finds a queue that the broker would delete, with its messages,
// when we replace our consumer. AMQP tells that only by refusing another declaration.
func (l *link) refuseAutoDelete(name string) error {
	differs := func(err error, property string) bool {
		return code(err) == amqp.PreconditionFailed && strings.Contains(err.Error(), " - inequivalent arg '"+property+"'")
	}
	err := l.try((*amqp.Channel).QueueDeclare, name, true, nil)
	if differs(err, "durable") {
		err = l.try((*amqp.Channel).QueueDeclare, name, false, nil)
	}
	if differs(err, "auto_delete") {
		return fmt.Errorf("%w: the queue is auto-delete, so the broker would drop its messages whenever receiving pauses", subscriber.ErrRefused)
	}
	return nil
}
