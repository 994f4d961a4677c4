// Package outcome has the kinds of error that an attempt at a message or a step can end with.
package outcome

import (
	"cmp"
	"errors"
	"time"
)

// What a handler or a step can say of its failure.
var (
	ErrRejected      = errors.New("rejected")
	ErrUnrecoverable = errors.New("unrecoverable")
	ErrRetry         = errors.New("retry requested")
	ErrNoResponse    = errors.New("no response")
)

// Failures of the work that callers treat specially.
var (
	ErrTimedOut   = errors.New("timed out")
	ErrNotStarted = errors.New("cannot start the command")
)

// Failures that are ours and not the work's. They use no attempt and get no response.
var (
	// ErrAborted means that we stopped the work: a shutdown was cut short, or its lease was lost.
	ErrAborted = errors.New("the shutdown was cut short")
	// ErrShortage means that this process lacks descriptors, processes, memory or disk.
	ErrShortage = errors.New("short of resources")
)

// Reject marks err with [ErrRejected]. Like the other marks, it leaves the text as it is.
func Reject(err error) error { return &marked{kind: ErrRejected, err: err} }

// Unrecoverable marks err with [ErrUnrecoverable].
func Unrecoverable(err error) error { return &marked{kind: ErrUnrecoverable, err: err} }

// RetryAfter marks err with [ErrRetry] and a delay, where 0 means the usual backoff.
func RetryAfter(d time.Duration, err error) error { return &marked{kind: ErrRetry, err: err, after: d} }

// Abort marks cause with [ErrAborted].
func Abort(cause error) error { return &marked{kind: ErrAborted, err: cause} }

// Shortage marks err with [ErrShortage].
func Shortage(err error) error { return &marked{kind: ErrShortage, err: err} }

// AskedDelay returns the delay that was given to [RetryAfter], or 0.
func AskedDelay(err error) time.Duration {
	if m, ok := errors.AsType[*marked](err); ok {
		return max(m.after, 0)
	}
	return 0
}

type marked struct {
	kind  error
	err   error
	after time.Duration
}

func (m *marked) Error() string        { return cmp.Or(m.err, m.kind).Error() }
func (m *marked) Unwrap() error        { return m.err }
func (m *marked) Is(target error) bool { return target == m.kind }

// TimedOut is the error of an attempt that took longer than this.
type TimedOut time.Duration

func (t TimedOut) Error() string { return "timed out after " + time.Duration(t).String() }
func (t TimedOut) Unwrap() error { return ErrTimedOut }
