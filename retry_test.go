package subscriber_test

import (
	"context"
	"errors"
	"testing"
	"time"

	"github.com/subscriber/subscriber"
	"github.com/subscriber/subscriber/internal/expect"
	"github.com/subscriber/subscriber/subscribertest"
)

func TestRetriesBackOffAndEndInOneErrorResponse(t *testing.T) {
	for _, embedded := range []bool{false, true} {
		bubble(t, func(r *rig) {
			var requests subscriber.Queue = r.mq.Queue("requests")
			if embedded {
				requests = subscribertest.NewQueue("requests")
			}
			r.Cleanup(func() { expect.NoError(r, requests.Close()) })
			var starts []time.Time
			handler := func(ctx context.Context, req *request) (message, error) {
				starts = append(starts, time.Now())
				deadline, _ := ctx.Deadline()
				expect.Equal(r, "attempt", req.Attempt, len(starts))
				expect.Equal(r, "time left", time.Until(deadline), 30*time.Second)
				return message{}, errors.New("the bank is closed")
			}
			run := func() func() {
				s := subscriber.New(requests, subscriber.WithStore(r.store), subscriber.WithResponseQueue(r.mq.Queue("responses")), quiet)
				s.HandleFunc("a", nil, handler, subscriber.Respond(), subscriber.Retries(subscriber.Retry{MaxAttempts: 7, MaxBackoff: 20 * time.Second}))
				return start(r, s)
			}
			expect.NoError(r, requests.Send(r.Context(), message{}))
			stop := run()
			time.Sleep(10 * time.Second)
			stop() // the count and the backoff survive a restart
			stop = run()
			time.Sleep(5 * time.Minute)
			stop()

			expect.Equal(r, "attempts", len(starts), 7)
			for i, want := range []time.Duration{1, 2, 4, 8, 16, 20} {
				expect.Between(r, "backoff", starts[i+1].Sub(starts[i]), want*time.Second, want*1200*time.Millisecond+time.Duration(i/3)*6*time.Second+50*time.Millisecond)
			}
			expect.Equal(r, "response", string(r.response().Body), "the bank is closed")
			expect.Equal(r, "reason", r.letters()[0].Reason, subscriber.ReasonExhausted)
			counts, err := r.store.Backlogs(r.Context(), "attempts")
			expect.NoError(r, err)
			expect.Equal(r, "counts left in the store", len(counts), 0)
		})
	}
}

func TestBackoffHoldsNoSlot(t *testing.T) {
	bubble(t, func(r *rig) {
		r.put("a", 3)
		s := r.subscriber(quiet)
		s.HandleFunc("a", nil, func(ctx context.Context, req *request) (message, error) {
			if string(req.Body) == "a0" && req.Attempt == 1 {
				return message{}, subscriber.RetryAfter(time.Minute, nil)
			}
			return r.echo(0, nil)(ctx, req)
		}, subscriber.Blocking(), subscriber.Respond())
		start(r, s)
		expect.Between(r, "time", r.drain(), time.Minute, time.Minute+time.Second)
		expect.Equal(r, "responses", bodies(r.take("responses")), []string{"a1", "a2", "a0"})
	})
}
