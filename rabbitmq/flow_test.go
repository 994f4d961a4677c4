package rabbitmq_test

import (
	"cmp"
	"context"
	"log/slog"
	"strconv"
	"sync/atomic"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/subscriber/subscriber"
	"github.com/subscriber/subscriber/internal/expect"
	"github.com/subscriber/subscriber/rabbitmq"
	"github.com/subscriber/subscriber/subscribertest"
)

func (b broker) subscriber(queue string) *subscriber.Subscriber {
	return subscriber.New(b.open(queue), subscriber.WithDiscard(), subscriber.WithLogger(slog.New(slog.DiscardHandler)))
}

// run returns a function that shuts the subscriber down, and leaves its queue open.
func (b broker) run(s *subscriber.Subscriber) (stop func()) {
	ctx, cancel := context.WithCancel(b.Context())
	done := make(chan error, 1)
	go func() { done <- s.Run(ctx) }()
	return func() {
		cancel()
		expect.NoError(b, <-done)
	}
}

func (b broker) prefetch(kind string) {
	for _, test := range []struct {
		slots   int
		longest time.Duration
		option  int
		want    int
	}{
		{slots: 1, longest: 30 * time.Second, want: 9},
		{slots: 20, want: 40},
		{slots: 3, longest: 20 * time.Minute, want: 3},
		{slots: 20, option: 2, want: 2},
	} {
		name := b.declare(kind)
		b.publish("", name, numbered(100)...)
		q := b.open(name, rabbitmq.WithPrefetch(test.option))
		q.Prefetch(test.slots, test.longest)
		b.receive(q, test.want)
		b.expectNone("messages past the prefetch", q, 500*time.Millisecond)
		b.awaitReady(name, 100-test.want)
	}

	// More slots, as after a reload, take effect while messages are held.
	name := b.declare(kind)
	b.publish("", name, numbered(100)...)
	q := b.open(name)
	q.Prefetch(1, time.Hour)
	running := b.next(q)
	q.Prefetch(30, time.Hour)
	for i, d := range b.receive(q, 30) {
		expect.Equal(b, "body and attempt", []any{string(d.Body), d.Attempt}, []any{strconv.Itoa(i + 1), 1})
	}
	b.ack(running)
}

// A message that has used up much of the broker's consumer_timeout is fetched anew before it starts.
func (b broker) stale(kind string) {
	name := b.declare(kind)
	b.publish("", name, numbered(20)...)
	q := b.open(name)
	q.Prefetch(1, 0)
	running := b.next(q)
	b.awaitReady(name, 11)
	q.StaleAfter(0)
	b.expectNone("stale messages handed out", q, 100*time.Millisecond)
	expect.NoError(b, running.Lost.Err())
	b.ack(running)

	q.StaleAfter(time.Second)
	time.Sleep(2 * time.Second)
	running = b.next(q)
	q.StaleAfter(time.Hour)
	expect.Equal(b, "the next message", string(running.Body), "1")
	b.awaitReady(name, 18) // nothing is fetched ahead for so slow a handler
	for i, d := range b.receive(q, 8) {
		expect.Equal(b, "a message after the prefetch has grown again", string(d.Body), strconv.Itoa(i+2))
	}
}

func (b broker) singleActive(kind string) {
	name := b.declareWith(amqp.Table{"x-queue-type": kind, "x-single-active-consumer": true})
	b.publish("", name, numbered(20)...)
	active, standby := b.open(name), b.open(name)
	active.Prefetch(4, time.Hour)
	running := b.receive(active, 4)
	b.expectNone("messages for the standby while the active one is busy", standby, time.Second)

	// A larger prefetch takes a new consumer, which must wait for the running messages.
	active.Prefetch(8, time.Hour)
	b.expectNone("messages past the old prefetch", active, 4*time.Second)
	b.expectNone("messages for the standby while the active one grows", standby, 100*time.Millisecond)
	b.ack(running...)
	active.StopPrefetch()
	for i, d := range b.receive(standby, 16) {
		expect.Equal(b, "body", string(d.Body), strconv.Itoa(i+4))
	}
}

// Receiving pauses for each message of the blocking handler, and the broker must not notice.
func (b broker) blockingBesideFast(kind string) {
	const n, every = 500, 100
	name := b.declare(kind)
	messages := numbered(n)
	for i := every / 2; i < n; i += every {
		messages[i].Headers = amqp.Table{"job": "slow"}
	}
	b.publish("", name, messages...)

	var handled atomic.Int64
	check := func(_ context.Context, req *subscriber.Request) (subscriber.Message, error) {
		expect.Equal(b, "returns counted", cmp.Or(req.Header("x-delivery-count"), "0"), "0")
		if req.Header("job") == "slow" {
			time.Sleep(400 * time.Millisecond)
			// By now all the older messages have run, and none of the newer.
			subscribertest.Eventually(b, "older messages are done", func() bool { return strconv.FormatInt(handled.Load(), 10) == string(req.Body) })
		}
		handled.Add(1)
		return subscriber.Message{}, nil
	}
	s := b.subscriber(name)
	s.HandleFunc("slow", subscriber.Match{"rabbitmq.header.job": "slow"}, check, subscriber.Blocking())
	s.HandleFunc("fast", nil, check, subscriber.MaxConcurrency(32))
	defer b.run(s)()
	subscribertest.Eventually(b, "all are handled", func() bool { return handled.Load() == n })
}

func (b broker) orderThroughShutdowns(kind string) {
	const n, perRun = 60, 10
	name := b.declare(kind)
	b.publish("", name, numbered(n)...)
	var handled atomic.Int64
	for handled.Load() < n && !b.Failed() {
		until := min(handled.Load()+perRun, n)
		s := b.subscriber(name)
		s.HandleFunc("serial", nil, func(_ context.Context, req *subscriber.Request) (subscriber.Message, error) {
			expect.Equal(b, "body", string(req.Body), strconv.FormatInt(handled.Load(), 10))
			if handled.Add(1) >= until {
				time.Sleep(100 * time.Millisecond)
			}
			return subscriber.Message{}, nil
		})
		stop := b.run(s)
		subscribertest.Eventually(b, "the run has done its share", func() bool { return handled.Load() >= until })
		stop()
		b.awaitReady(name, n-int(handled.Load()))
	}
}

// Each restart counts against all that was prefetched, started or not.
func (b broker) manyRestarts() {
	name := b.declareWith(amqp.Table{"x-queue-type": "quorum", "x-delivery-limit": 20})
	b.publish("", name, numbered(5)...)
	for range 25 {
		q := b.open(name)
		b.receive(q, 5)
		expect.NoError(b, q.Close())
	}
	for i, d := range b.receive(b.open(name), 5) {
		expect.Equal(b, "body", string(d.Body), strconv.Itoa(i))
	}
}

// A quickToStale queue finds a message stale after a second, whatever the handlers' timeouts.
type quickToStale struct{ *rabbitmq.Queue }

func (q quickToStale) Prefetch(slots int, longest time.Duration) {
	q.Queue.Prefetch(slots, longest)
	q.StaleAfter(time.Second)
}

// With an idle handler beside the slow one, the subscriber takes a message that then waits for its slot.
func (b broker) staleInSubscriber() {
	const n = 5
	name := b.declare("quorum")
	b.publish("", name, numbered(n)...)
	s := subscriber.New(quickToStale{b.open(name)}, subscriber.WithDiscard(), subscriber.WithLogger(slog.New(slog.DiscardHandler)))
	s.HandleFunc("idle", subscriber.Match{"job": "none"}, echo)
	var handled atomic.Int64
	s.HandleFunc("slow", nil, func(ctx context.Context, req *subscriber.Request) (subscriber.Message, error) {
		expect.Equal(b, "body", string(req.Body), strconv.FormatInt(handled.Load(), 10))
		if handled.Load() == 0 {
			time.Sleep(3 * time.Second)
		} else {
			expect.Equal(b, "fetched anew", cmp.Or(req.Header("x-delivery-count"), "0") != "0", true)
		}
		handled.Add(1)
		return subscriber.Message{}, ctx.Err()
	})
	defer b.run(s)()
	subscribertest.Eventually(b, "all are handled", func() bool { return handled.Load() >= n })
}

// A burst of acks just before a close takes effect, and the rest of the queue keeps its order.
func (b broker) acksBeforeClose(kind string) {
	const acked = 400
	for _, left := range []int{0, 50, 1000} {
		name := b.declare(kind)
		b.publish("", name, numbered(acked+left)...)
		q := b.open(name, rabbitmq.WithPrefetch(acked+100))
		b.ack(b.receive(q, acked)...)
		expect.NoError(b, q.Close())

		b.awaitReady(name, left)
		for i, d := range b.receive(b.open(name, rabbitmq.WithPrefetch(2000)), left) {
			if string(d.Body) != strconv.Itoa(acked+i) {
				b.Fatalf("with %d left, message %d is %s, want %d", left, i, d.Body, acked+i)
			}
		}
	}

	// So does one for the messages of a consumer that a larger prefetch has replaced.
	name := b.declare(kind)
	b.publish("", name, numbered(2000)...)
	q := b.open(name)
	q.Prefetch(acked/2, 0)
	first := b.receive(q, acked)
	q.Prefetch(300, 0)
	b.receive(q, 600)
	b.ack(first...)
	expect.NoError(b, q.Close())
	b.awaitReady(name, 2000-acked)
}
