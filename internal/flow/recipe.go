package flow

import (
	"time"

	"github.com/subscriber/subscriber/internal/retry"
)

// A Recipe is what the state machine needs to know of one. Call [Recipe.Prepare] before using it.
type Recipe struct {
	Name     string
	Steps    []Step // none if this process only starts and signals the runs
	Signals  []string
	Handler  *Step
	Removed  []string
	Deadline time.Duration

	plan  *Plan
	index map[string]int
}

// A Step is a call, a sleep or a wait for a signal.
type Step struct {
	Name  string
	Call  *Call // nil for a sleep or a wait
	Await bool
	// Duration is how long a sleep lasts, or a wait at most. A wait with 0 has no timeout.
	Duration time.Duration
	Optional bool
	// Consider means that a worker must first compute the step's condition, or the end of its sleep.
	Consider bool

	Undo           *Call
	Pivot          bool
	OnChildFailure ChildPolicy
}

// A Call is how a step, an undo or a handler is run.
type Call struct {
	Queue string // the store's
	Retry retry.Policy
}

// A ChildPolicy says what a child that failed or was cancelled does to its parent's step.
type ChildPolicy string

// Without a policy, the step fails if the parent has something to undo.
const (
	FailParent     ChildPolicy = "fail"
	ContinueParent ChildPolicy = "continue"
)

// Prepare computes what all runs of the recipe share, and returns it.
func (r *Recipe) Prepare() *Recipe {
	r.index = make(map[string]int, len(r.Steps))
	steps := make([]PlannedStep, len(r.Steps))
	for i, s := range r.Steps {
		r.index[s.Name] = i
		steps[i] = PlannedStep{Name: s.Name, Await: s.Await, Undo: s.Undo != nil, Pivot: s.Pivot}
	}
	r.plan = newPlan(steps, r.Removed, r.Signals)
	return r
}

// Index returns the position of a step, or false if the recipe lacks it.
func (r *Recipe) Index(name string) (int, bool) {
	i, ok := r.index[name]
	return i, ok
}

// step returns the step with a name, or nil. The recipe may be nil.
func (r *Recipe) step(name string) *Step {
	if r == nil {
		return nil
	}
	if i, ok := r.index[name]; ok {
		return &r.Steps[i]
	}
	return nil
}
