package speed

import (
	"bytes"
	"context"
	"errors"
	"strconv"
	"sync/atomic"
	"testing"
	"time"

	"github.com/subscriber/subscriber"
	"github.com/subscriber/subscriber/internal/expect"
	"github.com/subscriber/subscriber/internal/testenv"
	"github.com/subscriber/subscriber/internal/wake"
	"github.com/subscriber/subscriber/postgres"
	"github.com/subscriber/subscriber/store"
)

// A queueStore is a store that has queues.
type queueStore interface {
	store.Store
	Queue(name string) subscriber.Queue
}

func onBothStores(b *testing.B, run func(b *testing.B, open func() queueStore)) {
	b.Run("sqlite", func(b *testing.B) { run(b, func() queueStore { return embedded(b) }) })
	b.Run("postgres", func(b *testing.B) {
		server := testenv.Postgres(b)
		run(b, func() queueStore { return closing(b, postgres.New(server.Database(b))) })
	})
}

// sendJobs sends n messages for a job, spread over 1,000 keys.
func sendJobs(b *testing.B, q subscriber.Queue, job string, n int) {
	messages := make([]subscriber.Message, n)
	body := bytes.Repeat([]byte("x"), 200)
	for i := range messages {
		messages[i] = subscriber.Message{Headers: map[string]string{"job": job, "key": strconv.Itoa(i % 1000)}, Body: body}
	}
	expect.NoError(b, errors.Join(subscriber.NewClient(q, quiet).SendAll(b.Context(), messages)...))
}

// rateWith returns the messages a second that one handler with these options takes from a queue in a store.
func rateWith(b *testing.B, db queueStore, opts ...subscriber.HandlerOption) float64 {
	const messages = 50_000
	requests := closing(b, db.Queue("requests"))
	sendJobs(b, requests, "a", messages)
	ctx, stop := context.WithCancel(b.Context())
	defer stop()
	var handled atomic.Int64
	s := subscriber.New(requests, subscriber.WithStore(db), subscriber.WithResponseQueue(db.Queue("responses")), quiet)
	s.HandleFunc("a", nil, func(ctx context.Context, req *subscriber.Request) (subscriber.Message, error) {
		if handled.Add(1) == messages {
			stop()
		}
		return echo(ctx, req)
	}, opts...)
	start := time.Now()
	expect.NoError(b, s.Run(ctx))
	return messages / time.Since(start).Seconds()
}

// BenchmarkOptions compares a handler that has one option more with a plain one, 1,000 wide.
func BenchmarkOptions(b *testing.B) {
	wide := subscriber.MaxConcurrency(1000)
	byKey := subscriber.Key(func(m subscriber.Message) (string, error) { return m.Headers["key"], nil })
	onBothStores(b, func(b *testing.B, open func() queueStore) {
		for _, test := range []struct {
			name  string
			plain []subscriber.HandlerOption
			with  subscriber.HandlerOption
		}{
			{"key", []subscriber.HandlerOption{wide}, byKey},
			{"retry", []subscriber.HandlerOption{wide}, subscriber.Retries(subscriber.Retry{})},
			{"serial", []subscriber.HandlerOption{wide}, subscriber.MaxConcurrency(1)},
			{"serial-responding", []subscriber.HandlerOption{wide, subscriber.Respond()}, subscriber.MaxConcurrency(1)},
		} {
			b.Run(test.name, func(b *testing.B) {
				plain := rateWith(b, open(), test.plain...)
				with := rateWith(b, open(), append(test.plain, test.with)...)
				report(b, with, "msg/s")
				report(b, 100*with/plain, "%-of-plain")
			})
		}
	})
}

// BenchmarkBehindABusyHandler times a quick handler's first message behind 100,000 of a busy one, and then a second.
func BenchmarkBehindABusyHandler(b *testing.B) {
	onBothStores(b, func(b *testing.B, open func() queueStore) {
		db := open()
		requests := closing(b, db.Queue("requests"))
		sendJobs(b, requests, "busy", 100_000)
		sendJobs(b, requests, "quick", 1)

		ctx, stop := context.WithCancel(b.Context())
		started := make(chan struct{}, 2)
		s := subscriber.New(requests, subscriber.WithStore(db), quiet)
		s.HandleFunc("busy", subscriber.Match{"job": "busy"}, func(context.Context, *subscriber.Request) (subscriber.Message, error) {
			wake.Sleep(ctx, time.Second)
			return subscriber.Message{}, nil
		})
		s.HandleFunc("quick", subscriber.Match{"job": "quick"}, func(context.Context, *subscriber.Request) (subscriber.Message, error) {
			started <- struct{}{}
			return subscriber.Message{}, nil
		})
		ended := make(chan error)
		start := time.Now()
		go func() { ended <- s.Run(ctx) }()
		<-started
		report(b, time.Since(start).Seconds(), "s-first")

		time.Sleep(time.Second)
		start = time.Now()
		sendJobs(b, requests, "quick", 1)
		<-started
		report(b, time.Since(start).Seconds()*1000, "ms-later")
		stop()
		expect.NoError(b, <-ended)
	})
}
