package rabbitmq

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/subscriber/subscriber"
	"github.com/subscriber/subscriber/internal/wake"
)

const (
	// growAfter is how long, in all, Receive waits on too small a prefetch before that is raised.
	growAfter = 200 * time.Millisecond
	// unreachableAfter is how long connecting may take before Receive reports it.
	unreachableAfter = 2 * time.Second
)

// errStartOver ends a receiver that has given its messages back, for a new one to get afresh.
var errStartOver = errors.New("the consumer is starting over")

// A receiver holds what the broker has sent on one connection, until Receive takes it.
//
// A pause in receiving tells the broker nothing: the prefetch fills, and the
// messages wait here. Requeueing them would count toward a quorum queue's
// delivery limit and change their order. Cancelling the consumer would promote
// another single active consumer, and let the queue expire.
type receiver struct {
	conn       *connection
	queue      *Queue
	waitQueues *waitQueues
	changed    wake.Bell // rung when Receive should look again
	grow       chan int  // asks consume for a larger prefetch

	// These are for close.
	closeOnce        sync.Once
	lastAck          atomic.Pointer[time.Time]
	hadOtherConsumer atomic.Bool

	// starved is how long Receive has waited on too small a prefetch. Only Receive uses it.
	starved time.Duration

	mu       sync.Mutex
	consumer *consumer  // nil until the first has started
	buffer   []*receipt // in the order of delivery
	held     int        // handed out, and neither settled nor parked
	parked   int        // released with a delay that no wait queue could keep
	closing  bool
	// outgrown means that a larger prefetch is needed, and takes a new connection.
	outgrown bool
	// staleArrival is when the first message that was found stale had arrived, or zero.
	staleArrival time.Time
}

func newReceiver(q *Queue) *receiver {
	r := &receiver{conn: newConnection(), queue: q, changed: wake.NewBell(), grow: make(chan int, 1)}
	r.waitQueues = newWaitQueues(r.conn, q.name, q.renewEvery)
	go func() {
		if r.conn.connect(q) {
			r.conn.end(r.consume())
		}
	}()
	return r
}

func (r *receiver) receive(ctx context.Context, limit int) ([]*subscriber.Delivery, error) {
	for {
		if err := context.Cause(r.conn.life); err != nil {
			return nil, err
		}
		got, err := r.take(limit)
		if errors.Is(err, errStartOver) {
			r.close()
		}
		if len(got) > 0 || err != nil {
			return got, err
		}
		r.awaitChange(ctx, limit)
		if ctx.Err() == nil {
			continue
		}
		if waited := time.Since(r.conn.began); !r.conn.connected() && waited > unreachableAfter {
			return nil, fmt.Errorf("connect: no answer in %v", waited.Round(time.Second))
		}
		return nil, nil
	}
}

// take hands out the oldest messages, unless they are stale. The broker closes
// a channel whose oldest unacked message reaches consumer_timeout, which would
// cancel the running handlers. So stale messages wait until those have finished,
// and take then returns errStartOver.
func (r *receiver) take(limit int) ([]*subscriber.Delivery, error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.closing {
		return nil, errStartOver
	}
	if len(r.buffer) == 0 {
		return nil, nil
	}
	if r.isStale(r.buffer[0]) || r.outgrown {
		if r.held > 0 {
			return nil, nil
		}
		return nil, errStartOver
	}
	got := make([]*subscriber.Delivery, min(len(r.buffer), limit))
	for i := range got {
		got[i] = r.buffer[i].delivery()
	}
	clear(r.buffer[:len(got)])
	r.buffer = r.buffer[len(got):]
	r.held += len(got)
	return got, nil
}

// isStale reports whether a message has waited too long to be started. Once one
// has, all count as stale, so that none passes it. The caller holds the lock.
func (r *receiver) isStale(m *receipt) bool {
	arrived := cmp.Or(r.staleArrival, m.arrived)
	if !r.queue.prefetch.isStale(time.Since(arrived)) {
		return false
	}
	r.staleArrival = arrived
	return true
}

// awaitChange sleeps until there may be something to take, and asks for a
// larger prefetch if the present one is what keeps messages away.
func (r *receiver) awaitChange(ctx context.Context, limit int) {
	var overdue <-chan time.Time
	if larger := r.largerPrefetch(limit); larger > 0 && r.starved >= growAfter {
		r.starved = 0
		select {
		case r.grow <- larger:
		default:
		}
		overdue = time.After(growAfter)
	} else if larger > 0 {
		start := time.Now()
		defer func() { r.starved += time.Since(start) }()
		overdue = time.After(growAfter - r.starved)
	}
	select {
	case <-r.changed:
	case <-overdue:
	case <-r.conn.life.Done():
	case <-ctx.Done():
	}
}

// largerPrefetch returns the prefetch that would let more messages in, or 0 if that would not help.
func (r *receiver) largerPrefetch(limit int) int {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.consumer == nil || r.outgrown || len(r.buffer) > 0 || !r.consumer.full() {
		return 0
	}
	if n := r.queue.prefetch.wanted(r.held+limit, r.parked); n > r.consumer.prefetch {
		return n
	}
	return 0
}

// update changes the state under the lock, and wakes Receive.
func (r *receiver) update(change func()) {
	r.mu.Lock()
	change()
	r.mu.Unlock()
	r.changed.Ring()
}

// putBack returns a message that was handed out to its place in the buffer.
func (r *receiver) putBack(again *receipt) {
	r.update(func() {
		i, _ := slices.BinarySearchFunc(r.buffer, again, func(a, b *receipt) int {
			return cmp.Compare(a.wire.DeliveryTag, b.wire.DeliveryTag)
		})
		r.buffer = slices.Insert(r.buffer, i, again)
		r.held--
	})
}
