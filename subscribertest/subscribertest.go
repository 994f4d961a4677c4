// Package subscribertest helps to test handlers, recipes and back ends.
//
// [Handle] passes one message to a handler, [RunRecipe] runs a recipe to its
// end, and [NewQueue] stands in for a broker. [TestQueue] and [TestStore] are
// the conformance suites that every back end passes.
package subscribertest

import (
	"context"
	"errors"
	"log/slog"
	"testing"
	"time"

	"github.com/subscriber/subscriber"
	"github.com/subscriber/subscriber/internal/expect"
	"github.com/subscriber/subscriber/internal/runner"
	"github.com/subscriber/subscriber/internal/storequeue"
	"github.com/subscriber/subscriber/internal/telemetry"
	"github.com/subscriber/subscriber/store"
)

// NewQueue returns an empty queue in memory. It works under testing/synctest.
func NewQueue(name string) subscriber.Queue { return storequeue.InMemory(new(store.Memory), name) }

// Logger returns a logger that writes to the test's output.
func Logger(tb testing.TB) *slog.Logger { return slog.New(slog.NewTextHandler(tb.Output(), nil)) }

// Handle makes one attempt at m with a handler that responds, and returns the
// response that a caller would get, along with the handler's own error. The
// response is empty if the handler returns [subscriber.ErrNoResponse].
func Handle(tb testing.TB, h subscriber.Handler, m subscriber.Message) (subscriber.Message, error) {
	tb.Helper()
	responses := NewQueue("responses")
	defer responses.Close()
	if e, ok := h.(*subscriber.Exec); ok {
		defer e.Stop()
	}
	rt := runner.New(runner.Settings{Responses: responses, Telemetry: telemetry.Settings{Log: Logger(tb)}})
	req := &subscriber.Request{Message: m, ID: "test-message", Queue: "requests", Attempt: 1, Log: rt.Log}
	reply := runner.Reply{Handler: "test", ID: req.ID, Request: m.Headers}
	reply.Failure = rt.Call(tb.Context(), runner.Attempt{Name: reply.Handler, Log: rt.Log}, func(ctx context.Context) (err error) {
		reply.Result, err = h.Handle(ctx, req)
		return err
	})
	if errors.Is(reply.Failure, subscriber.ErrNoResponse) {
		return subscriber.Message{}, reply.Failure
	}
	_, err := rt.Respond(tb.Context(), reply)
	expect.NoError(tb, err)
	return Next(tb, responses), reply.Failure
}

// Next takes the next message from a queue, and fails the test if none comes within a minute.
func Next(tb testing.TB, q subscriber.Queue) subscriber.Message {
	tb.Helper()
	d := next(tb, q)
	expect.NoError(tb, d.Ack(tb.Context()))
	return d.Message
}

func next(tb testing.TB, q subscriber.Queue) *subscriber.Delivery {
	tb.Helper()
	var got []*subscriber.Delivery
	Eventually(tb, "a message arrives", func() bool { got = poll(tb, q, 1); return len(got) > 0 })
	expect.NoError(tb, got[0].Err)
	return got[0]
}

func poll(tb testing.TB, q subscriber.Queue, limit int) []*subscriber.Delivery {
	tb.Helper()
	wait := 200 * time.Millisecond
	if q.Info().Polled {
		wait = patience
	}
	ctx, cancel := context.WithTimeout(tb.Context(), wait)
	defer cancel()
	got, err := q.Receive(ctx, limit)
	expect.NoError(tb, err)
	if len(got) > limit {
		tb.Fatalf("received %d messages, over the limit of %d", len(got), limit)
	}
	return got
}
