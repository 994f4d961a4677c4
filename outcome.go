package subscriber

import (
	"cmp"
	"errors"
	"fmt"
	"strings"
	"time"
)

var (
	// ErrRejected is in the chain of every error made by [Reject].
	ErrRejected = errors.New("rejected")
	// ErrUnrecoverable is in the chain of every error made by [Unrecoverable].
	ErrUnrecoverable = errors.New("unrecoverable")
	// ErrNoResponse is returned by a handler whose message is done and gets no response.
	ErrNoResponse = errors.New("no response")

	errRetry      = errors.New("retry requested")
	errTimedOut   = errors.New("timed out")
	errNotStarted = errors.New("cannot start the command")
	errAborted    = errors.New("the shutdown was cut short")
)

// Reject marks a failure that no retry can mend. The message or run becomes a dead letter at once.
func Reject(err error) error { return &outcome{kind: ErrRejected, err: err} }

// Unrecoverable marks a failure that a recipe's unrecoverable handler should
// clean up after. Outside a recipe it is the same as [Reject].
func Unrecoverable(err error) error { return &outcome{kind: ErrUnrecoverable, err: err} }

// RetryAfter asks for another attempt after d, or after the usual backoff if d
// is 0. No response is sent meanwhile. It uses up an attempt like any failure.
func RetryAfter(d time.Duration, err error) error {
	return &outcome{kind: errRetry, err: err, after: d}
}

type outcome struct {
	kind, err error
	after     time.Duration
}

func (o *outcome) Error() string        { return cmp.Or(o.err, o.kind).Error() }
func (o *outcome) Unwrap() error        { return o.err }
func (o *outcome) Is(target error) bool { return target == o.kind }

// An ExitError is the failure of a command. A Go handler may return one to
// choose the x-exit-code of its error response, which is otherwise 1.
type ExitError struct {
	Code   int    // -1 if the command did not exit by itself
	Stderr string // the end of what it printed there
	Cause  error  // set where Stderr would not show why it failed

	interrupted bool
}

func (e *ExitError) Error() string {
	cause := fmt.Sprint("exit status ", e.Code)
	if e.Cause != nil {
		cause = e.Cause.Error()
	}
	if stderr := strings.TrimSpace(e.Stderr); stderr != "" {
		return cause + ": " + stderr
	}
	return cause
}

func (e *ExitError) Unwrap() error { return e.Cause }
