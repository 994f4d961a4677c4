package subscriber

import (
	"time"

	"github.com/subscriber/subscriber/internal/outcome"
)

var (
	// ErrRejected is in the chain of every error made by [Reject].
	ErrRejected = outcome.ErrRejected
	// ErrUnrecoverable is in the chain of every error made by [Unrecoverable].
	ErrUnrecoverable = outcome.ErrUnrecoverable
	// ErrNoResponse is returned by a handler whose message is done and gets no response.
	ErrNoResponse = outcome.ErrNoResponse
)

// Reject marks a failure that no retry can mend. The message or run becomes a dead letter at once.
func Reject(err error) error { return outcome.Reject(err) }

// Unrecoverable marks a failure that a recipe's unrecoverable handler should
// clean up after. Outside a recipe it is the same as [Reject].
func Unrecoverable(err error) error { return outcome.Unrecoverable(err) }

// RetryAfter asks for another attempt after d, or after the usual backoff if d
// is 0. No response is sent meanwhile. It uses up an attempt like any failure.
func RetryAfter(d time.Duration, err error) error { return outcome.RetryAfter(d, err) }

// An ExitError is the failure of a command. A Go handler may return one to
// choose the x-exit-code of its error response, which is otherwise 1. Its fields are:
//
//	Code   int    // -1 if the command did not exit by itself
//	Stderr string // the end of its standard error
//	Cause  error  // set where Stderr would not show why it failed
type ExitError = outcome.ExitError
