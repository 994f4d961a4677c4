package rabbitmq

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"
)

const (
	// renewAtCount is safely below 20, the number of returns after which RabbitMQ 4
	// drops a message from a quorum queue. Restarts and lost connections count.
	renewAtCount = 15
	renewTimeout = 10 * time.Second
	// activeWithin is how soon an active consumer gets a message that is ready.
	activeWithin = 3 * time.Second
	checkEvery   = 5 * time.Second
)

var errCancelled = errors.New("the broker cancelled the consumer; the queue may have been deleted")

// A consumer is one subscription to the queue. Its prefetch cannot be changed,
// so it is replaced for a larger one. Its messages belong to the channel, and outlive that.
type consumer struct {
	ch         *amqp.Channel
	tag        string
	prefetch   int
	deliveries <-chan amqp.Delivery
	unsettled  atomic.Int64
	// settling is held for reading by an ack, and for writing to keep acks out.
	settling sync.RWMutex
}

// full reports whether the broker can send nothing more before an ack.
func (c *consumer) full() bool { return int(c.unsettled.Load()) >= c.prefetch }

// consume fills the buffer until the connection fails.
func (r *receiver) consume() error {
	if err := r.queue.setUp(r.conn); err != nil {
		return err
	}
	if err := r.conn.refuseAutoDelete(r.queue.name); err != nil {
		return err
	}
	ch, err := r.conn.amqp.Channel()
	if err != nil {
		return err
	}
	closed := ch.NotifyClose(make(chan *amqp.Error, 1))
	go r.waitQueues.keepAlive()

	c, err := r.startConsumer(ch, r.queue.prefetch.initial())
	r.update(func() { r.consumer = c })
	check := time.NewTicker(checkEvery)
	defer check.Stop()
	for err == nil {
		select {
		case <-check.C:
			err = r.checkConsumer()
		case wire, ok := <-c.deliveries:
			if ok {
				r.accept(c, wire)
			} else {
				err = errCancelled
			}
		case prefetch := <-r.grow:
			c, err = r.replaceConsumer(c, prefetch)
		}
	}
	if ch.IsClosed() {
		return channelError(<-closed)
	}
	return err
}

// checkConsumer finds an idle consumer whose queue has been deleted, which RabbitMQ 4.2 does not always report.
func (r *receiver) checkConsumer() error {
	r.mu.Lock()
	idle := r.held+r.parked+len(r.buffer) == 0
	r.mu.Unlock()
	if !idle {
		return nil
	}
	state, err := r.conn.inspect(r.queue.name)
	if code(err) == amqp.NotFound || err == nil && state.Consumers == 0 {
		return errCancelled
	}
	return nil
}

func channelError(cause *amqp.Error) error {
	switch {
	case cause == nil:
		return errClosed
	case code(cause) == amqp.AccessRefused:
		return setupError(cause)
	}
	return fmt.Errorf("connection lost: %w", cause)
}

func (r *receiver) startConsumer(ch *amqp.Channel, prefetch int) (*consumer, error) {
	if err := ch.Qos(prefetch, 0, false); err != nil {
		return nil, err
	}
	tag := "subscriber-" + rand.Text()
	deliveries, err := ch.Consume(r.queue.name, tag, false, false, false, false, nil)
	if err != nil {
		return nil, err
	}
	return &consumer{ch: ch, tag: tag, prefetch: prefetch, deliveries: deliveries}, nil
}

// replaceConsumer raises the prefetch, and returns the consumer to go on with.
// The old one must be full and stay so, since a quorum queue takes back a message
// that crosses a cancel: counted, and out of order.
func (r *receiver) replaceConsumer(old *consumer, prefetch int) (*consumer, error) {
	if state, err := r.conn.inspect(r.queue.name); err == nil && state.Messages == 0 {
		return old, nil
	}
	old.settling.Lock()
	defer old.settling.Unlock()
	if !old.full() || prefetch <= old.prefetch {
		return old, nil
	}
	larger, err := r.startConsumer(old.ch, prefetch)
	if err != nil {
		return nil, err
	}
	r.hadOtherConsumer.Store(true)
	r.queue.prefetch.grew(prefetch)
	select {
	case wire, ok := <-larger.deliveries:
		if !ok {
			return nil, errCancelled
		}
		r.update(func() { r.consumer = larger })
		r.accept(larger, wire)
		return larger, old.ch.Cancel(old.tag, false)
	case <-time.After(activeWithin):
	}

	// The queue has a single active consumer. Cancelling the old one would promote
	// another subscriber while our handlers run, so the change waits for them.
	if err := larger.ch.Cancel(larger.tag, false); err != nil {
		return nil, err
	}
	for wire := range larger.deliveries {
		r.accept(larger, wire)
	}
	r.update(func() { r.outgrown = r.parked == 0 })
	return old, nil
}

// accept puts a message in the buffer, unless it has to go back to the broker first.
func (r *receiver) accept(c *consumer, wire amqp.Delivery) {
	c.unsettled.Add(1)
	arrival := newReceipt(r, c, wire)
	if !r.sendBack(arrival) {
		r.update(func() { r.buffer = append(r.buffer, arrival) })
	}
}

// sendBack replaces a message with a copy if it is near a quorum queue's delivery
// limit, or if a wait queue's limit has sent it on early. It reports whether it did.
func (r *receiver) sendBack(arrival *receipt) bool {
	count, _ := arrival.wire.Headers["x-delivery-count"].(int64)
	nearLimit := arrival.wire.Redelivered && count >= renewAtCount
	early := arrival.wire.Headers["x-first-death-reason"] == "delivery_limit" && time.Until(arrival.carrier.due) > minDelay
	if !nearLimit && !early {
		return false
	}
	ctx, cancel := context.WithTimeout(r.conn.life, renewTimeout)
	defer cancel()
	var err error
	if early {
		err = arrival.copyToWaitQueue(ctx, time.Until(arrival.carrier.due), arrival.carrier.releases)
	} else {
		err = arrival.copyToBack(ctx)
	}
	if err != nil {
		return false // without a copy, it is better run now than lost
	}
	_ = arrival.answerBroker(true) // fails only if the broker has it back
	return true
}
