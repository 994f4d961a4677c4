// Package retry decides what follows an attempt, for messages and steps alike.
package retry

import (
	"cmp"
	"errors"
	"math"
	"math/rand/v2"
	"time"

	"github.com/subscriber/subscriber/internal/outcome"
	"github.com/subscriber/subscriber/store"
)

// shortagePause is how long work waits after this process was short of something.
const shortagePause = time.Second

// A Policy is exponential backoff. Zero fields take their defaults.
// A subscriber.Retry converts to it.
type Policy struct {
	MaxAttempts int
	Backoff     time.Duration
	MaxBackoff  time.Duration
}

// Calls is the backoff between calls to a queue or a store that fails.
var Calls = Policy{Backoff: 50 * time.Millisecond, MaxBackoff: 5 * time.Second}

// Check reports a policy that makes no sense.
func (p Policy) Check() error {
	if p.MaxAttempts < 0 || p.Backoff < 0 || p.MaxBackoff < 0 {
		return errors.New("its retry policy cannot have negative fields")
	}
	return nil
}

// Allows reports whether the policy has room for an attempt, counted from 1.
func (p Policy) Allows(attempt int) bool { return attempt <= cmp.Or(p.MaxAttempts, 11) }

// Delay returns the backoff after a failed attempt, with its jitter.
func (p Policy) Delay(attempt int) time.Duration { return p.backOff(attempt).Delay() }

// backOff doubles the first delay for each earlier attempt. The jitter is up
// to a fifth, and the two together stay within MaxBackoff.
func (p Policy) backOff(attempt int) Decision {
	first := cmp.Or(p.Backoff, time.Second)
	limit := min(cmp.Or(p.MaxBackoff, max(first, 10*time.Minute)), store.MaxDelay)
	after := limit
	if doubled := float64(first) * math.Pow(2, float64(attempt-1)); doubled < float64(limit) {
		after = time.Duration(doubled)
	}
	return Decision{Verdict: Again, After: after, Jitter: min(after/5, limit-after)}
}

// A Verdict is what follows an attempt.
type Verdict int

// The verdicts.
const (
	Done          Verdict = iota // it succeeded
	Again                        // it failed, and is tried again after the delay
	Excused                      // the failure was ours: it is tried again after the delay, and the attempt does not count
	Rejected                     // no retry can mend it
	Unrecoverable                // as Rejected, and a recipe cleans up after it
	Exhausted                    // it failed, and was the last that the policy allows
)

// A Decision is a verdict and, for [Again] and [Excused], when to try next.
type Decision struct {
	Verdict Verdict
	After   time.Duration
	Jitter  time.Duration // the most that Delay adds to After
}

// Delay returns After with a random part of Jitter, so that work that failed together does not return together.
func (d Decision) Delay() time.Duration { return d.After + rand.N(d.Jitter+1) }

// Decide judges an attempt, counted from 1, that ended with err. It uses no clock and no randomness.
func Decide(p Policy, attempt int, err error) Decision {
	switch {
	case err == nil:
		return Decision{Verdict: Done}
	case errors.Is(err, outcome.ErrAborted):
		return Decision{Verdict: Excused}
	case errors.Is(err, outcome.ErrShortage):
		return Decision{Verdict: Excused, After: shortagePause / 2, Jitter: shortagePause}
	case errors.Is(err, outcome.ErrUnrecoverable):
		return Decision{Verdict: Unrecoverable}
	case errors.Is(err, outcome.ErrRejected):
		return Decision{Verdict: Rejected}
	case !p.Allows(attempt + 1):
		return Decision{Verdict: Exhausted}
	}
	if asked := outcome.AskedDelay(err); asked > 0 {
		return Decision{Verdict: Again, After: min(asked, store.MaxDelay)}
	}
	return p.backOff(attempt)
}
