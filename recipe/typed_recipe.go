package recipe

import (
	"context"
	"encoding/json"
	"time"
)

// A Flow is a recipe that knows the type of its input, so that the compiler checks its starts.
type Flow[In any] struct {
	// Recipe is what [Engine.Add] and [Each] take.
	Recipe *Recipe
}

// Of is [New] for a recipe whose input is an In, with steps of any kind.
func Of[In any](name string, steps ...AnyStep) *Flow[In] {
	specs := make([]*StepSpec, len(steps))
	for i, step := range steps {
		specs[i] = step.Spec()
	}
	return &Flow[In]{New(name, specs...)}
}

// Declare returns a recipe whose steps are in another program, for a process
// that only starts and signals its runs. Until a worker has seen a run, it takes
// only the signals that are named here. Runs with a key keep the order of their
// starts only if this recipe has the key too.
func Declare[In any](name string, signals ...string) *Flow[In] {
	return &Flow[In]{&Recipe{name: name, declared: true, signals: signals}}
}

// Key makes the runs that have one key go one at a time, from start to end and
// in the order of their starts. A key of "" is none.
func (f *Flow[In]) Key(key func(In) string) *Flow[In] {
	f.Recipe.key = func(_ context.Context, message []byte) (string, error) {
		var input In
		if err := json.Unmarshal(message, &input); err != nil {
			return "", err
		}
		return key(input), nil
	}
	return f
}

// Priority gives each run a priority from 0 to 9. Among the due runs of a queue
// the higher goes first. A child without one has its parent's.
func (f *Flow[In]) Priority(priority func(In) int) *Flow[In] {
	f.Recipe.priority = func(_ context.Context, message []byte) (int, bool, error) {
		var input In
		if err := json.Unmarshal(message, &input); err != nil {
			return 0, false, err
		}
		return priority(input), true, nil
	}
	return f
}

// Deadline is [Recipe.Deadline].
func (f *Flow[In]) Deadline(d time.Duration) *Flow[In] {
	f.Recipe.Deadline(d)
	return f
}

// Removed is [Recipe.Removed].
func (f *Flow[In]) Removed(steps ...string) *Flow[In] {
	f.Recipe.Removed(steps...)
	return f
}

// OnUnrecoverable is [Recipe.OnUnrecoverable].
func (f *Flow[In]) OnUnrecoverable(step AnyStep) *Flow[In] {
	f.Recipe.OnUnrecoverable(step.Spec())
	return f
}

// Start is [Engine.Start] for this recipe, which e must have. It also says whether the run existed.
func (f *Flow[In]) Start(ctx context.Context, e *Engine, input In, opts ...StartOption) (Started, error) {
	return e.startWith(ctx, f.Recipe.name, input, opts)
}
