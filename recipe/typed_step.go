package recipe

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"time"

	"github.com/subscriber/subscriber"
	"github.com/subscriber/subscriber/internal/flow"
	"github.com/subscriber/subscriber/store"
)

// ErrNoResult is returned by Result when the step has none: it has not finished,
// it failed or was skipped, or its optional wait timed out.
var ErrNoResult = errors.New("no result")

// A Typed is a step whose result later steps can read by its type.
type Typed[In, Out any] struct{ spec *StepSpec }

// Do returns a step that calls f, and appends its result to the run's data as one entry.
func Do[In, Out any](name string, f func(context.Context, *Run[In]) (Out, error)) *Typed[In, Out] {
	return &Typed[In, Out]{Step(name, func(ctx context.Context, run *Run[In]) error {
		result, err := f(ctx, run)
		if err == nil {
			run.attempt.output.addResult(result)
		}
		return err
	})}
}

// Transact is [Do] inside a transaction of the database that holds the engine's
// store. What f writes through tx commits together with the step's checkpoint,
// and so happens exactly once. f must neither commit nor roll back.
func Transact[In, Out, Tx any](name string, db store.Transactor[Tx], f func(ctx context.Context, tx Tx, run *Run[In]) (Out, error)) *Typed[In, Out] {
	step := Do(name, func(ctx context.Context, run *Run[In]) (Out, error) {
		return f(ctx, run.attempt.tx.(transaction[Tx]).handle, run)
	})
	step.spec.begin = func(ctx context.Context, _ *attempt) (store.OwnedTx, error) {
		handle, tx, err := db.Begin(ctx)
		return transaction[Tx]{tx, handle}, err
	}
	return step
}

// A transaction has both views of one: the store's, and the step's.
type transaction[Tx any] struct {
	store.OwnedTx
	handle Tx
}

// Spec implements [AnyStep].
func (t *Typed[In, Out]) Spec() *StepSpec { return t.spec }

// Undo is [StepSpec.Undo] for a function. If the step itself failed, it has no result for undo to read.
func (t *Typed[In, Out]) Undo(undo func(context.Context, *Run[In]) error) *Typed[In, Out] {
	t.spec.Undo(Step(t.spec.name, undo))
	return t
}

// Pivot is [StepSpec.Pivot].
func (t *Typed[In, Out]) Pivot() *Typed[In, Out] {
	t.spec.Pivot()
	return t
}

// On is [StepSpec.On].
func (t *Typed[In, Out]) On(queue string) *Typed[In, Out] {
	t.spec.On(queue)
	return t
}

// Timeout is [StepSpec.Timeout].
func (t *Typed[In, Out]) Timeout(d time.Duration) *Typed[In, Out] {
	t.spec.Timeout(d)
	return t
}

// Retry is [StepSpec.Retry].
func (t *Typed[In, Out]) Retry(policy subscriber.Retry) *Typed[In, Out] {
	t.spec.Retry(policy)
	return t
}

// Result returns what the step returned in this run. It is found by the step, so
// neither the input nor another step can pose as it. Any error, [ErrNoResult]
// too, rejects the run if the calling step returns it.
func (t *Typed[In, Out]) Result(run AnyRun) (Out, error) {
	var encoded []byte
	if e := run.state().Find(flow.StepDone, t.spec.name); e != nil {
		encoded = e.Output[len(e.Output)-e.Result:]
	}
	return decodeResult[Out](t.spec.name, encoded)
}

func decodeResult[T any](step string, encoded []byte) (result T, _ error) {
	if len(encoded) == 0 {
		return result, subscriber.Reject(fmt.Errorf("step %q has %w", step, ErrNoResult))
	}
	if err := json.Unmarshal(encoded, &result); err != nil {
		return result, subscriber.Reject(fmt.Errorf("the result of step %q does not fit: %w", step, err))
	}
	return result, nil
}

// A Signal is a step that waits for a value from outside the run.
type Signal[T any] struct{ spec *StepSpec }

// Await returns a step that waits for the signal of its name, and appends
// {"type": "signal.NAME", "value": …}. A signal that comes early is kept. At the
// timeout the step is unrecoverable. With 0 it waits without limit.
func Await[T any](name string, timeout time.Duration) *Signal[T] {
	return &Signal[T]{awaitStep(name, timeout, false)}
}

// Spec implements [AnyStep].
func (s *Signal[T]) Spec() *StepSpec { return s.spec }

// Optional lets the run go on at the timeout, with {"type": "signal.NAME", "timed_out": true} appended.
func (s *Signal[T]) Optional() *Signal[T] {
	s.spec.optional = true
	return s
}

// Send is [Engine.Signal] for this step.
func (s *Signal[T]) Send(ctx context.Context, e *Engine, runID string, value T, opts ...StartOption) error {
	encoded, err := json.Marshal(value)
	if err != nil {
		return fmt.Errorf("%w signal: %w", ErrInvalid, err)
	}
	_, err = e.Signal(ctx, runID, s.spec.name, encoded, opts...)
	return err
}

// Result returns the value that the step has taken, as [Typed.Result] does.
func (s *Signal[T]) Result(run AnyRun) (T, error) {
	return decodeResult[T](s.spec.name, run.state().SignalValue(s.spec.name))
}
