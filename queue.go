package subscriber

import "github.com/subscriber/subscriber/queue"

// A Message is what queues carry: Headers, a map[string]string, and Body, a []byte.
type Message = queue.Message

// A Queue is one queue of a broker. Package queue describes it for those who write one.
type Queue = queue.Queue

// The types in the methods of a [Queue].
type (
	QueueInfo   = queue.Info
	Delivery    = queue.Delivery
	Receipt     = queue.Receipt
	BatchSender = queue.BatchSender
	RawSender   = queue.RawSender
)

// The errors of a [Queue].
var (
	// ErrTooLarge is returned when a message or an output exceeds a size limit.
	ErrTooLarge = queue.ErrTooLarge
	// ErrRefused is returned when the credentials or the set-up are wrong.
	ErrRefused = queue.ErrRefused
	// ErrThrottled is returned when the service asks for fewer calls.
	ErrThrottled = queue.ErrThrottled
	// ErrUndeliverable is returned when a queue will never take a message.
	ErrUndeliverable = queue.ErrUndeliverable
	// ErrLeaseLost is the cause with which a handler's context is cancelled
	// when its message is no longer held.
	ErrLeaseLost = queue.ErrLeaseLost
)
