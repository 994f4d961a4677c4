package rabbitmq

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"sync/atomic"

	amqp "github.com/rabbitmq/amqp091-go"
	"golang.org/x/sync/semaphore"

	"github.com/subscriber/subscriber"
)

const (
	maxInFlight = 1024
	maxLanes    = 64
	// frameReserve is kept free in the frame that holds a message's headers: for
	// its properties, and for the headers that the broker adds on the way.
	frameReserve = 3 << 10
)

var errUnroutable = errors.New("no queue takes it")

// An outgoing is a message and its way.
type outgoing struct {
	amqp.Publishing
	exchange, key string
	own           bool       // key names a queue to declare if it is missing
	args          amqp.Table // of that queue
}

func (o *outgoing) directReply() bool {
	return !o.own && o.exchange == "" && strings.HasPrefix(o.key, directReplyTo+".")
}

// A publisher sends on one connection. The broker answers a message that it
// refuses by closing the channel, with all that is in flight there. So each
// exchange has a channel of its own, shared only once a message has got through.
type publisher struct {
	*link
	slots *semaphore.Weighted
	alone *semaphore.Weighted
	block atomic.Pointer[block]

	mu    sync.Mutex
	lanes map[string]*lane
}

// A block is a time in which the broker reads nothing from publishers.
type block struct {
	reason string
	over   chan struct{}
}

func newPublisher(q *Queue) *publisher {
	p := &publisher{link: newLink(), slots: semaphore.NewWeighted(maxInFlight), alone: semaphore.NewWeighted(1), lanes: map[string]*lane{}}
	go func() {
		if !p.connect(q) {
			return
		}
		swap := func(next *block) {
			if last := p.block.Swap(next); last != nil {
				close(last.over)
			}
		}
		defer swap(nil)
		for b := range p.conn.NotifyBlocked(make(chan amqp.Blocking, 1)) {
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
	if size, frame := wireSize(o.Headers), p.conn.Config.FrameSize; frame > 0 && size > frame-frameReserve {
		return fmt.Errorf("%w: headers of %d bytes, over the limit of %d", subscriber.ErrTooLarge, size, frame-frameReserve)
	}
	err := await(ctx, func() error {
		// What is written during a block arrives after it, once for each retry.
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
			if err := p.declare(o.key, o.args); err != nil {
				return err
			}
			err = p.send(ctx, o)
		}
		return o.explain(err)
	})
	if b := p.block.Load(); b != nil && err != nil {
		return fmt.Errorf("the broker blocks publishers (%s): %w", b.reason, err)
	}
	return err
}

func (o *outgoing) explain(err error) error {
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
	shared := p.lane(o.exchange)
	if shared == nil {
		if err := p.alone.Acquire(ctx, 1); err != nil {
			return err
		}
		if shared = p.lane(o.exchange); shared == nil {
			defer p.alone.Release(1)
			return p.sendAlone(ctx, o)
		}
		p.alone.Release(1)
	}
	err := shared.send(ctx, o)
	if err == nil || !shared.ch.IsClosed() || p.conn.IsClosed() {
		return err
	}
	// The channel may have been closed over another message.
	if err := p.alone.Acquire(ctx, 1); err != nil {
		return err
	}
	defer p.alone.Release(1)
	return p.sendAlone(ctx, o)
}

func (p *publisher) lane(exchange string) *lane {
	p.mu.Lock()
	defer p.mu.Unlock()
	l := p.lanes[exchange]
	if l != nil && l.ch.IsClosed() {
		delete(p.lanes, exchange)
		return nil
	}
	return l
}

// sendAlone sends on a new channel, and keeps that for the exchange if it survives.
func (p *publisher) sendAlone(ctx context.Context, o *outgoing) error {
	l, err := newLane(p.conn)
	if err != nil {
		return err
	}
	err = l.send(ctx, o)
	keep := (err == nil || errors.Is(err, errUnroutable)) && p.lane(o.exchange) == nil
	p.mu.Lock()
	if keep = keep && len(p.lanes) < maxLanes; keep {
		p.lanes[o.exchange] = l
	}
	p.mu.Unlock()
	if !keep {
		_ = l.ch.Close()
	}
	return err
}

// A lane is a channel with publisher confirms.
type lane struct {
	ch      *amqp.Channel
	writing *semaphore.Weighted
	cause   func() error // waits for the channel to close
	returns chan amqp.Return

	mu       sync.Mutex
	inFlight []*outgoing // neither confirmed nor returned
}

func newLane(conn *amqp.Connection) (*lane, error) {
	ch, err := conn.Channel()
	if err != nil {
		return nil, err
	}
	closed := ch.NotifyClose(make(chan *amqp.Error, 1))
	l := &lane{ch: ch, writing: semaphore.NewWeighted(1), returns: ch.NotifyReturn(make(chan amqp.Return, maxInFlight))}
	l.cause = sync.OnceValue(func() error {
		if err := <-closed; err != nil {
			return err
		}
		return amqp.ErrClosed
	})
	return l, ch.Confirm(false)
}

// send waits for the broker's answer, even once ctx has ended.
func (l *lane) send(ctx context.Context, o *outgoing) error {
	if err := l.writing.Acquire(ctx, 1); err != nil {
		return err
	}
	l.mu.Lock()
	l.inFlight = append(l.inFlight, o)
	l.mu.Unlock()
	// Some versions return a direct reply even when they have delivered it.
	confirm, err := l.ch.PublishWithDeferredConfirm(o.exchange, o.key, !o.directReply(), false, o.Publishing)
	l.writing.Release(1)
	acked := err == nil && confirm.Wait()
	switch {
	case l.returned(o):
		return errUnroutable
	case acked:
		return nil
	case l.ch.IsClosed():
		return l.cause()
	case err != nil:
		return err
	}
	return errors.New("the broker did not take the message; its queue may be full")
}

// returned takes an answered message out of flight. A return comes before its
// confirm but has no number, so it is known by its content. Which of two equal
// messages it is laid to makes no difference.
func (l *lane) returned(o *outgoing) bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	remove := func(is func(*outgoing) bool) bool {
		i := slices.IndexFunc(l.inFlight, is)
		if i >= 0 {
			l.inFlight = slices.Delete(l.inFlight, i, i+1)
		}
		return i >= 0
	}
	for len(l.returns) > 0 {
		r := <-l.returns
		if !remove(func(o *outgoing) bool { return len(o.Headers) == len(r.Headers) && o.is(&r) }) {
			remove(func(o *outgoing) bool { return o.is(&r) }) // the broker can be set to add headers
		}
	}
	return !remove(func(other *outgoing) bool { return other == o })
}

func (o *outgoing) is(r *amqp.Return) bool {
	if sent, ok := o.Headers[carrierName].(amqp.Table); ok {
		back, _ := r.Headers[carrierName].(amqp.Table)
		return sent["id"] == back["id"] && o.key == r.RoutingKey
	}
	if o.key != r.RoutingKey || o.CorrelationId != r.CorrelationId || o.MessageId != r.MessageId || !bytes.Equal(o.Body, r.Body) {
		return false
	}
	for name, value := range o.Headers {
		if text, ok := r.Headers[name].(string); ok && text != value || r.Headers[name] == nil {
			return false
		}
	}
	return true
}
