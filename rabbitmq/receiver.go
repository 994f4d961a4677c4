package rabbitmq

import (
	"context"
	"errors"
	"fmt"
	"math"
	"slices"
	"strconv"
	"sync"
	"sync/atomic"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/subscriber/subscriber"
)

const (
	// ackLag is how long a spent consumer waits for an ack before it is replaced.
	ackLag = time.Millisecond
	// idleAfter is how long a consumer outlasts the last call to Receive.
	idleAfter = 100 * time.Millisecond
	// touchEvery is how often a queue without our consumer is told that it is in use.
	touchEvery = time.Second
	// unreachableAfter is how long connecting may take before Receive reports it.
	unreachableAfter = 2 * time.Second
)

// A receiver consumes on one connection. A consumer's prefetch is fixed, and
// quorum queues have no other kind, so it follows the caller's limit by
// replacing the consumer. Deliveries belong to the channel and outlive that.
type receiver struct {
	*link
	queue *Queue
	asks  chan ask

	// Only run uses these.
	ch       *amqp.Channel
	prefetch int
	demand   int // the highest limit of late
	demandAt time.Time
	serial   int
	consumer *consumer // or nil
	buffer   []*receipt
}

type consumer struct {
	tag        string
	deliveries <-chan amqp.Delivery
	unsettled  atomic.Int64
	// settling is held for reading by an ack, and for writing to keep acks out.
	settling sync.RWMutex
}

// An ask is a call to Receive.
type ask struct {
	done   <-chan struct{}
	limit  int
	answer chan []*subscriber.Delivery
}

func newReceiver(q *Queue) *receiver {
	r := &receiver{link: newLink(), queue: q, asks: make(chan ask)}
	go func() {
		if r.connect(q) {
			r.end(r.run())
		}
	}()
	return r
}

func (r *receiver) receive(ctx context.Context, limit int) ([]*subscriber.Delivery, error) {
	a := ask{done: ctx.Done(), limit: min(max(limit, 1), math.MaxUint16), answer: make(chan []*subscriber.Delivery)}
	for asks := r.asks; ; {
		select {
		case asks <- a:
			asks = nil
		case got := <-a.answer:
			return got, nil
		case <-r.life.Done():
			return nil, context.Cause(r.life)
		case <-ctx.Done():
			if waited := time.Since(r.began); !r.connected() && waited > unreachableAfter {
				return nil, fmt.Errorf("connect: no answer in %v", waited.Round(time.Second))
			}
			return nil, nil
		}
	}
}

func (r *receiver) run() (err error) {
	if err := r.declare(r.queue.name, nil); err != nil {
		return err
	}
	if err := r.refuseAutoDelete(r.queue.name); err != nil {
		return err
	}
	if r.ch, err = r.conn.Channel(); err != nil {
		return err
	}
	idle, touch := time.NewTimer(idleAfter), time.NewTicker(touchEvery)
	defer touch.Stop()
	closed := r.ch.NotifyClose(make(chan *amqp.Error, 1))
	for err == nil {
		select {
		case a := <-r.asks:
			err = r.serve(a)
			idle.Reset(idleAfter)
		case <-idle.C:
			err = r.rest()
		case <-touch.C:
			if r.consumer == nil {
				r.touch(r.queue.name)
			}
		case cause := <-closed:
			return channelError(cause)
		}
	}
	if r.ch.IsClosed() {
		return channelError(<-closed)
	}
	return err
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

func (r *receiver) serve(a ask) error {
	if a.limit >= r.demand || time.Since(r.demandAt) > idleAfter {
		r.demand, r.demandAt = a.limit, time.Now()
	}
	for len(r.buffer) == 0 {
		if err := r.fit(a.limit); err != nil {
			return err
		}
		if len(r.buffer) > 0 {
			break
		}
		var spent <-chan time.Time
		if r.credit() == 0 {
			spent = time.After(ackLag)
		}
		select {
		case d, ok := <-r.consumer.deliveries:
			if !ok {
				return errors.New("the broker cancelled the consumer; the queue may have been deleted")
			}
			r.take(d)
		case <-spent:
			if err := r.cancelSpent(); err != nil {
				return err
			}
		case <-a.done:
			return nil
		}
	}
	for len(r.buffer) < a.limit && r.takeReady() {
	}
	got := make([]*subscriber.Delivery, min(len(r.buffer), a.limit))
	for i := range got {
		got[i] = r.buffer[i].delivery
	}
	select {
	case a.answer <- got:
		r.buffer = slices.Delete(r.buffer, 0, len(got))
	case <-a.done:
	case <-r.life.Done():
	}
	return nil
}

// credit is how many more messages the consumer can yield before an ack.
func (r *receiver) credit() int { return max(r.prefetch-int(r.consumer.unsettled.Load()), 0) }

// fit leaves a consumer that suits limit, or messages in the buffer. It puts up
// with a rough fit while there is credit; see cancelSpent.
func (r *receiver) fit(limit int) (err error) {
	switch {
	case r.consumer == nil:
	case limit > 2*r.prefetch, r.credit() > 2*r.demand:
		err = r.cancel()
	case limit > r.prefetch && r.credit() == 0:
		err = r.cancelSpent()
	}
	if err != nil || r.consumer != nil || len(r.buffer) > 0 {
		return err
	}
	if limit != r.prefetch {
		if err := r.ch.Qos(limit, 0, false); err != nil {
			return err
		}
		r.prefetch = limit
	}
	r.serial++
	tag := "subscriber-" + strconv.Itoa(r.serial)
	singly, err := r.ch.Consume(r.queue.name, tag, false, false, false, false, nil)
	if err != nil {
		return err
	}
	// The library's channel has no buffer, so it never has a batch ready.
	deliveries := make(chan amqp.Delivery, limit)
	go func() {
		defer close(deliveries)
		for d := range singly {
			select {
			case deliveries <- d:
			case <-r.life.Done():
			}
		}
	}()
	r.consumer = &consumer{tag: tag, deliveries: deliveries}
	return nil
}

// cancelSpent cancels the consumer if nothing can be on its way to it. A quorum
// queue takes back a message that crosses a cancel: counted, and out of order.
func (r *receiver) cancelSpent() error {
	c := r.consumer
	c.settling.Lock()
	defer c.settling.Unlock()
	if r.credit() > 0 {
		return nil
	}
	return r.cancel()
}

func (r *receiver) cancel() error {
	if r.consumer == nil {
		return nil
	}
	if err := r.ch.Cancel(r.consumer.tag, false); err != nil {
		return err
	}
	for d := range r.consumer.deliveries {
		r.take(d)
	}
	r.consumer = nil
	return nil
}

// rest leaves the backlog to other subscribers while the caller is busy.
func (r *receiver) rest() error {
	if err := r.cancel(); err != nil {
		return err
	}
	// A quorum queue drops a message that has come back too often.
	if slices.ContainsFunc(r.buffer, (*receipt).counted) {
		return nil
	}
	for _, unused := range r.buffer {
		if err := unused.settle(false); err != nil {
			return err
		}
	}
	r.buffer = nil
	return nil
}

func (r *receiver) take(d amqp.Delivery) {
	r.consumer.unsettled.Add(1)
	r.buffer = append(r.buffer, newReceipt(r, d))
}

func (r *receiver) takeReady() bool {
	if r.consumer == nil {
		return false
	}
	select {
	case d, ok := <-r.consumer.deliveries:
		if ok {
			r.take(d)
		}
		return ok
	default:
		return false
	}
}
