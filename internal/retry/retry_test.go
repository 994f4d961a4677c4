package retry_test

import (
	"errors"
	"math"
	"testing"
	"time"

	"github.com/subscriber/subscriber/internal/expect"
	"github.com/subscriber/subscriber/internal/outcome"
	"github.com/subscriber/subscriber/internal/retry"
)

func TestDecide(t *testing.T) {
	failure := errors.New("no")
	policy := retry.Policy{MaxAttempts: 3}
	for name, test := range map[string]struct {
		attempt int
		err     error
		want    retry.Decision
	}{
		"success":               {3, nil, retry.Decision{Verdict: retry.Done}},
		"failure":               {2, failure, retry.Decision{Verdict: retry.Again, After: 2 * time.Second, Jitter: 400 * time.Millisecond}},
		"a delay that is asked": {1, outcome.RetryAfter(time.Hour, failure), retry.Decision{Verdict: retry.Again, After: time.Hour}},
		"the last attempt":      {3, outcome.RetryAfter(time.Hour, failure), retry.Decision{Verdict: retry.Exhausted}},
		"rejected":              {1, outcome.Reject(failure), retry.Decision{Verdict: retry.Rejected}},
		"unrecoverable":         {1, outcome.Unrecoverable(failure), retry.Decision{Verdict: retry.Unrecoverable}},
		"aborted":               {3, outcome.Abort(failure), retry.Decision{Verdict: retry.Excused}},
		"a shortage, rejected":  {3, outcome.Reject(outcome.Shortage(failure)), retry.Decision{Verdict: retry.Excused, After: time.Second / 2, Jitter: time.Second}},
	} {
		expect.Equal(t, name, retry.Decide(policy, test.attempt, test.err), test.want)
	}
}

func TestBackoffNeverPassesItsCap(t *testing.T) {
	for _, policy := range []retry.Policy{{MaxBackoff: time.Hour}, {Backoff: time.Hour}, {Backoff: math.MaxInt64, MaxBackoff: time.Hour}} {
		for _, attempt := range []int{13, 64, 65, 2000, math.MaxInt} {
			expect.Equal(t, "delay", policy.Delay(attempt), time.Hour)
		}
	}
}
