package flow

import (
	"fmt"
	"slices"
	"time"

	"github.com/subscriber/subscriber/internal/splice"
	"github.com/subscriber/subscriber/store"
)

// MaxMessage is the size in bytes of a run's input, data and signals together.
const MaxMessage = 900 << 10

// A Kind is what an entry of a run's log tells of. The numbers are stored.
type Kind byte

// The kinds.
const (
	InputGiven   Kind = 1  // Output is the input
	DataGiven    Kind = 2  // Output is data that belongs to no step
	ReplyAsked   Kind = 3  // Step is the response queue, and Output the request's headers
	Planned      Kind = 4  // Output is the plan from here on
	StepDone     Kind = 5  // Output is what the step or handler appended
	StepSkipped  Kind = 6  // its condition did not hold, or the recipe has removed it
	StepPassed   Kind = 7  // a person skipped it
	StepUndone   Kind = 8  // Output is what the undo appended
	UndoPassed   Kind = 9  // a person skipped the undo, or the recipe has removed its step
	Joined       Kind = 10 // Output tells of the step's children
	SignalKept   Kind = 11 // Output is appended when the step takes the signal
	SignalTaken  Kind = 12
	WasResent    Kind = 13
	WasCancelled Kind = 14
)

// An Entry is one fact of a run's past.
type Entry struct {
	Kind    Kind
	Step    string
	Attempt int
	At      int64 // in Unix microseconds
	Took    time.Duration
	Output  []byte
	Result  int // how many of Output's last bytes are the step's typed result
}

// record adds an entry to the log.
func (r *Run) record(e Entry) {
	r.Log = append(r.Log, e)
	switch {
	case e.Kind == InputGiven:
		r.Input = e.Output
		r.size += len(e.Output)
	case len(e.Output) > 0 && (e.Kind == SignalKept || e.Kind.isData()):
		r.size += len(e.Output) + len(",")
	}
}

func (k Kind) isData() bool { return k == DataGiven || k == StepDone || k == StepUndone || k == Joined }

// Find returns the latest entry of a kind about a step, or nil.
func (r *Run) Find(kind Kind, step string) *Entry {
	for i := len(r.Log) - 1; i >= 0; i-- {
		if e := &r.Log[i]; e.Kind == kind && e.Step == step {
			return e
		}
	}
	return nil
}

// Appended returns what an entry has added to the run's data.
func (r *Run) Appended(e *Entry) []byte {
	if e.Kind == SignalTaken {
		if kept := r.Find(SignalKept, e.Step); kept != nil {
			return kept.Output
		}
	}
	if e.Kind.isData() {
		return e.Output
	}
	return nil
}

// Data returns the list of all that the steps have appended.
func (r *Run) Data() []byte { return r.appendData(make([]byte, 0, r.size-len(r.Input)+len("[]"))) }

func (r *Run) appendData(list []byte) []byte {
	list = append(list, '[')
	separator := ""
	for i := range r.Log {
		if entries := r.Appended(&r.Log[i]); len(entries) > 0 {
			list = append(append(list, separator...), entries...)
			separator = ","
		}
	}
	return append(list, ']')
}

// Message returns the input with "data", and after a failure "error", as steps and callers see it.
func (r *Run) Message() []byte {
	input := r.Input
	if r.Failure != "" {
		input, _ = splice.Cut(input, "error")
	}
	message := append(make([]byte, 0, r.size+len(r.Failure)+64), input[:len(input)-1]...)
	if len(input) > len("{}") {
		message = append(message, ',')
	}
	message = r.appendData(append(message, `"data":`...))
	if r.Failure != "" {
		message = fmt.Appendf(message, `,"error":{"message":%s}`, splice.Quote(r.Failure))
	}
	return append(message, '}')
}

// Size returns about how many bytes the message has.
func (r *Run) Size() int { return r.size }

// Fits reports an error if the message has no room for more data.
func (r *Run) Fits(more []byte) error {
	if len(more) == 0 {
		return nil
	}
	return CheckSize(r.size + len(more))
}

// CheckSize reports an error if a message of this size is too large.
func CheckSize(size int) error {
	if size > MaxMessage {
		return fmt.Errorf("the message is %w: %d bytes, and the limit is %d", store.ErrTooLarge, size, MaxMessage)
	}
	return nil
}

// noteFailure keeps a failed attempt, and drops the oldest ones beyond a limit.
func (r *Run) noteFailure(a Attempt) {
	const limit, overhead = 32 << 10, 80
	r.Failures = append(slices.Clip(r.Failures), a)
	size := 0
	for i, kept := range slices.Backward(r.Failures) {
		size += len(kept.Step) + len(kept.Error) + overhead
		if size > limit {
			r.Failures = r.Failures[i+1:]
			return
		}
	}
}

// SignalValue returns the value of a signal that its step has taken, or nil.
func (r *Run) SignalValue(name string) []byte {
	kept := r.Find(SignalKept, name)
	if kept == nil || kept.Result == 0 || r.Find(SignalTaken, name) == nil {
		return nil
	}
	return kept.Output[len(kept.Output)-kept.Result : len(kept.Output)-len("}")]
}
