package recipe

import (
	"context"
	"slices"
	"sync/atomic"

	"github.com/subscriber/subscriber"
	"github.com/subscriber/subscriber/internal/flow"
)

// A preparedRecipe is a recipe as one engine has prepared it.
type preparedRecipe struct {
	recipe *Recipe
	flow   *flow.Recipe
	calls  map[flow.Place]*call
	stats  *recipeStats

	removedCheckedAt atomic.Int64 // see wakeAtRemovedSteps
}

// A call is a step, an undo or an unrecoverable handler that is ready to be run.
type call struct {
	spec  *StepSpec
	label string
	queue string
	// handler is the step inside the middleware. It is nil for a Go function without any.
	handler subscriber.Handler
	stats   *callStats
}

// definition returns what the state machine needs of a recipe. r may be nil.
func (r *preparedRecipe) definition() *flow.Recipe {
	if r == nil {
		return nil
	}
	return r.flow
}

// hasSteps reports whether this process can work on the recipe's runs. r may be nil.
func (r *preparedRecipe) hasSteps() bool { return r != nil && !r.recipe.declared }

func (e *Engine) prepareRecipe(r *Recipe) *preparedRecipe {
	prepared := &preparedRecipe{
		recipe: r, calls: map[flow.Place]*call{}, stats: newRecipeStats(r.name),
		flow: &flow.Recipe{Name: r.name, Signals: r.signals, Removed: r.removed, Deadline: r.deadline},
	}
	add := func(place flow.Place, spec *StepSpec, queue string) *flow.Call {
		if !spec.isCall() {
			return nil
		}
		label := place.Label()
		prepared.calls[place] = &call{spec: spec, label: label, queue: queue, handler: e.wrap(spec), stats: prepared.stats.newCall(label)}
		return &flow.Call{Queue: flow.QueuePrefix + queue, Retry: spec.retry}
	}
	for _, s := range r.steps {
		step := flow.Step{
			Name: s.name, Await: s.await, Duration: s.duration, Optional: s.optional, Consider: s.when != nil || s.until != nil,
			Pivot: s.pivot, OnChildFailure: flow.ChildPolicy(s.onChildFailure),
			Call: add(flow.Place{Step: s.name}, s, s.queueName()),
		}
		if s.undo != nil {
			step.Undo = add(flow.Place{Phase: flow.Undoing, Step: s.name}, s.undo, s.undoQueueName())
		}
		prepared.flow.Steps = append(prepared.flow.Steps, step)
	}
	if s := r.unrecoverable; s != nil {
		prepared.flow.Handler = &flow.Step{Name: s.name, Call: add(flow.Place{Phase: flow.Handling, Step: s.name}, s, s.queueName())}
	}
	prepared.flow.Prepare()
	return prepared
}

// callAt returns what to call at a place. A deploy may have renamed the handler.
func (r *preparedRecipe) callAt(place flow.Place) *call {
	if place.Phase == flow.Handling {
		place.Step = r.flow.Handler.Name
	}
	return r.calls[place]
}

// attemptKey carries an attempt through middleware to its Go function.
type attemptKey struct{}

func (e *Engine) wrap(spec *StepSpec) subscriber.Handler {
	handler := spec.handler
	if handler == nil && len(e.middleware) > 0 {
		handler = subscriber.HandlerFunc(func(ctx context.Context, _ *subscriber.Request) (subscriber.Message, error) {
			a := ctx.Value(attemptKey{}).(*attempt)
			a.output = output{} // middleware may call it more than once
			return subscriber.Message{}, spec.function(ctx, a)
		})
	}
	for _, middleware := range slices.Backward(e.middleware) {
		handler = middleware(handler)
	}
	return handler
}
