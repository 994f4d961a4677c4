// Package rabbitmq is a [subscriber.Queue] on a RabbitMQ broker.
//
// Headers are named as mqbridge names them, so handlers and RPC clients work
// the same with or without a bridge. Messages are persistent and confirmed, and
// delivery is at least once. A message released with a delay waits on the
// broker, in a queue such as "requests.wait.8s", which needs RabbitMQ 3.10.
package rabbitmq

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"net"
	"net/url"
	"strconv"
	"strings"
	"sync"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/subscriber/subscriber"
	"github.com/subscriber/subscriber/queue"
)

// maxSize is the default max_message_size of RabbitMQ 4.
const maxSize = 16 << 20

var errClosed = errors.New("the queue is closed")

// A Queue is one queue of a broker. It is declared, durable, if it does not exist.
type Queue struct {
	url, name     string
	tls           *tls.Config
	bindings      []Binding
	fixedPrefetch int

	responses            bool
	exchange, routingKey string // for a response with no route of its own

	ids        identities
	prefetch   prefetchPolicy
	renewEvery time.Duration // of wait queues

	// Sending and receiving have a connection each: a broker short of memory or
	// disk stops reading from publishers, and acks must still get through.
	mu     sync.Mutex
	out    *publisher
	in     *receiver
	closed bool
}

var (
	_ subscriber.Queue       = (*Queue)(nil)
	_ subscriber.Checker     = (*Queue)(nil)
	_ subscriber.BatchSender = (*Queue)(nil)
	_ queue.Prefetcher       = (*Queue)(nil)
	_ queue.Measurer         = (*Queue)(nil)
)

// New returns the named queue of the broker at an amqp:// or amqps:// URL. It
// makes no connection.
func New(url, name string, opts ...Option) *Queue {
	q := &Queue{url: strings.TrimSpace(url), name: name, renewEvery: renewEvery}
	for _, opt := range opts {
		opt(q)
	}
	q.prefetch.configure(q.fixedPrefetch, staleAfterFor(0))
	return q
}

// Validate reports a faulty URL or option. It makes no connection.
func (q *Queue) Validate() error {
	_, err := q.dialConfig()
	return err
}

// Info describes the queue.
func (q *Queue) Info() subscriber.QueueInfo {
	info := subscriber.QueueInfo{System: "rabbitmq", Name: q.label(), MaxSize: maxSize, Delays: true, CountsReturns: true}
	if uri, err := parseURL(q.url); err == nil {
		info.Place = net.JoinHostPort(uri.Host, strconv.Itoa(uri.Port)) + "/" + url.PathEscape(uri.Vhost)
	}
	return info
}

// Depth returns the number of messages that no consumer holds. Retries in wait
// queues are not among them, and the broker does not tell a message's age.
func (q *Queue) Depth(ctx context.Context) (queue.Depth, error) {
	if q.name == "" {
		return queue.Depth{}, q.wrap(errors.ErrUnsupported)
	}
	p, err := q.publisher(ctx)
	if err != nil {
		return queue.Depth{}, q.wrap(err)
	}
	var state amqp.Queue
	err = await(ctx, func() (err error) {
		state, err = p.conn.inspect(q.name)
		return err
	})
	switch {
	case code(err) == amqp.NotFound:
		return queue.Depth{OldestAge: -1}, nil
	case code(err) == amqp.AccessRefused:
		return queue.Depth{}, q.wrap(fmt.Errorf("%w: %w", errors.ErrUnsupported, err))
	case err != nil:
		return queue.Depth{}, q.wrap(err)
	}
	return queue.Depth{Messages: state.Messages, OldestAge: -1}, nil
}

// label names even a response queue that is only a route.
func (q *Queue) label() string { return cmp.Or(q.name, q.exchange, q.routingKey, "reply_to") }

// Check connects, declares the queue if it does not exist, and binds it.
func (q *Queue) Check(ctx context.Context) error {
	p, err := q.publisher(ctx)
	if err == nil && q.name != "" {
		err = await(ctx, func() error { return q.setUp(p.conn) })
	}
	return q.wrap(err)
}

func (q *Queue) setUp(conn *connection) error {
	if err := conn.declare(q.name, nil); err != nil {
		return err
	}
	for _, b := range q.bindings {
		if err := conn.bind(q.name, b); err != nil {
			return err
		}
	}
	return nil
}

// Receive waits for the first message, and returns it with others that the broker has sent ahead.
func (q *Queue) Receive(ctx context.Context, limit int) ([]*subscriber.Delivery, error) {
	for {
		r, err := q.receiver()
		if err != nil {
			return nil, q.wrap(err)
		}
		got, err := r.receive(ctx, max(limit, 1))
		if !errors.Is(err, errStartOver) {
			return got, q.wrap(err)
		}
	}
}

// Prefetch sizes the prefetch for handlers with this many slots in all, whose
// longest timeout is given, or is 0 if they have none. A Subscriber calls it.
func (q *Queue) Prefetch(slots int, longest time.Duration) {
	q.prefetch.configure(cmp.Or(q.fixedPrefetch, prefetchFor(slots, longest)), staleAfterFor(longest))
}

// StopPrefetch gives every unsettled message back to the broker, in order.
// A later Receive starts over. A Subscriber calls it at the end of a shutdown.
func (q *Queue) StopPrefetch() {
	q.mu.Lock()
	in := q.in
	q.mu.Unlock()
	if in != nil {
		in.close()
	}
}

// Close ends the connections, and the broker takes back what is unsettled.
func (q *Queue) Close() error {
	q.mu.Lock()
	out := q.out
	q.closed = true
	q.mu.Unlock()
	var wg sync.WaitGroup
	wg.Go(q.StopPrefetch)
	if out != nil {
		wg.Go(out.conn.close)
	}
	wg.Wait()
	return nil
}

func (q *Queue) receiver() (*receiver, error) {
	q.mu.Lock()
	defer q.mu.Unlock()
	if q.closed {
		return nil, errClosed
	}
	if q.name == "" {
		return nil, fmt.Errorf("%w: a queue's name has 1 to %d bytes", subscriber.ErrRefused, maxName)
	}
	if q.in == nil || q.in.conn.life.Err() != nil {
		q.in = newReceiver(q)
	}
	return q.in, nil
}

func (q *Queue) publisher(ctx context.Context) (*publisher, error) {
	q.mu.Lock()
	if q.closed {
		q.mu.Unlock()
		return nil, errClosed
	}
	if q.out == nil || q.out.conn.life.Err() != nil {
		q.out = newPublisher(q)
	}
	p := q.out
	q.mu.Unlock()
	return p, p.conn.wait(ctx)
}

func (q *Queue) wrap(err error) error {
	if err == nil {
		return nil
	}
	return fmt.Errorf("rabbitmq queue %q: %w", q.label(), err)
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
