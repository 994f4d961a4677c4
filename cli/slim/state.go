package slim

import (
	"context"
	"errors"
	"slices"

	"github.com/subscriber/subscriber/recipe"
)

// openState opens what the commands on dead letters and runs need. The store may be missing.
func (in *invocation) openState(ctx context.Context, omit ...[]string) (*backEnds, *recipe.Engine, error) {
	if err := in.load(ctx, nil, slices.Concat(serving, slices.Concat(omit...))...); err != nil {
		return nil, nil, err
	}
	if in.config.Store.Type == "memory" {
		return nil, nil, errors.New("store.type is memory, which no other process can see; use try, or the HTTP routes")
	}
	b, err := in.open()
	if err != nil {
		return nil, nil, err
	}
	return b, in.engineOn(in.config, b), b.storeErr
}

// openExisting is openState for a store that must be there.
func (in *invocation) openExisting(ctx context.Context, omit ...[]string) (*backEnds, *recipe.Engine, error) {
	b, engine, err := in.openState(ctx, omit...)
	if err != nil {
		return nil, nil, err
	}
	return b, engine, b.requireStore(ctx)
}

// The parts of a config that a command need not evaluate if it only reads the store, only changes runs, or only changes pauses.
var (
	forReading = slices.Concat(allWork, credentials, []string{"response", "scheduler"})
	forRuns    = slices.Concat(actions, credentials, []string{"handlers", "response", "schedules"})
	forPauses  = slices.Concat(actions, credentials, []string{"response"})
)

// eachID calls do for each operand, also after a failure, and prints done with each that succeeds.
func (in *invocation) eachID(done string, do func(id string) error) (errs error) {
	for _, id := range in.args {
		err := do(id)
		if err == nil {
			err = in.say(done, id)
		}
		errs = errors.Join(errs, err)
	}
	return errs
}
