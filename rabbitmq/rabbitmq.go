// Package rabbitmq is a [subscriber.Queue] on a RabbitMQ broker.
//
// Headers are named as mqbridge names them, so handlers and RPC clients work
// the same with or without a bridge. Messages are persistent and confirmed, and
// delivery is at least once. A message released with a delay waits on the
// broker, in a queue such as "requests.wait.8s", which needs RabbitMQ 3.10.
package rabbitmq

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"sync"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/subscriber/subscriber"
)

// maxSize is the default max_message_size of RabbitMQ 4.
const maxSize = 16 << 20

var errClosed = errors.New("the queue is closed")

// A Queue is one queue of a broker. It is declared, durable, if it does not exist.
type Queue struct {
	url, name string
	tls       *tls.Config
	responses bool
	ids       identities

	// Each has its own connection: a broker short of memory or disk stops
	// reading from publishers, and acks must still get through.
	mu     sync.Mutex
	out    *publisher
	in     *receiver
	closed bool
}

var (
	_ subscriber.Queue   = (*Queue)(nil)
	_ subscriber.Checker = (*Queue)(nil)
)

// An Option configures a [Queue].
type Option func(*Queue)

// WithTLS sets the authorities and the client certificate for an amqps:// URL.
func WithTLS(config *tls.Config) Option {
	return func(q *Queue) { q.tls = config }
}

// Responses makes Send route by the headers rabbitmq.exchange and
// rabbitmq.routing_key, as a response queue must. A message that lacks either
// still goes to the named queue.
func Responses() Option {
	return func(q *Queue) { q.responses = true }
}

// New returns the named queue of the broker at an amqp:// or amqps:// URL. It
// makes no connection.
func New(url, queue string, opts ...Option) *Queue {
	q := &Queue{url: url, name: queue}
	for _, opt := range opts {
		opt(q)
	}
	return q
}

// Info describes the queue.
func (q *Queue) Info() subscriber.QueueInfo {
	return subscriber.QueueInfo{System: "rabbitmq", Name: q.name, MaxSize: maxSize, Delays: true}
}

// Check connects, and declares the queue if it does not exist.
func (q *Queue) Check(ctx context.Context) error {
	p, err := q.publisher(ctx)
	if err == nil {
		err = await(ctx, func() error { return p.declare(q.name, nil) })
	}
	return q.wrap(err)
}

// Send returns once the broker has confirmed the message. The error wraps
// [subscriber.ErrUndeliverable] if its headers route it to no queue.
func (q *Queue) Send(ctx context.Context, m subscriber.Message) error {
	if len(m.Body) > maxSize {
		return q.wrap(fmt.Errorf("%w: a body of %d bytes, over the limit of %d", subscriber.ErrTooLarge, len(m.Body), maxSize))
	}
	exchange, hasExchange := m.Headers[headerExchange]
	key, hasKey := m.Headers[headerRoutingKey]
	if q.responses && hasExchange && hasKey {
		return q.wrap(q.route(ctx, &outgoing{exchange: exchange, key: key, Publishing: encode(m, carrier{})}))
	}
	return q.wrap(q.publish(ctx, &outgoing{key: q.name, own: true, Publishing: encode(m, carrier{direct: true})}))
}

// Receive waits for the first message, and asks the broker for about limit.
func (q *Queue) Receive(ctx context.Context, limit int) ([]*subscriber.Delivery, error) {
	q.mu.Lock()
	if q.closed {
		q.mu.Unlock()
		return nil, q.wrap(errClosed)
	}
	if q.in == nil || q.in.life.Err() != nil {
		q.in = newReceiver(q)
	}
	r := q.in
	q.mu.Unlock()
	got, err := r.receive(ctx, limit)
	return got, q.wrap(err)
}

// Close ends the connections, and the broker takes back what is unsettled.
func (q *Queue) Close() error {
	q.mu.Lock()
	in, out := q.in, q.out
	q.closed = true
	q.mu.Unlock()
	var wg sync.WaitGroup
	if in != nil {
		wg.Go(in.close)
	}
	if out != nil {
		wg.Go(out.close)
	}
	wg.Wait()
	return nil
}

func (q *Queue) publisher(ctx context.Context) (*publisher, error) {
	q.mu.Lock()
	if q.closed {
		q.mu.Unlock()
		return nil, errClosed
	}
	if q.out == nil || q.out.life.Err() != nil {
		q.out = newPublisher(q)
	}
	p := q.out
	q.mu.Unlock()
	return p, p.wait(ctx)
}

func (q *Queue) publish(ctx context.Context, o *outgoing) error {
	p, err := q.publisher(ctx)
	if err != nil {
		return err
	}
	return p.publish(ctx, o)
}

func (q *Queue) route(ctx context.Context, o *outgoing) error {
	err := q.publish(ctx, o)
	if !o.directReply() || code(err) != amqp.InternalError {
		return err
	}
	// A malformed direct reply-to address crashes its connection. One of its own
	// shows whether this message was the cause.
	p := newPublisher(q)
	defer p.end(errClosed)
	if err = p.wait(ctx); err != nil {
		return err
	}
	if err = p.publish(ctx, o); code(err) == amqp.InternalError {
		return fmt.Errorf("%w: the broker cannot read the reply address %q", subscriber.ErrUndeliverable, o.key)
	}
	return err
}

func (q *Queue) wrap(err error) error {
	if err == nil {
		return nil
	}
	return fmt.Errorf("rabbitmq queue %q: %w", q.name, err)
}

// await runs a call of the client library, which takes no context, and stops
// waiting when ctx ends. The call itself ends with its connection at the latest.
func await(ctx context.Context, call func() error) error {
	if err := ctx.Err(); err != nil {
		return err
	}
	done := make(chan error, 1)
	go func() { done <- call() }()
	select {
	case err := <-done:
		return err
	case <-ctx.Done():
		return ctx.Err()
	}
}
