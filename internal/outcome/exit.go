package outcome

import (
	"errors"
	"fmt"
	"strings"

	"github.com/subscriber/subscriber/internal/text"
)

// MaxCause is about how many bytes of a failure's text are stored or sent.
const MaxCause = 4096

// An ExitError is the failure of a command.
type ExitError struct {
	Code   int    // -1 if the command did not exit by itself
	Stderr string // the end of its standard error
	Stdout string // the end of its standard output, which the error's text shows if Stderr is empty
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
	if stdout := strings.TrimSpace(e.Stdout); stdout != "" {
		return cause + ": stdout: " + strings.ToValidUTF8(stdout, "?")
	}
	return cause
}

func (e *ExitError) Unwrap() error { return e.Cause }

// MarkInterrupted notes that a command ended by one of the signals that also stop this process.
func MarkInterrupted(e *ExitError) { e.interrupted = true }

// Interrupted reports whether err has an [ExitError] that was given to [MarkInterrupted].
func Interrupted(err error) bool {
	exit, ok := errors.AsType[*ExitError](err)
	return ok && exit.interrupted
}

// Explain returns the exit code and the body of the error response for a failure.
func Explain(failure error) (code int, body string) {
	exit, ok := errors.AsType[*ExitError](failure)
	switch {
	case !ok && errors.Is(failure, ErrTimedOut):
		return -1, text.Shorten(failure.Error(), MaxCause/2)
	case !ok:
		return 1, text.Shorten(failure.Error(), MaxCause/2)
	case exit.Cause == nil:
		return exit.Code, exit.Stderr
	case exit.Stderr == "":
		return exit.Code, exit.Cause.Error()
	}
	return exit.Code, strings.TrimSuffix(exit.Stderr, "\n") + "\n" + exit.Cause.Error()
}
