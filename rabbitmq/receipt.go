package rabbitmq

import (
	"bytes"
	"context"
	"fmt"
	"maps"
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
	// maxParked is well within the broker's consumer_timeout of 30 minutes.
	maxParked = 10 * time.Minute
)

// A receipt is a message that the broker has delivered and that is not yet acked.
type receipt struct {
	receiver *receiver
	consumer *consumer
	wire     amqp.Delivery
	arrived  time.Time
	carrier  carrier
	message  subscriber.Message
	id       string
	claim    *claim // nil if the message carries its ID
}

func newReceipt(from *receiver, c *consumer, wire amqp.Delivery) *receipt {
	r := &receipt{receiver: from, consumer: c, wire: wire, arrived: time.Now(), carrier: carrierOf(&wire)}
	r.message = decode(&wire, r.carrier)
	r.id = r.carrier.id
	if r.id == "" {
		r.claim = from.queue.ids.claim(from.conn.life, r.message, &wire)
		r.id = r.claim.id
	}
	if r.message.Headers[headerMessageID] == "" {
		r.message.Headers[headerMessageID] = messageIDFor(r.id)
	}
	return r
}

// delivery hands the message out as a copy: a handler may write to it, and a retry needs the original.
func (r *receipt) delivery() *subscriber.Delivery {
	d := &subscriber.Delivery{
		Message: subscriber.Message{Headers: maps.Clone(r.message.Headers), Body: bytes.Clone(r.message.Body)},
		Receipt: &handout{receipt: r},
		ID:      r.id,
		Created: r.wire.Timestamp,
		Lost:    r.receiver.conn.life,
	}
	// A redelivered message may or may not have reached a handler.
	if !r.wire.Redelivered {
		d.Attempt = int(r.carrier.releases) + 1
	}
	return d
}

func (r *receipt) lost() error {
	if cause := context.Cause(r.receiver.conn.life); cause != nil {
		return fmt.Errorf("%w: %s", subscriber.ErrLeaseLost, cause.Error())
	}
	return nil
}

// answerBroker acks the message or requeues it. A second call would close the channel.
func (r *receipt) answerBroker(ack bool) error {
	if err := r.lost(); err != nil {
		return err
	}
	r.consumer.settling.RLock()
	defer r.consumer.settling.RUnlock()
	ids := &r.receiver.queue.ids
	var err error
	if ack {
		err = r.wire.Ack(false)
	} else {
		ids.free(r.claim)
		err = r.wire.Nack(false, true)
	}
	if err != nil {
		r.receiver.conn.end(fmt.Errorf("connection lost: %w", err))
		return r.lost()
	}
	r.consumer.unsettled.Add(-1)
	if ack {
		ids.drop(r.claim)
		r.receiver.lastAck.Store(new(time.Now()))
	}
	return nil
}

// republished returns the message for publishing again, with its ID and the types of its headers.
func (r *receipt) republished(c carrier) amqp.Publishing {
	c.id = r.id
	c.direct = true
	m := subscriber.Message{Headers: maps.Clone(r.message.Headers), Body: r.message.Body}
	delete(m.Headers, headerPrefix+"x-delivery-count") // the copy starts from none
	p := encode(m, c)
	for name := range p.Headers {
		if typed, ok := r.wire.Headers[name]; ok && name != carrierName {
			p.Headers[name] = typed
		}
	}
	p.Timestamp = r.wire.Timestamp
	p.Priority = r.wire.Priority
	p.ContentEncoding = r.wire.ContentEncoding
	p.Type = r.wire.Type
	p.AppId = r.wire.AppId
	return p
}

func (r *receipt) copyToBack(ctx context.Context) error {
	q := r.receiver.queue
	return q.publish(ctx, &outgoing{Publishing: r.republished(carrier{releases: r.carrier.releases + 1}), key: q.name, own: true})
}

func (r *receipt) copyToWaitQueue(ctx context.Context, after time.Duration, releases int64) error {
	waitQueues, level := r.receiver.waitQueues, waitLevel(after)
	if err := await(ctx, func() error { return waitQueues.prepare(level) }); err != nil {
		return err
	}
	p := r.republished(carrier{releases: releases, due: time.Now().Add(after)})
	p.Expiration = strconv.FormatInt(after.Milliseconds()+1, 10)
	defer waitQueues.markOccupied() // a renewal meanwhile may have found it empty
	return r.receiver.queue.publish(ctx, &outgoing{Publishing: p, key: waitQueues.name(level), own: true, args: waitQueues.arguments()})
}

// A handout is the caller's hold on a message, from one Receive to its Ack or Release.
type handout struct {
	receipt *receipt
	once    sync.Once
	settled atomic.Bool
	err     error
}

// settle calls answer only the first time, and returns that result to every caller.
func (h *handout) settle(answer func() error) error {
	h.once.Do(func() {
		h.settled.Store(true)
		h.err = answer()
	})
	return h.err
}

// Stale reports whether the message should be released and not started, since
// too little of the broker's consumer_timeout may be left for its handler.
func (h *handout) Stale() bool {
	from := h.receipt.receiver
	from.mu.Lock()
	defer from.mu.Unlock()
	return from.isStale(h.receipt)
}

func (h *handout) Ack(ctx context.Context) error { return await(ctx, h.ack) }

func (h *handout) ack() error {
	return h.settle(func() error {
		from := h.receipt.receiver
		defer from.update(func() { from.held-- })
		return h.receipt.answerBroker(true)
	})
}

// Release with no delay keeps the message for the next Receive, so that the broker
// counts nothing. With one, it moves the message to a wait queue. If that fails it
// says why, and requeues the message after a while all the same.
func (h *handout) Release(ctx context.Context, after time.Duration) error {
	r := h.receipt
	if err := r.lost(); err != nil || h.settled.Load() {
		return err
	}
	if after <= 0 {
		return h.settle(func() error {
			r.receiver.putBack(r)
			return nil
		})
	}
	after = min(max(after, minDelay), maxDelay)
	if err := r.copyToWaitQueue(ctx, after, r.carrier.releases+1); err != nil {
		h.park(min(after, maxParked))
		return r.receiver.queue.wrap(fmt.Errorf("move a message to a wait queue: %w", err))
	}
	// The copy is safe, so the ack must follow even if ctx has just ended.
	return h.Ack(context.WithoutCancel(ctx))
}

// park keeps the message unacked for its delay, and then requeues it.
func (h *handout) park(delay time.Duration) {
	from := h.receipt.receiver
	_ = h.settle(func() error {
		from.update(func() {
			from.held--
			from.parked++
		})
		go func() {
			if wake.Sleep(from.conn.life, delay) {
				_ = h.receipt.answerBroker(false) // fails only if the broker has it back already
				from.update(func() { from.parked-- })
			}
		}()
		return nil
	})
}

func (h *handout) Extend(context.Context) (time.Duration, error) { return 0, h.receipt.lost() }
