package subscriber

import (
	"fmt"
	"strconv"
	"strings"
	"time"

	"github.com/subscriber/subscriber/internal/outcome"
	"github.com/subscriber/subscriber/internal/retry"
	"github.com/subscriber/subscriber/store"
)

// Retry is a policy of exponential backoff. Zero fields take their defaults.
type Retry struct {
	MaxAttempts int           `json:"max_attempts"` // the first one included; default 11
	Backoff     time.Duration `json:"backoff"`      // after the first failure; default 1s
	MaxBackoff  time.Duration `json:"max_backoff"`  // default 10m, or Backoff if that is longer
}

// Allows reports whether the policy has room for an attempt, counted from 1.
func (r Retry) Allows(attempt int) bool { return retry.Policy(r).Allows(attempt) }

// Delay returns how long to wait after an attempt has failed with err: the time
// given to [RetryAfter], or else Backoff, doubled for each earlier attempt,
// with up to a fifth added at random, and never above MaxBackoff.
func (r Retry) Delay(attempt int, err error) time.Duration {
	if asked := outcome.AskedDelay(err); asked > 0 {
		return min(asked, store.MaxDelay)
	}
	return retry.Policy(r).Delay(attempt)
}

// A Rate is a number of events a second. 0 means no limit. In a config it is
// written "10/s", "30/m", "100/h" or "5/10s".
type Rate float64

// MarshalText writes a rate as configs do, and no limit as nothing.
func (r Rate) MarshalText() ([]byte, error) {
	if r == 0 {
		return nil, nil
	}
	return fmt.Appendf(nil, "%v/s", float64(r)), nil
}

// UnmarshalText parses a rate as configs write it.
func (r *Rate) UnmarshalText(text []byte) error {
	if len(text) == 0 {
		*r = 0
		return nil
	}
	count, unit, _ := strings.Cut(strings.ReplaceAll(string(text), " ", ""), "/")
	if !strings.ContainsAny(unit, "0123456789") {
		unit = "1" + unit
	}
	n, errCount := strconv.ParseFloat(count, 64)
	period, errUnit := time.ParseDuration(unit)
	rate := n / period.Seconds()
	if errCount != nil || errUnit != nil || n <= 0 || !(rate > 1e-9 && rate <= 1e9) {
		return fmt.Errorf(`%q is not a rate above zero, such as "10/s" or "30/m"`, text)
	}
	*r = Rate(rate)
	return nil
}
