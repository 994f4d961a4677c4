package recipe

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/subscriber/subscriber"
	"github.com/subscriber/subscriber/internal/flow"
	"github.com/subscriber/subscriber/internal/retry"
	"github.com/subscriber/subscriber/store"
)

const defaultQueue = "default"

// A StepSpec is one step of a recipe. Its methods change it and return it.
type StepSpec struct {
	name    string
	queue   string // "" for the default
	timeout time.Duration
	retry   retry.Policy

	// A step is a Go function, a handler, a sleep, or a wait for a signal.
	function func(context.Context, *attempt) error
	handler  subscriber.Handler
	await    bool
	duration time.Duration // of the sleep, or the most that the wait lasts
	until    func(context.Context, *attempt) (time.Time, error)
	optional bool

	begin   func(context.Context, *attempt) (store.OwnedTx, error) // of a Transact
	child   *Recipe                                                // of an Each
	collect bool

	when           func(context.Context, *attempt) (bool, error)
	undo           *StepSpec
	pivot          bool
	onChildFailure ChildPolicy
}

// AnyStep is a [*StepSpec], a [*Typed] or a [*Signal].
type AnyStep interface {
	// Spec returns the step in the form that [New] takes.
	Spec() *StepSpec
}

// Spec implements [AnyStep].
func (s *StepSpec) Spec() *StepSpec { return s }

// stepName drops the dot of b0rker's ".get.order".
func stepName(name string) string { return strings.TrimPrefix(name, ".") }

// Step returns a step that calls f. The run's input is decoded into an In for
// it; if that fails, the run is rejected. See also [Do].
func Step[In any](name string, f func(context.Context, *Run[In]) error) *StepSpec {
	return &StepSpec{name: stepName(name), function: func(ctx context.Context, a *attempt) error {
		run, err := runFor[In](a)
		if err != nil {
			return err
		}
		return f(ctx, run)
	}}
}

// Command returns a step that passes the run's message to a handler, usually a
// [subscriber.Exec], and appends its result, which is JSON or nothing. A command
// gets SIMPLEMQ_RUN_ID, SIMPLEMQ_CORRELATION_ID, SIMPLEMQ_RECIPE, SIMPLEMQ_STEP,
// SIMPLEMQ_ATTEMPT and SIMPLEMQ_IDEMPOTENCY_KEY, and as an undo SIMPLEMQ_UNDO_KEY.
func Command(name string, h subscriber.Handler) *StepSpec {
	return &StepSpec{name: stepName(name), handler: h}
}

// Each returns a step that starts a run of child for each item, which must
// encode as a JSON object. The run goes on when all of them have ended, with
// {"type": "sub-sequence.NAME.processed", "id": COUNT} appended. Adding the
// recipe to an engine adds child too.
func Each[In, Item any](name string, child *Recipe, items func(context.Context, *Run[In]) ([]Item, error)) *StepSpec {
	var s *StepSpec
	s = Step(name, func(ctx context.Context, run *Run[In]) error {
		list, err := items(ctx, run)
		if err != nil {
			return err
		}
		trigger := SubSequence(child.name, list...)
		trigger.Collect = s.collect
		run.Append(trigger)
		return nil
	})
	s.child = child
	return s
}

// Sleep returns a step that waits for d. It holds no worker and uses no attempt.
func Sleep(name string, d time.Duration) *StepSpec {
	return &StepSpec{name: stepName(name), duration: d}
}

// SleepUntil is [Sleep] until the time that f returns. An error from f rejects the run.
func SleepUntil[In any](name string, f func(*Run[In]) (time.Time, error)) *StepSpec {
	return &StepSpec{name: stepName(name), until: func(_ context.Context, a *attempt) (time.Time, error) {
		run, err := runFor[In](a)
		if err != nil {
			return time.Time{}, err
		}
		return f(run)
	}}
}

func sleepUntilMessage(name string, f func(ctx context.Context, message []byte) (time.Time, error)) *StepSpec {
	return &StepSpec{name: stepName(name), until: func(ctx context.Context, a *attempt) (time.Time, error) { return f(ctx, a.run.Message()) }}
}

func awaitStep(name string, timeout time.Duration, optional bool) *StepSpec {
	return &StepSpec{name: stepName(name), await: true, duration: timeout, optional: optional}
}

// When makes a step run only if holds reports true, and returns it. Otherwise the step is skipped.
func When[In any](holds func(*Run[In]) bool, step AnyStep) *StepSpec {
	s := step.Spec()
	s.when = func(_ context.Context, a *attempt) (bool, error) {
		run, err := runFor[In](a)
		return err == nil && holds(run), err
	}
	return s
}

func (s *StepSpec) whenMessage(holds func(ctx context.Context, message []byte) (bool, error)) *StepSpec {
	s.when = func(ctx context.Context, a *attempt) (bool, error) { return holds(ctx, a.run.Message()) }
	return s
}

// Collect makes an [Each] also append "results": each child's data, in the order of the items.
func (s *StepSpec) Collect() *StepSpec {
	s.collect = true
	return s
}

// On routes the step to a queue that is declared with [Engine.Queue].
func (s *StepSpec) On(queue string) *StepSpec {
	s.queue = queue
	return s
}

// Timeout limits each attempt. The default is 30s.
func (s *StepSpec) Timeout(d time.Duration) *StepSpec {
	s.timeout = d
	return s
}

// Retry replaces the default policy of 11 attempts.
func (s *StepSpec) Retry(policy subscriber.Retry) *StepSpec {
	s.retry = retry.Policy(policy)
	return s
}

// Undo gives the step a way to take back what it did. Once the step has been
// tried, undo runs if the run fails for good or is cancelled. It has its own
// timeout and retries, and is on the step's queue unless it names one. Its name is not used.
func (s *StepSpec) Undo(undo *StepSpec) *StepSpec {
	s.undo = undo
	return s
}

// Pivot makes the step a point of no return: once it is done, nothing before it is undone.
func (s *StepSpec) Pivot() *StepSpec {
	s.pivot = true
	return s
}

// A ChildPolicy says what a child that failed or was cancelled does to the step that waits for it.
type ChildPolicy string

// Without a policy the step fails if the run has something to undo, and otherwise goes on.
const (
	FailParent     = ChildPolicy(flow.FailParent)
	ContinueParent = ChildPolicy(flow.ContinueParent)
)

// OnChildFailure sets the policy for the children that the step starts.
func (s *StepSpec) OnChildFailure(policy ChildPolicy) *StepSpec {
	s.onChildFailure = policy
	return s
}

func (s *StepSpec) isCall() bool { return s.function != nil || s.handler != nil }

func (s *StepSpec) isPlainCall() bool {
	return s.isCall() && s.when == nil && s.undo == nil && !s.pivot
}

func (s *StepSpec) queueName() string { return cmp.Or(s.queue, defaultQueue) }

func (s *StepSpec) undoQueueName() string { return cmp.Or(s.undo.queue, s.queueName()) }

func (s *StepSpec) check(declared func(queue string) bool) error {
	switch {
	case s.duration < 0:
		return errors.New("its time cannot be negative")
	case s.onChildFailure != "" && s.onChildFailure != FailParent && s.onChildFailure != ContinueParent:
		return fmt.Errorf("its policy for children is %q, not %q or %q", s.onChildFailure, FailParent, ContinueParent)
	case s.undo != nil && !s.undo.isPlainCall():
		return errors.New("its undo cannot wait, or have a condition, an undo or a pivot")
	case s.undo != nil:
		if err := s.undo.checkCall(s.undoQueueName(), declared); err != nil {
			return fmt.Errorf("undo: %w", err)
		}
	}
	return cmp.Or(checkName(s.name), s.checkCall(s.queueName(), declared))
}

func (s *StepSpec) checkCall(queue string, declared func(queue string) bool) error {
	switch {
	case !declared(queue):
		return fmt.Errorf("queue %q is not declared", queue)
	case s.timeout < 0:
		return errors.New("its timeout cannot be negative")
	}
	return s.retry.Check()
}
