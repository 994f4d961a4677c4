package rabbitmq

import (
	"fmt"
	"math"
	"math/bits"
	"sync"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/subscriber/subscriber/internal/wake"
)

const (
	// renewEvery is how often wait queues are marked as in use while they hold retries.
	renewEvery = 2 * time.Second
	// idleRounds is how many rounds of renewal pass for each one made while all wait queues are empty.
	idleRounds = 15
	// searchEvery is how often the wait queues of other subscribers are looked
	// for. It is long, since the broker logs the search's end as an error.
	searchEvery = 5 * time.Minute
)

// waitLevel returns the number of the wait queue for a delay. Only a queue's
// first message expires, so delays are sorted into queues by powers of two, and
// none is held up for more than its own length or a second.
func waitLevel(delay time.Duration) int { return bits.Len64(uint64((delay - 1) / time.Second)) }

// waitQueues looks after the queues in which retries wait, and from which they
// expire into their own queue. Having no consumers, they would be deleted by an
// expires policy. Neither a publish nor a declaration counts as use of a quorum
// queue, but a read does, so they are read regularly.
//
// Levels are declared without gaps, so that a search can stop at the first that is missing.
type waitQueues struct {
	conn       *connection
	queue      string
	renewEvery time.Duration
	preparing  sync.Mutex

	mu       sync.Mutex
	renewed  []time.Time // by level, for those in use
	occupied bool        // one of them may hold a message
}

func newWaitQueues(conn *connection, queue string, renewEvery time.Duration) *waitQueues {
	return &waitQueues{conn: conn, queue: queue, renewEvery: renewEvery}
}

func (w *waitQueues) name(level int) string { return fmt.Sprintf("%s.wait.%ds", w.queue, 1<<level) }

func (w *waitQueues) arguments() amqp.Table {
	return amqp.Table{
		"x-dead-letter-exchange":    "",
		"x-dead-letter-routing-key": w.queue,
		// With these three, a message stays until its own queue has confirmed it.
		"x-queue-type":           "quorum",
		"x-dead-letter-strategy": "at-least-once",
		"x-overflow":             "reject-publish",
		// Each renewal returns the first message. A limit also keeps it first on RabbitMQ 3.
		"x-delivery-limit": int32(math.MaxInt32),
	}
}

// prepare makes sure that a wait queue is not about to expire when a message is put in it.
func (w *waitQueues) prepare(level int) error {
	if len(w.name(level)) > maxName {
		return fmt.Errorf("the name of the wait queue is over %d bytes", maxName)
	}
	// Of many retries at once, one does the work for all.
	w.preparing.Lock()
	defer w.preparing.Unlock()
	w.mu.Lock()
	known := len(w.renewed)
	fresh := level < known && time.Since(w.renewed[level]) < 2*w.renewEvery
	w.mu.Unlock()
	if fresh {
		return nil
	}
	for lower := known; lower < level; lower++ {
		_ = w.renewOrDeclare(lower) // a gap only hides the higher ones from a search
	}
	return w.renewOrDeclare(level)
}

// keepAlive renews the wait queues until the connection ends. A failure is met again by the next round.
func (w *waitQueues) keepAlive() {
	var searched time.Time
	for round := 0; ; round++ {
		if time.Since(searched) > searchEvery {
			w.search()
			searched = time.Now()
		}
		if !wake.Sleep(w.conn.life, w.renewEvery) {
			return
		}
		w.mu.Lock()
		levels := len(w.renewed)
		due := w.occupied || round%idleRounds == 0
		w.occupied = false
		w.mu.Unlock()
		for level := 0; due && level < levels; level++ {
			if w.renewOrDeclare(level) != nil {
				w.markOccupied()
			}
		}
	}
}

// search finds the wait queues that other subscribers, or an earlier run, have made.
func (w *waitQueues) search() {
	for level := range waitLevel(maxDelay) + 1 {
		if len(w.name(level)) > maxName || w.renew(level) != nil {
			return
		}
	}
}

func (w *waitQueues) renewOrDeclare(level int) error {
	err := w.renew(level)
	if code(err) == amqp.NotFound {
		err = w.conn.declare(w.name(level), w.arguments())
		if err == nil {
			err = w.renew(level)
		}
	}
	return setupError(err)
}

// renew reads the first message of a wait queue, and puts it back.
func (w *waitQueues) renew(level int) error {
	start := time.Now()
	err := w.conn.onNewChannel(func(ch *amqp.Channel) error {
		first, found, err := ch.Get(w.name(level), false)
		if !found {
			return err
		}
		w.markOccupied()
		return first.Nack(false, true)
	})
	if err != nil {
		return err
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	for len(w.renewed) <= level {
		w.renewed = append(w.renewed, time.Time{})
	}
	w.renewed[level] = start
	return nil
}

func (w *waitQueues) markOccupied() {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.occupied = true
}
