// Package queue defines what a subscriber needs from a message broker.
//
// Programs only pass a [Queue] around: they get one from package simplemq,
// rabbitmq, sqlite, postgres, pubsub or cloudtasks. The rest of this package is
// for those who write a queue. subscribertest.TestQueue checks one.
package queue

import (
	"context"
	"errors"
	"time"

	"github.com/subscriber/subscriber/store"
)

// Errors that a [Queue] wraps so that its caller can act on them. Any other
// error is taken as an outage, and the call is tried again.
var (
	// ErrTooLarge is returned when a message or an output exceeds a size limit.
	ErrTooLarge = store.ErrTooLarge
	// ErrRefused is returned when the credentials or the set-up are wrong.
	ErrRefused = store.ErrRefused
	// ErrThrottled is returned when the service asks for fewer calls.
	ErrThrottled = errors.New("rate limit exceeded")
	// ErrUndeliverable is returned by Send when the queue will never take this message.
	ErrUndeliverable = errors.New("undeliverable")
	// ErrLeaseLost is returned when a delivery is no longer held by its receiver.
	// It is also the cause with which the handler's context is then cancelled.
	ErrLeaseLost = errors.New("the lease on the message was lost")
)

// A Message is what queues carry. Its fields are those of mqbridge's message.
// A header's value may be any bytes.
type Message struct {
	Headers map[string]string
	Body    []byte
}

// Header returns a header, whether it was set directly or came through
// RabbitMQ, where its name is "rabbitmq.header." + name.
func (m Message) Header(name string) string {
	if value, ok := m.Headers[name]; ok {
		return value
	}
	return m.Headers["rabbitmq.header."+name]
}

// A Queue is a thin adapter to one queue of a broker. Timeouts, retries, pacing
// and lease renewal are its caller's work. It connects on first use, reconnects
// on the next call after a failure, and is safe for concurrent use.
type Queue interface {
	// Info describes the queue. It makes no connection and never changes.
	Info() Info

	// Send returns nil once the broker has the message safely.
	Send(ctx context.Context, m Message) error

	// Receive returns the oldest messages, and should return at most limit. A
	// polled queue returns at once, perhaps with none. Any other waits for the
	// first, is called by one goroutine at a time, and returns none and nil when
	// ctx ends with the broker in reach. Deliveries outlive ctx.
	Receive(ctx context.Context, limit int) ([]*Delivery, error)

	// Close releases connections. Unsettled deliveries will be redelivered.
	Close() error
}

// Info describes a [Queue].
type Info struct {
	System string // such as "simplemq"; the messaging.system attribute
	Name   string
	// Place says where the broker is, without credentials, which tells queues of one name apart. It may be empty.
	Place string
	// MaxSize is a size that no message's body can exceed.
	MaxSize int
	// Polled means that Receive does not wait, and yields about one message a call.
	Polled bool
	// Delays means that the broker itself keeps a released message back for the time asked.
	Delays bool
	// Volatile means that the messages end with the process.
	Volatile bool
	// Unordered means that the broker delivers in no particular order, so that
	// processes gain nothing by taking turns at it when messages have keys.
	Unordered bool
	// CountsReturns means that the broker may count each release toward a limit
	// on deliveries, or put a released message behind others. A subscriber then
	// keeps what it has received until it has run, or until the subscriber stops.
	CountsReturns bool
}

// A Delivery is a received message, held until it is acked, released or lost.
type Delivery struct {
	Message
	Receipt

	// ID differs between messages and is the same on each delivery of one.
	ID      string
	Created time.Time // zero if unknown
	Attempt int       // deliveries so far, from 1; 0 if unknown
	// Expires is when the broker drops the message, settled or not, on this
	// process's clock. It is zero if that is never, or unknown.
	Expires time.Time

	// Lease is how long the message stays held after Receive returns, unless it
	// is extended. It is 0 if the message is held until it is settled or lost.
	Lease time.Duration
	// Lost, if not nil, is done when the broker has taken the message back.
	Lost context.Context

	// Raw is the message as the broker stored it, if that is one string of bytes.
	Raw []byte
	// Err says why Raw could not be decoded into a Message.
	Err error
}

// A Receipt settles one delivery. A failed call may be repeated. Only Extend
// and Ack may run at the same time.
type Receipt interface {
	// Ack removes the message from its queue.
	Ack(ctx context.Context) error
	// Release gives the message back, to be redelivered after about this long.
	// It does not wait for that time to pass.
	Release(ctx context.Context, after time.Duration) error
	// Extend renews the lease and returns how long it now lasts. It is called
	// only on a delivery that has a Lease.
	Extend(ctx context.Context) (time.Duration, error)
}
