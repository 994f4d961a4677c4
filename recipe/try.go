package recipe

import (
	"cmp"
	"context"
	"fmt"

	"github.com/subscriber/subscriber"
	"github.com/subscriber/subscriber/store"
)

// Try runs a recipe, and all that it triggers, to the end on a throwaway store.
// Its steps are the real ones, but backoffs, delays and rate limits take no
// time, and nothing is published. It returns what Inspect and Wait would. A run
// that is left waiting for a dead child comes with that child's [ErrDead].
func (e *Engine) Try(ctx context.Context, recipe string, input any, opts ...StartOption) (Status, error) {
	memory := new(store.Memory)
	trial := NewEngine(memory, append(e.opts[:len(e.opts):len(e.opts)], subscriber.WithDeadLetterQueue(nil))...)
	trial.Workers, trial.recipes, trial.faults = e.Workers, e.recipes, e.faults
	trial.aborted = e.aborted
	e.eachStep(func(_ *Recipe, s *StepSpec) { trial.Queue(s.queue, Limit{Concurrency: e.limits[s.queue].Concurrency}) })
	defer trial.stopCommands()

	id, err := trial.Start(ctx, recipe, input, opts...)
	if err == nil {
		err = trial.hurry(ctx, memory)
	}
	if err != nil {
		return Status{}, err
	}
	status, err := trial.Inspect(ctx, id)
	if err != nil {
		return status, err
	}
	if status.State == Waiting {
		for child, err := range trial.List(ctx, Filter{State: Dead}) {
			return status, cmp.Or(err, fmt.Errorf("child %s: %w at step %s: %s", child.ID, ErrDead, child.Step, child.Cause))
		}
	}
	_, err = trial.Wait(ctx, id)
	return status, err
}

// hurry works until no run is at a step, and skips the time in between.
func (e *Engine) hurry(ctx context.Context, memory *store.Memory) error {
	e.sweptAt.Store(1 << 62) // skipping ahead must not purge the result
	for {
		s := e.newShift(ctx)
		err := s.runUntilIdle(0)
		if s.drain(); err != nil || ctx.Err() != nil || e.aborted.Err() != nil {
			return cmp.Or(err, ctx.Err(), errAborted)
		}
		counts, err := e.countStates(ctx, "", Running)
		if err != nil || counts[Running] == 0 {
			return err
		}
		in, _, err := e.nextDue(ctx)
		if err != nil {
			return err
		}
		memory.Advance(max(in, 0))
	}
}
