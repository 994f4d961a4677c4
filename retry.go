package subscriber

import "time"

// Retry is a policy of exponential backoff. The wait is Backoff after the first
// failure and doubles with each one after, with up to a fifth added at random,
// and never above MaxBackoff. Zero fields take their defaults.
type Retry struct {
	MaxAttempts int           // the first one included; default 11
	Backoff     time.Duration // default 1s
	MaxBackoff  time.Duration // default 10m, or Backoff if that is longer
}

// A Rate is a number of events a second. 0 means no limit.
type Rate float64
