package rabbitmq_test

import (
	"context"
	"errors"
	"log/slog"
	"path/filepath"
	"strconv"
	"sync/atomic"
	"testing"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/subscriber/subscriber"
	"github.com/subscriber/subscriber/internal/expect"
	"github.com/subscriber/subscriber/internal/testenv"
	"github.com/subscriber/subscriber/rabbitmq"
	"github.com/subscriber/subscriber/sqlite"
	"github.com/subscriber/subscriber/subscribertest"
)

func echo(_ context.Context, req *subscriber.Request) (subscriber.Message, error) {
	return subscriber.Message{Body: req.Body}, nil
}

// serve runs a subscriber with one handler until the test ends.
func serve(tb testing.TB, url, queue string, h subscriber.HandlerFunc, opts ...subscriber.HandlerOption) subscriber.DeadLetters {
	store := sqlite.New(filepath.Join(tb.TempDir(), "state.db"))
	s := subscriber.New(open(tb, url, queue), subscriber.WithStore(store), subscriber.WithLogger(slog.New(slog.DiscardHandler)),
		subscriber.WithResponseQueue(open(tb, url, queue+".responses", rabbitmq.Responses())))
	s.HandleFunc("test", nil, h, opts...)
	done := make(chan error)
	go func() { done <- s.Run(tb.Context()) }()
	tb.Cleanup(func() { expect.NoError(tb, errors.Join(<-done, store.Close())) })
	return subscriber.DeadLetters{Store: store}
}

func (b broker) unroutableResponse() {
	name := b.declare("classic")
	b.publish("", name, amqp.Publishing{ReplyTo: "a caller that has left", Body: []byte("kept")})
	dead := serve(b, b.URL, name, echo, subscriber.Respond())
	subscribertest.Eventually(b, "there is a dead letter", func() bool {
		for letter, err := range dead.All(b.Context(), "", nil) {
			expect.NoError(b, err)
			expect.Equal(b, "reason", letter.Reason, subscriber.ReasonUndeliverable)
			expect.Equal(b, "body", string(letter.Body), "kept")
			return true
		}
		return false
	})
}

func (b broker) restart() {
	const n = 2000
	name, replies := b.declare("classic"), b.declare("classic")
	requests := numbered(n)
	for i := range requests {
		requests[i].ReplyTo = replies
	}
	b.publish("", name, requests...)

	// Beside the load, one message is held and another is waiting.
	side := b.open(b.declare("classic"))
	b.publish("", side.Info().Name, numbered(2)...)
	held := b.receive(side, 2)
	expect.NoError(b, held[1].Release(b.Context(), 3*time.Second))

	var handled atomic.Int64
	var stopped atomic.Bool
	serve(b, b.URL, name, func(ctx context.Context, req *subscriber.Request) (subscriber.Message, error) {
		// Slow at first, and then stuck, so that the load outlasts the shutdown.
		if i := handled.Add(1); !stopped.Load() {
			time.Sleep(50 * time.Millisecond)
			if i > n*3/4 {
				<-ctx.Done()
			}
		}
		return echo(ctx, req)
	}, subscriber.Respond(), subscriber.MaxConcurrency(16))
	subscribertest.Eventually(b, "work is under way", func() bool { return handled.Load() > 100 })
	b.Stop(b)
	stopped.Store(true)

	subscribertest.Eventually(b, "the held message is lost", func() bool { return held[0].Lost.Err() != nil })
	expect.Is(b, held[0].Ack(b.Context()), subscriber.ErrLeaseLost)
	expect.Is(b, held[0].Release(b.Context(), time.Second), subscriber.ErrLeaseLost)
	for _, err := range everyCall(b, side, time.Minute) {
		if err == nil || errors.Is(err, subscriber.ErrRefused) {
			b.Errorf("got %v, want an outage", err)
		}
	}

	b.Start(b)
	expect.Equal(b, "IDs after the restart", idsOf(b.receive(side, 2)), idsOf(held))
	answers, err := b.client().Consume(replies, "", true, false, false, false, nil)
	expect.NoError(b, err)
	answered := map[string]bool{}
	for overdue := b.within(2 * time.Minute); len(answered) < n; {
		select {
		case d := <-answers:
			expect.Equal[any](b, "status", d.Headers["x-status"], "success")
			answered[string(d.Body)] = true
		case <-overdue.Done():
			b.Fatalf("%d of %d requests were answered", len(answered), n)
		}
	}
}

// BenchmarkDrain measures a subscriber that empties a backlog with a handler that does nothing.
func BenchmarkDrain(b *testing.B) {
	node := testenv.RabbitMQ(b)
	for _, kind := range kinds {
		for _, slots := range []int{1, 256} {
			b.Run(kind+"/"+strconv.Itoa(slots), func(b *testing.B) {
				broker := broker{b, node}
				name := broker.declare(kind)
				broker.publish("", name, numbered(b.N)...)
				var handled atomic.Int64
				b.ResetTimer()
				serve(b, node.URL, name, func(context.Context, *subscriber.Request) (subscriber.Message, error) {
					handled.Add(1)
					return subscriber.Message{}, nil
				}, subscriber.MaxConcurrency(slots))
				subscribertest.Eventually(b, "all are handled", func() bool { return handled.Load() >= int64(b.N) })
				b.ReportMetric(float64(b.N)/b.Elapsed().Seconds(), "msg/s")
			})
		}
	}
}
