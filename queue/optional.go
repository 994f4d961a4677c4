package queue

import (
	"context"
	"time"

	"github.com/subscriber/subscriber/store"
)

// A Checker is a [Queue] that can tell, before any work is taken, that it is
// set up wrongly. A subscriber fails at its start on [ErrRefused] from a queue that it sends to.
type Checker interface {
	Check(ctx context.Context) error
}

// A BatchSender is a [Queue] that can take many messages at once and keep their
// order. It returns the result of each.
type BatchSender interface {
	SendAll(ctx context.Context, messages []Message) []error
}

// A RawSender is a [Queue] that can send a delivery's Raw bytes again as they were.
type RawSender interface {
	SendRaw(ctx context.Context, raw []byte) error
}

// An OptionSender is a [Queue] that can follow all [SendOptions].
type OptionSender interface {
	SendWith(ctx context.Context, m Message, o SendOptions) error
}

// SendOptions say how one message is sent.
type SendOptions struct {
	Delay time.Duration // before the message can be received
	ID    string        // makes repeats within a day one message
	Tx    store.Tx      // if not nil, the message is sent only if this commits
}

// A Prefetcher is a [Queue] whose broker pushes messages ahead of Receive, and so must know how many are wanted.
type Prefetcher interface {
	// Prefetch is called before the first Receive, and again when the handlers change. They can
	// run slots messages at once, and longest is their longest timeout.
	Prefetch(slots int, longest time.Duration)
	// StopPrefetch is called when every delivery is settled, and the broker should give what it has
	// pushed ahead to other receivers. A later Receive starts over.
	StopPrefetch()
}

// A Staler is a [Receipt] whose broker limits how long a message may be held.
type Staler interface {
	// Stale is asked just before a handler starts, and must be quick. If it says that too little
	// of that time is left, the message is released with no delay, and no attempt is used.
	Stale() bool
}

// A Measurer is a [Queue] that can tell how much waits in it. Depth returns
// [errors.ErrUnsupported] where this one may not look.
type Measurer interface {
	Depth(ctx context.Context) (Depth, error)
}

// Depth describes the messages in a queue.
type Depth struct {
	Messages int
	// OldestAge is how long the oldest message that is due has waited. It is 0 if none has, and negative if that is unknown.
	OldestAge time.Duration
}
