package speed

import (
	"context"
	"errors"
	"log/slog"
	"sync/atomic"
	"testing"
	"time"

	"github.com/subscriber/subscriber"
	"github.com/subscriber/subscriber/internal/deadlist"
	"github.com/subscriber/subscriber/internal/expect"
)

// rejectAll turns n new messages of a queue into dead letters.
func rejectAll(b *testing.B, db queueStore, requests subscriber.Queue, n int) {
	sendJobs(b, requests, "a", n)
	ctx, stop := context.WithCancel(b.Context())
	defer stop()
	var handled atomic.Int64
	s := subscriber.New(requests, subscriber.WithStore(db), subscriber.WithLogger(slog.New(slog.DiscardHandler)))
	s.HandleFunc("a", nil, func(context.Context, *subscriber.Request) (subscriber.Message, error) {
		if handled.Add(1) == int64(n) {
			stop()
		}
		return subscriber.Message{}, subscriber.Reject(errors.New("no"))
	}, subscriber.MaxConcurrency(1000))
	expect.NoError(b, s.Run(ctx))
}

// BenchmarkResendAll does what "dead resend --all" does, to a queue in the store.
func BenchmarkResendAll(b *testing.B) {
	const letters = 30_000
	onBothStores(b, func(b *testing.B, open func() queueStore) {
		db := open()
		requests := closing(b, db.Queue("requests"))
		rejectAll(b, db, requests, letters)
		list := deadlist.List{Letters: subscriber.DeadLetters{Store: db, Requests: requests}}
		start := time.Now()
		result, err := list.DoAll(b.Context(), deadlist.Resend, deadlist.Filter{})
		report(b, letters/time.Since(start).Seconds(), "letters/s")
		expect.NoError(b, err)
		expect.Equal(b, "resent", result.Done, letters)
	})
}
