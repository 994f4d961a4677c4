package subscriber_test

import (
	"errors"
	"testing"
	"time"

	"github.com/subscriber/subscriber"
	"github.com/subscriber/subscriber/internal/expect"
)

// expiring runs a test on a SimpleMQ whose messages expire after a minute, whatever its clock says.
func expiring(t *testing.T, test func(*rig)) {
	for _, skew := range []time.Duration{0, time.Hour, -time.Hour} {
		bubble(t, func(r *rig) {
			r.mq.Expiry = time.Minute
			r.mq.Skew = skew
			test(r)
		})
	}
}

func TestAMessageThatWouldExpireBeforeItsNextAttemptIsKept(t *testing.T) {
	for name, test := range map[string]struct {
		err  error
		opt  subscriber.HandlerOption
		runs int
	}{
		"long backoff":     {errors.New("closed"), subscriber.Retries(subscriber.Retry{Backoff: time.Hour}), 1},
		"growing backoff":  {errors.New("closed"), subscriber.Retries(subscriber.Retry{}), 6},
		"plain redelivery": {errors.New("closed"), subscriber.MaxConcurrency(1), 10},
		"asked for":        {subscriber.RetryAfter(25*time.Second, errors.New("closed")), subscriber.Respond(), 3},
	} {
		t.Run(name, func(t *testing.T) {
			expiring(t, func(r *rig) {
				r.put("a", 1)
				r.process(onSimpleMQ, func(s *subscriber.Subscriber) { s.Handle("a", nil, r.echo(0, test.err), test.opt) })
				time.Sleep(time.Minute - time.Second)
				expect.Between(r, "runs", len(r.ran()), test.runs, test.runs*6/5)
				expect.Equal(r, "dead letters", len(r.letters()), 1)
				expect.Equal(r, "reason", r.letters()[0].Reason, subscriber.ReasonExpired)
				expect.Contains(r, r.letters()[0].Cause, "expires", "closed")
			})
		})
	}
}

func TestARunningJobOutlivesItsMessageAndAWaitingOneIsKept(t *testing.T) {
	for _, failure := range []error{nil, subscriber.RetryAfter(0, errors.New("closed"))} {
		expiring(t, func(r *rig) {
			r.put("a", 2)
			r.process(onSimpleMQ, func(s *subscriber.Subscriber) {
				s.Handle("a", job("a"), r.echo(2*time.Minute, failure), subscriber.Respond(), subscriber.Timeout(time.Hour))
				s.Handle("idle", job("idle"), r.echo(0, nil))
			})
			time.Sleep(time.Minute - time.Second)
			expect.Equal(r, "kept before the expiry", string(r.letters()[0].Body), "a1")
			expect.Contains(r, string(r.take("responses")[0].Body), "expires")
			time.Sleep(70 * time.Second)
			expect.Equal(r, "runs", r.ran(), []string{"a0"})
			status := r.take("responses")[0].Headers["x-status"]
			if failure == nil {
				expect.Equal(r, "status", status, "success")
			} else {
				expect.Equal(r, "status and dead letter", []string{status, string(r.letters()[0].Body)}, []string{"error", "a0"})
			}
		})
	}
}
