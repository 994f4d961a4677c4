package recipe

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/subscriber/subscriber/internal/flow"
)

// This file is the set-up of an engine: what a program adds, its checks, and the freezing at first use.

// Queue declares a queue that steps can be routed to with [StepSpec.On]. Other steps are on "default".
func (e *Engine) Queue(name string, limit Limit) {
	if e.stillOpen("Queue") {
		e.limits[name] = limit
	}
}

// Add makes recipes and triggers known.
func (e *Engine) Add(recipes ...*Recipe) {
	for _, r := range recipes {
		switch {
		case !e.stillOpen("Add"):
		case r == nil || slices.Contains(r.steps, nil):
			e.faults = append(e.faults, errors.New("a recipe or a step is nil"))
		case e.added[r.name] == nil:
			e.added[r.name] = r
			e.addChildren(r)
		case e.added[r.name] != r:
			e.faults = append(e.faults, fmt.Errorf("recipe %q: the name is a duplicate", r.name))
		}
	}
}

func (e *Engine) addChildren(r *Recipe) {
	for _, s := range r.named() {
		if s.child != nil {
			e.Add(s.child)
		}
		if s.undo != nil && s.undo.child != nil {
			e.Add(s.undo.child)
		}
	}
}

// stillOpen reports whether the engine can still be set up. If not, the late call makes all later uses fail.
func (e *Engine) stillOpen(call string) bool {
	if e.frozen.Load() {
		e.tooLate.Store(new(fmt.Errorf("%s was called after the engine's first use", call)))
	}
	return !e.frozen.Load()
}

// Recipes returns the names of the recipes and triggers, in order.
func (e *Engine) Recipes() []string { return slices.Sorted(maps.Keys(e.added)) }

// Validate reports every fault in the recipes, queues and schedules, without
// touching the store. More may be added afterwards. Run, Work and Start validate too.
func (e *Engine) Validate() error {
	errs := slices.Clone(e.faults)
	if late := e.tooLate.Load(); late != nil {
		errs = append(errs, *late)
	}
	if e.Workers < 0 || e.Lease < 0 {
		errs = append(errs, errors.New("the workers and the lease cannot be negative"))
	}
	for _, name := range slices.Sorted(maps.Keys(e.limits)) {
		if err := checkName(name); err != nil {
			errs = append(errs, fmt.Errorf("queue %q: %w", name, err))
		} else if limit := e.limits[name]; limit.Concurrency < 0 || limit.Rate < 0 {
			errs = append(errs, fmt.Errorf("queue %q: a limit cannot be negative", name))
		}
	}
	declared := func(queue string) bool {
		_, ok := e.limits[queue]
		return ok
	}
	for _, name := range e.Recipes() {
		if err := e.added[name].check(declared); err != nil {
			errs = append(errs, fmt.Errorf("recipe %q: %w", name, err))
		}
	}
	return errors.Join(append(errs, e.checkSchedules())...)
}

// usable returns the engine's faults, and freezes its set-up.
func (e *Engine) usable() error {
	if late := e.tooLate.Load(); late != nil {
		return *late
	}
	return e.prepare()
}

func (e *Engine) setUp() error {
	e.frozen.Store(true)
	e.Workers = cmp.Or(e.Workers, 256)
	e.Lease = cmp.Or(e.Lease, 15*time.Second)
	if err := e.Validate(); err != nil {
		return err
	}
	e.recipes = map[string]*preparedRecipe{}
	for name, r := range e.added {
		e.recipes[name] = e.prepareRecipe(r)
	}
	e.queues = map[string]*slots{}
	for _, own := range []string{flow.ControlQueue, flow.ReplyQueue, flow.DeadQueue} {
		e.queues[own] = newSlots(own, e.Workers, Limit{})
	}
	for name, limit := range e.limits {
		e.queues[flow.QueuePrefix+name] = newSlots(flow.QueuePrefix+name, max(e.Workers, limit.Concurrency), limit)
	}
	e.prepareSchedules()
	return nil
}
