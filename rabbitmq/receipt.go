package rabbitmq

import (
	"context"
	"fmt"
	"math/bits"
	"strconv"
	"sync"
	"sync/atomic"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/subscriber/subscriber"
	"github.com/subscriber/subscriber/internal/wake"
)

const (
	minDelay = 50 * time.Millisecond
	maxDelay = 30 * 24 * time.Hour
	// maxHold is well within the broker's ack timeout of 30 minutes.
	maxHold = 10 * time.Minute
)

type receipt struct {
	receiver *receiver
	consumer *consumer
	wire     amqp.Delivery
	delivery *subscriber.Delivery
	id       string
	releases int64
	claim    *claim // nil if the message carries its ID

	once    sync.Once // a second ack would close the channel
	settled atomic.Bool
	err     error
}

func newReceipt(from *receiver, wire amqp.Delivery) *receipt {
	c := carrierOf(&wire)
	r := &receipt{receiver: from, consumer: from.consumer, wire: wire, id: c.id, releases: c.releases}
	m := decode(&wire, c)
	if r.id == "" {
		r.claim = from.queue.ids.claim(from.life, m, &wire)
		r.id = r.claim.id
	}
	r.delivery = &subscriber.Delivery{Message: m, Receipt: r, ID: r.id, Created: wire.Timestamp, Lost: from.life}
	// A redelivered message may or may not have reached a handler.
	if !wire.Redelivered {
		r.delivery.Attempt = int(c.releases) + 1
	}
	return r
}

func (r *receipt) Ack(ctx context.Context) error {
	return await(ctx, func() error { return r.settle(true) })
}

// Release moves the message to a wait queue. If it cannot, it says why, and
// requeues the message after a while all the same.
func (r *receipt) Release(ctx context.Context, after time.Duration) error {
	if err := r.lost(); err != nil {
		return err
	}
	if after <= 0 {
		return await(ctx, func() error { return r.settle(false) })
	}
	if r.settled.Load() {
		return nil
	}
	after = min(max(after, minDelay), maxDelay)
	q := r.receiver.queue
	err := q.publish(ctx, r.waiting(q.name, after))
	if err == nil {
		err = r.Ack(ctx)
	}
	if err != nil {
		go func() {
			if wake.Sleep(r.receiver.life, min(after, maxHold)) {
				_ = r.settle(false) // fails only if the broker has it back already
			}
		}()
		return q.wrap(fmt.Errorf("move a message to a wait queue: %w", err))
	}
	return nil
}

func (r *receipt) Extend(context.Context) (time.Duration, error) { return 0, r.lost() }

func (r *receipt) lost() error {
	if cause := context.Cause(r.receiver.life); cause != nil {
		return fmt.Errorf("%w: %s", subscriber.ErrLeaseLost, cause.Error())
	}
	return nil
}

// settle acks the message or requeues it. Only the first call counts.
func (r *receipt) settle(ack bool) error {
	r.once.Do(func() {
		if r.err = r.lost(); r.err != nil {
			return
		}
		r.settled.Store(true)
		r.consumer.settling.RLock()
		defer r.consumer.settling.RUnlock()
		var err error
		if ack {
			err = r.wire.Ack(false)
		} else {
			r.receiver.queue.ids.free(r.claim)
			err = r.wire.Nack(false, true)
		}
		if err != nil {
			r.receiver.end(fmt.Errorf("connection lost: %w", err))
			r.err = r.lost()
			return
		}
		r.consumer.unsettled.Add(-1)
		if ack {
			r.receiver.queue.ids.drop(r.claim)
		}
	})
	return r.err
}

// counted reports whether a quorum queue has had the message back before.
func (r *receipt) counted() bool {
	return r.wire.Redelivered && r.wire.Headers["x-delivery-count"] != nil
}

// waiting returns a copy that expires from a wait queue into the named queue.
// Only a queue's first message expires, so delays are sorted into queues by
// powers of two, and none is held up for more than its own length or a second.
func (r *receipt) waiting(queue string, after time.Duration) *outgoing {
	p := encode(decode(&r.wire, carrierOf(&r.wire)), carrier{id: r.id, direct: true, releases: r.releases + 1})
	for name := range p.Headers {
		if typed, ok := r.wire.Headers[name]; ok && name != carrierName {
			p.Headers[name] = typed
		}
	}
	p.Timestamp, p.Priority, p.ContentEncoding = r.wire.Timestamp, r.wire.Priority, r.wire.ContentEncoding
	p.Type, p.AppId = r.wire.Type, r.wire.AppId
	p.Expiration = strconv.FormatInt(after.Milliseconds()+1, 10)
	seconds := 1 << bits.Len64(uint64((after-1)/time.Second))
	return &outgoing{Publishing: p, key: fmt.Sprintf("%s.wait.%ds", queue, seconds), own: true, args: amqp.Table{
		"x-dead-letter-exchange":    "",
		"x-dead-letter-routing-key": queue,
		// With these, a message stays until the named queue has confirmed it.
		"x-queue-type":           "quorum",
		"x-dead-letter-strategy": "at-least-once",
		"x-overflow":             "reject-publish",
	}}
}
