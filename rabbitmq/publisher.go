package rabbitmq

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"sync"
	"sync/atomic"

	amqp "github.com/rabbitmq/amqp091-go"
	"golang.org/x/sync/semaphore"

	"github.com/subscriber/subscriber"
)

const (
	maxInFlight = 1024
	maxChannels = 64
	// frameReserve is kept free in the frame that holds a message's headers: for
	// its properties, and for the headers that the broker adds on the way.
	frameReserve = 3 << 10
)

var errUnroutable = errors.New("no queue takes it")

// An outgoing is a message with its destination.
type outgoing struct {
	amqp.Publishing
	exchange, key string
	own           bool       // key names a queue to declare if it is missing
	args          amqp.Table // of that queue
	written       func()     // if not nil, is called after each write of the message to a channel
}

func (o *outgoing) directReply() bool {
	return !o.own && o.exchange == "" && strings.HasPrefix(o.key, directReplyTo+".")
}

// A publisher sends on one connection. The broker answers a message that it
// refuses by closing the channel, with all that is in flight there. So each
// exchange has a channel of its own, shared only once a message has got through.
type publisher struct {
	conn  *connection
	slots *semaphore.Weighted // one for each message in flight
	alone *semaphore.Weighted // held while a message is tried on a channel of its own
	block atomic.Pointer[block]

	mu       sync.Mutex
	channels map[string]*confirmChannel
}

// A block is a time in which the broker reads nothing from publishers.
type block struct {
	reason string
	over   chan struct{}
}

func newPublisher(q *Queue) *publisher {
	p := &publisher{conn: newConnection(), slots: semaphore.NewWeighted(maxInFlight), alone: semaphore.NewWeighted(1), channels: map[string]*confirmChannel{}}
	go func() {
		if !p.conn.connect(q) {
			return
		}
		swap := func(next *block) {
			if last := p.block.Swap(next); last != nil {
				close(last.over)
			}
		}
		defer swap(nil)
		for b := range p.conn.amqp.NotifyBlocked(make(chan amqp.Blocking, 1)) {
			if b.Active {
				swap(&block{reason: b.Reason, over: make(chan struct{})})
			} else {
				swap(nil)
			}
		}
	}()
	return p
}

func (p *publisher) publish(ctx context.Context, o *outgoing) error {
	if len(o.exchange) > maxName || len(o.key) > maxName {
		return fmt.Errorf("%w: the exchange or routing key is over %d bytes", subscriber.ErrUndeliverable, maxName)
	}
	if size, frame := wireSize(o.Headers), p.conn.amqp.Config.FrameSize; frame > 0 && size > frame-frameReserve {
		return fmt.Errorf("%w: headers of %d bytes, over the limit of %d", subscriber.ErrTooLarge, size, frame-frameReserve)
	}
	err := await(ctx, func() error {
		// A message written during a block would arrive after it, once for each of the caller's retries.
		if b := p.block.Load(); b != nil {
			select {
			case <-b.over:
			case <-ctx.Done():
			}
		}
		if err := p.slots.Acquire(ctx, 1); err != nil {
			return err
		}
		defer p.slots.Release(1)
		err := p.send(ctx, o)
		if o.own && errors.Is(err, errUnroutable) {
			if err := p.conn.declare(o.key, o.args); err != nil {
				return err
			}
			err = p.send(ctx, o)
		}
		return o.classify(err)
	})
	if b := p.block.Load(); b != nil && err != nil {
		return fmt.Errorf("the broker blocks publishers (%s): %w", b.reason, err)
	}
	return err
}

// classify wraps the broker's refusal in the error that the caller acts on.
func (o *outgoing) classify(err error) error {
	var kind error
	switch c := code(err); {
	case c == amqp.PreconditionFailed && strings.Contains(err.Error(), "message size"):
		kind = subscriber.ErrTooLarge
	case c == amqp.AccessRefused && o.exchange == "":
		kind = subscriber.ErrRefused
	case c == amqp.AccessRefused, c == amqp.NotFound, c == amqp.PreconditionFailed, errors.Is(err, errUnroutable) && !o.own:
		kind = subscriber.ErrUndeliverable
	default:
		return err
	}
	return fmt.Errorf("%w: exchange %q, routing key %q: %w", kind, o.exchange, o.key, err)
}

func (p *publisher) send(ctx context.Context, o *outgoing) error {
	shared := p.sharedChannel(o.exchange)
	if shared == nil {
		if err := p.alone.Acquire(ctx, 1); err != nil {
			return err
		}
		shared = p.sharedChannel(o.exchange)
		if shared == nil {
			defer p.alone.Release(1)
			return p.sendAlone(ctx, o)
		}
		p.alone.Release(1)
	}
	err := shared.send(ctx, o)
	if err == nil || !shared.ch.IsClosed() || p.conn.amqp.IsClosed() {
		return err
	}
	// The channel may have been closed over another message.
	if err := p.alone.Acquire(ctx, 1); err != nil {
		return err
	}
	defer p.alone.Release(1)
	return p.sendAlone(ctx, o)
}

func (p *publisher) sharedChannel(exchange string) *confirmChannel {
	p.mu.Lock()
	defer p.mu.Unlock()
	c := p.channels[exchange]
	if c != nil && c.ch.IsClosed() {
		delete(p.channels, exchange)
		return nil
	}
	return c
}

// sendAlone sends on a new channel, and keeps that for the exchange if it survives.
func (p *publisher) sendAlone(ctx context.Context, o *outgoing) error {
	c, err := newConfirmChannel(p.conn.amqp)
	if err != nil {
		return err
	}
	err = c.send(ctx, o)
	keep := (err == nil || errors.Is(err, errUnroutable)) && p.sharedChannel(o.exchange) == nil
	p.mu.Lock()
	keep = keep && len(p.channels) < maxChannels
	if keep {
		p.channels[o.exchange] = c
	}
	p.mu.Unlock()
	if !keep {
		_ = c.ch.Close()
	}
	return err
}
