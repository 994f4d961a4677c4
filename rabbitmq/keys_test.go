package rabbitmq_test

import (
	"context"
	"errors"
	"log/slog"
	"path/filepath"
	"slices"
	"strconv"
	"sync"
	"sync/atomic"

	"github.com/subscriber/subscriber"
	"github.com/subscriber/subscriber/internal/expect"
	"github.com/subscriber/subscriber/sqlite"
	"github.com/subscriber/subscriber/subscribertest"
)

// keysThroughHandovers has two subscribers on one store, and replaces the older one again and again.
func (b broker) keysThroughHandovers() {
	const n, keys, handovers = 1200, 20, 3
	name := b.declare("quorum")
	path := filepath.Join(b.TempDir(), "state.db")
	keyOf := func(m subscriber.Message) (string, error) {
		i, err := strconv.Atoi(string(m.Body))
		return strconv.Itoa(i % keys), err
	}
	var mu sync.Mutex
	got := map[string][]string{}
	var handled atomic.Int64
	start := func() (stop func()) {
		db := sqlite.New(path)
		s := subscriber.New(b.open(name), subscriber.WithStore(db), subscriber.WithLogger(slog.New(slog.DiscardHandler)))
		s.HandleFunc("test", nil, func(_ context.Context, req *subscriber.Request) (subscriber.Message, error) {
			defer handled.Add(1)
			key, err := keyOf(req.Message)
			mu.Lock()
			defer mu.Unlock()
			got[key] = append(got[key], string(req.Body))
			return subscriber.Message{}, err
		}, subscriber.Key(keyOf), subscriber.MaxConcurrency(8))
		ctx, cancel := context.WithCancel(b.Context())
		done := make(chan error)
		go func() { done <- s.Run(ctx) }()
		stop = sync.OnceFunc(func() {
			cancel()
			expect.NoError(b, errors.Join(<-done, db.Close()))
		})
		b.Cleanup(stop)
		return stop
	}

	want := map[string][]string{}
	for i := range n {
		want[strconv.Itoa(i%keys)] = append(want[strconv.Itoa(i%keys)], strconv.Itoa(i))
	}
	stopOlder := start()
	for batch := range slices.Chunk(numbered(n), n/handovers) {
		stopNewer := start()
		before := handled.Load()
		b.publish("", name, batch...)
		subscribertest.Eventually(b, "work is under way", func() bool { return handled.Load() > before })
		stopOlder()
		stopOlder = stopNewer
	}
	subscribertest.Eventually(b, "all are handled", func() bool { return handled.Load() >= n })
	stopOlder()
	expect.Equal(b, "the messages of each key", got, want)
}
