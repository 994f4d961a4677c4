package subscriber

import "github.com/subscriber/subscriber/queue"

// A Message is what queues carry: Headers, a map[string]string, and Body, a []byte.
type Message = queue.Message

// A Queue is one queue of a broker. Package queue describes it for those who write one.
type Queue = queue.Queue

type (
	// QueueInfo describes a [Queue].
	QueueInfo = queue.Info
	// A Delivery is a message that was received from a [Queue].
	Delivery = queue.Delivery
	// A Receipt settles a [Delivery].
	Receipt = queue.Receipt
	// A BatchSender is a [Queue] that can take many messages at once.
	BatchSender = queue.BatchSender
	// A RawSender is a [Queue] that can send a message again as it was stored.
	RawSender = queue.RawSender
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
