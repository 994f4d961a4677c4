package rabbitmq

import (
	"context"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/subscriber/subscriber/internal/wake"
)

// AMQP confirms no ack. The broker holds back those for a busy quorum queue, and
// drops them if the connection closes first, so finished messages would come again.
// See https://github.com/rabbitmq/rabbitmq-server/issues/10327.

const (
	// acksTakeAtMost bounds the wait for acks, from the last of them.
	acksTakeAtMost = 5 * time.Second
	// refillWithin is how soon an ack brings the next message, if there is one.
	refillWithin = 500 * time.Millisecond
)

// close gives the unsettled messages back to the broker, once the acks have taken effect.
func (r *receiver) close() {
	r.closeOnce.Do(func() {
		r.update(func() { r.closing = true })
		if lastAck := r.lastAck.Load(); lastAck != nil {
			ctx, cancel := context.WithDeadline(r.conn.life, lastAck.Add(acksTakeAtMost))
			defer cancel()
			_ = await(ctx, func() error { return r.awaitAcks(ctx, *lastAck) }) // at worst, messages come again
		}
		r.conn.close()
	})
}

// awaitAcks returns when the broker has sent a message for each ack, or else has been flushed.
func (r *receiver) awaitAcks(ctx context.Context, lastAck time.Time) error {
	r.mu.Lock()
	c := r.consumer
	r.mu.Unlock()
	for !c.full() {
		if r.hasNoMore(lastAck) {
			return r.flushAcks(c)
		}
		if !wake.Sleep(ctx, 5*time.Millisecond) {
			return ctx.Err()
		}
	}
	if r.hadOtherConsumer.Load() { // the acks for that one's messages bring no more
		return r.flushAcks(c)
	}
	return nil
}

// hasNoMore reports whether the queue is empty, as far as the user may know that.
func (r *receiver) hasNoMore(lastAck time.Time) bool {
	state, err := r.conn.inspect(r.queue.name)
	if err != nil {
		return time.Since(lastAck) > refillWithin
	}
	return state.Messages == 0 && state.Consumers > 0 // a queue that is slow to answer reports zeros
}

// flushAcks starts consumers, since that is a call which waits for the queue's log.
// The first lets the broker send on the acks that it held back, and the second follows them.
// Cancelling c would do as well, but would let other subscribers pass the messages that we hold.
func (r *receiver) flushAcks(c *consumer) error {
	c.settling.Lock()
	defer c.settling.Unlock()
	if err := c.ch.Qos(1, 0, false); err != nil {
		return err
	}
	for _, suffix := range []string{"-1", "-2"} {
		// With a low priority, it gets a new message only if no other consumer can.
		if _, err := c.ch.Consume(r.queue.name, c.tag+suffix, false, false, false, false, amqp.Table{"x-priority": -1}); err != nil {
			return err
		}
	}
	return nil
}
