package slim

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/subscriber/subscriber/internal/wake"
	"github.com/subscriber/subscriber/recipe"
	"github.com/subscriber/subscriber/store"
)

func (in *invocation) start(ctx context.Context) error {
	b, engine, err := in.openState(ctx, forRuns)
	if err != nil {
		return err
	}
	input, err := in.readBody(ctx, 1)
	if err != nil {
		return err
	}
	opts := []recipe.StartOption{recipe.WithID(in.flags.id), recipe.WithCorrelationID(in.flags.correlationID), recipe.After(in.flags.delay)}
	if b.lacksFile() { // a start that is refused must leave no empty store behind
		if _, err := in.newEngine(in.config, new(store.Memory)).Start(ctx, in.args[0], input, opts...); err != nil {
			return err
		}
	}
	if err := in.createStore(ctx, b); err != nil {
		return err
	}
	started, err := recipe.Declare[[]byte](in.args[0]).Start(ctx, engine, input, opts...)
	if err != nil {
		return err
	}
	id := started.ID
	if started.Existed {
		in.notef("Run %s exists already, and keeps its first input.", id)
	} else if in.flags.wait {
		in.notef("started run %s", id)
	}
	if !in.flags.wait {
		return in.say(id)
	}
	if in.flags.timeout > 0 {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, in.flags.timeout)
		defer cancel()
	}
	stop := in.showRun(ctx, engine, id)
	status, err := engine.Wait(ctx, id)
	stop()
	if status.ID == "" && ctx.Err() != nil {
		return fmt.Errorf("stopped waiting, but run %s goes on: %w", id, err)
	}
	return in.printEnd(status, err)
}

// printEnd prints the final message of a run that is done or has failed.
func (in *invocation) printEnd(status recipe.Status, err error) error {
	if err != nil && !errors.Is(err, recipe.ErrFailed) {
		return err
	}
	return errors.Join(err, in.printBody(append(status.Message, '\n')))
}

// showRun shows a run's progress on a terminal until its result is called.
func (in *invocation) showRun(ctx context.Context, engine *recipe.Engine, id string) (stop func()) {
	p := in.newProgress()
	done := make(chan struct{})
	ctx, cancel := context.WithCancel(ctx)
	go func() {
		defer close(done)
		defer p.clear()
		for p.w != nil && wake.Sleep(ctx, 250*time.Millisecond) {
			if s, err := engine.Inspect(ctx, id); err == nil {
				p.show("%s", progressOf(s))
			}
		}
	}()
	return func() {
		cancel()
		<-done
	}
}
