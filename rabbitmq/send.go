package rabbitmq

import (
	"cmp"
	"context"
	"fmt"
	"sync"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/subscriber/subscriber"
)

// Send returns once the broker has confirmed the message. The error wraps
// [subscriber.ErrUndeliverable] if its headers route it to no queue.
func (q *Queue) Send(ctx context.Context, m subscriber.Message) error {
	return q.wrap(q.send(ctx, m, nil))
}

// SendAll writes the messages in order, without waiting for each one's confirm.
func (q *Queue) SendAll(ctx context.Context, messages []subscriber.Message) []error {
	errs := make([]error, len(messages))
	var wg sync.WaitGroup
	for i, m := range messages {
		if i == 0 {
			// This message may find the queue missing and be sent again, so the next must wait for it.
			errs[i] = q.Send(ctx, m)
			continue
		}
		next := make(chan struct{})
		letNextGo := sync.OnceFunc(func() { close(next) })
		wg.Go(func() {
			defer letNextGo()
			errs[i] = q.wrap(q.send(ctx, m, letNextGo))
		})
		<-next
	}
	wg.Wait()
	return errs
}

func (q *Queue) send(ctx context.Context, m subscriber.Message, written func()) error {
	if len(m.Body) > maxSize {
		return fmt.Errorf("%w: a body of %d bytes, over the limit of %d", subscriber.ErrTooLarge, len(m.Body), maxSize)
	}
	o, err := q.address(m)
	if err != nil {
		return err
	}
	o.written = written
	err = q.publish(ctx, o)
	if o.directReply() && code(err) == amqp.InternalError {
		return q.publishApart(ctx, o)
	}
	return err
}

// address decides where a message goes.
func (q *Queue) address(m subscriber.Message) (*outgoing, error) {
	exchange, hasExchange := m.Headers[headerExchange]
	key, hasKey := m.Headers[headerRoutingKey]
	defaultKey := cmp.Or(q.routingKey, q.name)
	switch {
	case q.responses && hasExchange && hasKey:
		return &outgoing{exchange: exchange, key: key, Publishing: encode(m, carrier{})}, nil
	case q.exchange != "" || defaultKey != q.name:
		return &outgoing{exchange: q.exchange, key: defaultKey, Publishing: encode(m, carrier{})}, nil
	case q.name == "" && q.responses:
		return nil, fmt.Errorf("%w: the request has no reply_to, and there is no response queue or exchange", subscriber.ErrUndeliverable)
	}
	return &outgoing{key: q.name, own: true, Publishing: encode(m, carrier{direct: true})}, nil
}

func (q *Queue) publish(ctx context.Context, o *outgoing) error {
	p, err := q.publisher(ctx)
	if err != nil {
		return err
	}
	return p.publish(ctx, o)
}

// publishApart sends a direct reply on a connection of its own. A malformed
// reply address crashes its connection, and this shows whether o was the cause.
func (q *Queue) publishApart(ctx context.Context, o *outgoing) error {
	p := newPublisher(q)
	defer p.conn.end(errClosed)
	if err := p.conn.wait(ctx); err != nil {
		return err
	}
	err := p.publish(ctx, o)
	if code(err) == amqp.InternalError {
		return fmt.Errorf("%w: the broker cannot read the reply address %q", subscriber.ErrUndeliverable, o.key)
	}
	return err
}
