package recipe

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"strings"
	"time"

	"github.com/subscriber/subscriber"
	"github.com/subscriber/subscriber/internal/proc"
)

const (
	defaultQueue = "default"
	// maxOutput has room for the messages of a large fan-out.
	maxOutput = 128 << 20
)

// A StepSpec is one step of a recipe. Its methods change it and return it.
type StepSpec struct {
	name, queue string
	timeout     time.Duration
	retry       subscriber.Retry

	call    func(context.Context, *attempt) error
	handler subscriber.Handler // of a Command
	child   *Recipe            // of an Each
	collect bool
}

func newStep(name string) *StepSpec {
	return &StepSpec{name: strings.TrimPrefix(name, "."), queue: defaultQueue} // b0rker writes ".get.order"
}

// Step returns a step that calls f. The run's input is decoded into an In for
// it; if that fails, the run is rejected.
func Step[In any](name string, f func(context.Context, *Run[In]) error) *StepSpec {
	s := newStep(name)
	s.call = func(ctx context.Context, a *attempt) error {
		run := &Run[In]{
			ID: a.run.id(), CorrelationID: a.run.Correlation, Recipe: a.run.Name, Step: s.name,
			Attempt: a.request.Attempt, Failure: a.run.Failure, Log: a.request.Log, attempt: a,
		}
		if err := json.Unmarshal(a.run.input, &run.Input); err != nil {
			return subscriber.Reject(fmt.Errorf("the input does not fit the step: %w", err))
		}
		return f(ctx, run)
	}
	return s
}

// Command returns a step that passes the run's message to a handler, usually a
// [subscriber.Exec], and appends its result, which is JSON or nothing. A command
// gets SIMPLEMQ_RUN_ID, SIMPLEMQ_CORRELATION_ID, SIMPLEMQ_RECIPE, SIMPLEMQ_STEP,
// SIMPLEMQ_ATTEMPT and SIMPLEMQ_IDEMPOTENCY_KEY.
func Command(name string, h subscriber.Handler) *StepSpec {
	s := newStep(name)
	s.handler = h
	s.call = func(ctx context.Context, a *attempt) error {
		req := a.request
		req.Body, req.MaxOutput = a.run.message(), maxOutput
		req.Env = map[string]string{
			"SIMPLEMQ_RUN_ID": req.ID, "SIMPLEMQ_CORRELATION_ID": a.run.Correlation, "SIMPLEMQ_RECIPE": a.run.Name,
			"SIMPLEMQ_STEP": s.name, "SIMPLEMQ_IDEMPOTENCY_KEY": idempotencyKey(req.ID, s.name),
		}
		result, err := h.Handle(proc.WithAdmit(ctx, a.admit), req)
		if err == nil {
			a.output.add(result.Body)
		}
		return err
	}
	return s
}

// Each returns a step that starts a run of child for each item, which must
// encode as a JSON object. The run goes on when all of them have ended, with
// {"type": "sub-sequence.NAME.processed", "id": COUNT} appended. Adding the
// recipe to an engine adds child too.
func Each[In, Item any](name string, child *Recipe, items func(context.Context, *Run[In]) ([]Item, error)) *StepSpec {
	var s *StepSpec
	s = Step(name, func(ctx context.Context, run *Run[In]) error {
		list, err := items(ctx, run)
		if err == nil {
			trigger := SubSequence(child.name, list...)
			trigger.Collect = s.collect
			run.Append(trigger)
		}
		return err
	})
	s.child = child
	return s
}

// Collect makes an [Each] also append "results": each child's data, in the order of the items.
func (s *StepSpec) Collect() *StepSpec { s.collect = true; return s }

// On routes the step to a queue that is declared with [Engine.Queue].
func (s *StepSpec) On(queue string) *StepSpec { s.queue = cmp.Or(queue, defaultQueue); return s }

// Timeout limits each attempt. The default is 30s.
func (s *StepSpec) Timeout(d time.Duration) *StepSpec { s.timeout = d; return s }

// Retry replaces the default policy of 11 attempts.
func (s *StepSpec) Retry(policy subscriber.Retry) *StepSpec { s.retry = policy; return s }

// A TriggerResult starts other runs when a step appends it. A step may append one.
type TriggerResult[T any] struct {
	Type     string `json:"type"`
	Key      string `json:"key"`
	Messages []T    `json:"messages"`
	Collect  bool   `json:"collect,omitempty"`
}

// Sequence starts a run of the named recipe for each message, and does not wait for them.
func Sequence[T any](name string, messages ...T) TriggerResult[T] {
	return TriggerResult[T]{Type: triggerType, Key: sequenceKey + name, Messages: messages}
}

// SubSequence starts runs and waits for them, as [Each] does, for a recipe that is chosen by name.
func SubSequence[T any](name string, messages ...T) TriggerResult[T] {
	return TriggerResult[T]{Type: triggerType, Key: subSequenceKey + name, Messages: messages}
}
