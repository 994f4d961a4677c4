package recipe

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/subscriber/subscriber"
	"github.com/subscriber/subscriber/internal/flow"
	"github.com/subscriber/subscriber/store"
)

var (
	// ErrDead is returned by Wait when the run is dead.
	ErrDead = errors.New("the run is dead")
	// ErrFailed is returned by Wait when the run was undone, or its unrecoverable handler has run.
	ErrFailed = errors.New("the run failed")
	// ErrCancelled is returned by Wait when the run was cancelled, and is the cause with which its step's context ends.
	ErrCancelled = errors.New("the run was cancelled")
)

// failureOf returns why a run has not succeeded, or nil.
func failureOf(run *flow.Run) error {
	exit := func(kind error, step, cause string) error {
		return &subscriber.ExitError{Code: cmp.Or(run.ExitCode, 1), Cause: fmt.Errorf("%w at step %s: %s", kind, cmp.Or(step, "-"), cause)}
	}
	switch run.State {
	case flow.Dead:
		return exit(ErrDead, run.Label(), run.Cause)
	case flow.Failed:
		return exit(ErrFailed, run.Step, run.Failure)
	case flow.Cancelled:
		return ErrCancelled
	}
	return nil
}

// Wait returns when a run has ended or is dead, in this process or another.
// Unless it is done, the status comes with [ErrFailed], [ErrCancelled] or
// [ErrDead]. A run that waits for a dead child has not ended.
func (e *Engine) Wait(ctx context.Context, id string) (Status, error) {
	ended := e.local.watch(id)
	defer e.local.unwatch(id, ended)
	if status := e.results.take(id); status != nil {
		return *status, nil
	}
	load := e.storage.load
	pause := 10 * time.Millisecond
	timer := time.NewTimer(pause)
	defer timer.Stop()
	for {
		var err error
		if !e.local.atWork(id) { // otherwise its worker in this process reports the end
			var run flow.Run
			run, err = load(ctx, id)
			load = e.loadIfEnded
			if err == nil && !run.State.Live() {
				return statusOf(&run), failureOf(&run)
			}
			if errors.Is(err, subscriber.ErrNotFound) || errors.Is(err, store.ErrRefused) {
				return Status{}, err
			}
		}
		select {
		case run := <-ended:
			return statusOf(run), failureOf(run)
		case <-ctx.Done():
			return Status{}, errors.Join(ctx.Err(), err)
		case <-timer.C:
		}
		pause = min(pause*3/2, 250*time.Millisecond)
		timer.Reset(pause)
	}
}

// loadIfEnded is for polling. It reads the whole of a run only if it has ended, since it may be large.
func (e *Engine) loadIfEnded(ctx context.Context, id string) (flow.Run, error) {
	records, err := e.storage.peek(ctx, flow.IDPrefix+id)
	if err != nil {
		return flow.Run{}, err
	}
	if state := flow.State(records[0].State); state.Live() {
		return flow.Run{State: state}, nil
	}
	return e.storage.load(ctx, id)
}
