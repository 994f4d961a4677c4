package recipe

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math"
	"slices"
	"time"

	"github.com/subscriber/subscriber"
	"github.com/subscriber/subscriber/internal/outcome"
	"github.com/subscriber/subscriber/store"
)

// A TryOption shapes a trial. A [StartOption] is one, and so is a [*Recipe] that the tried one triggers by name.
type TryOption interface{ shape(*trial) }

type trial struct {
	engine   *Engine
	memory   *store.Memory
	start    []StartOption
	signals  []timedSignal
	failures map[string]error
}

type timedSignal struct {
	after time.Duration
	name  string
	value any
}

type tryOption func(*trial)

func (o tryOption) shape(t *trial)   { o(t) }
func (o StartOption) shape(t *trial) { t.start = append(t.start, o) }
func (r *Recipe) shape(t *trial)     { t.engine.Add(r) }

// SignalAfter sends the run a signal this long after its start. If the run refuses it, so does Try.
func SignalAfter(d time.Duration, name string, value any) TryOption {
	return tryOption(func(t *trial) { t.signals = append(t.signals, timedSignal{d, name, value}) })
}

// FailStep makes every attempt at the steps with this name return err without being called. An undo is "NAME/undo".
func FailStep(name string, err error) TryOption {
	return tryOption(func(t *trial) { t.failures[stepName(name)] = err })
}

// StartingAt sets the clock that steps read with [Run.Now].
func StartingAt(now time.Time) TryOption {
	return tryOption(func(t *trial) { t.memory.Advance(time.Until(now)) })
}

// Try runs a recipe, and all that it triggers, to the end on a throwaway store.
// Its steps are the real ones, but the clock jumps over sleeps, timeouts and
// backoffs, rate limits do not apply, and nothing is published. It returns what
// Inspect and Wait would. A run that would wait for ever, for a dead child or a
// signal, comes with an error that says so.
func (e *Engine) Try(ctx context.Context, recipe string, input any, opts ...TryOption) (Status, error) {
	t := e.newTrial(opts)
	defer t.engine.stopCommands()
	if err := t.readClock(ctx); err != nil {
		return Status{}, err
	}
	id, err := t.engine.Start(ctx, recipe, input, t.start...)
	if err != nil {
		return Status{}, err
	}
	stopped := t.fastForward(ctx, id)
	status, err := t.engine.Inspect(ctx, id)
	if err := cmp.Or(stopped, err); err != nil {
		return status, err
	}
	if !status.State.Ended() {
		return status, t.whyStuck(ctx, status)
	}
	_, err = t.engine.Wait(ctx, id)
	return status, err
}

func (e *Engine) newTrial(opts []TryOption) *trial {
	t := &trial{memory: new(store.Memory), failures: map[string]error{}}
	t.engine = NewEngine(t.memory, append(slices.Clip(e.options), subscriber.WithDeadLetterQueue(nil))...)
	t.engine.Workers = e.Workers
	t.engine.aborted = e.aborted
	t.engine.faults = slices.Clone(e.faults)
	t.engine.tidiedAt.Store(math.MaxInt64) // jumping ahead must not purge the result
	t.engine.injectFailure = func(label string) error { return t.failures[label] }
	for _, r := range e.added {
		t.engine.Add(r)
	}
	for _, opt := range opts {
		opt.shape(t)
	}
	declare := func(queue string) { t.engine.Queue(queue, Limit{Concurrency: e.limits[queue].Concurrency}) }
	for _, r := range t.engine.added {
		for _, s := range r.named() {
			declare(s.queueName())
			if s.undo != nil {
				declare(s.undoQueueName())
			}
		}
	}
	slices.SortStableFunc(t.signals, func(a, b timedSignal) int { return cmp.Compare(a.after, b.after) })
	return t
}

// fastForward works until nothing more can happen, and jumps over the time in between.
func (t *trial) fastForward(ctx context.Context, id string) error {
	// A recipe that sleeps and then triggers itself would go on for ever.
	const jumpsAfterTheEnd = 100
	e := t.engine
	began := e.now()
	for jumps := 0; jumps < jumpsAfterTheEnd; {
		for len(t.signals) > 0 && e.now().Sub(began) >= t.signals[0].after {
			if _, err := e.Signal(ctx, id, t.signals[0].name, t.signals[0].value); err != nil {
				return err
			}
			t.signals = t.signals[1:]
		}
		s := e.newScheduler(ctx)
		err := s.runUntilIdle(0)
		s.drain()
		if e.aborted.Err() != nil {
			return outcome.ErrAborted
		}
		if err := cmp.Or(err, ctx.Err()); err != nil {
			return err
		}

		jump, err := t.nextJump(ctx, began)
		if err != nil || jump == never {
			return err
		}
		if live, _ := e.isLive(ctx, id); !live {
			jumps++
		}
		t.memory.Advance(max(jump, 0))
		if err := t.readClock(ctx); err != nil {
			return err
		}
	}
	return nil
}

// readClock brings the engine's time up to the store's, which an engine learns only from a claim.
func (t *trial) readClock(ctx context.Context) error {
	_, err := t.engine.storage.claim(ctx, store.Claim{})
	return err
}

// nextJump returns how long it is until a signal or a run is due, or never.
func (t *trial) nextJump(ctx context.Context, began time.Time) (time.Duration, error) {
	jump := never
	if len(t.signals) > 0 {
		jump = t.signals[0].after - t.engine.now().Sub(began)
	}
	// A parent falls due every hour to look at its children. Jumping to that alone would never end.
	for _, state := range []State{Running, Waiting} {
		for run, err := range t.engine.List(ctx, Filter{State: state, Brief: true}) {
			if err != nil {
				return 0, err
			}
			if timeAloneMoves(run) {
				due, err := t.engine.nextDue(ctx)
				return min(jump, due), err
			}
		}
	}
	return jump, nil
}

// timeAloneMoves reports whether a live run will go on, or meet its deadline, if only the clock advances.
func timeAloneMoves(run Status) bool {
	if run.Wait == nil || !run.Wait.Until.IsZero() {
		return true
	}
	return !run.Deadline.IsZero() && !run.Undoing && run.Wait.For != "key"
}

func (t *trial) whyStuck(ctx context.Context, status Status) error {
	for run, err := range t.engine.List(ctx, Filter{Brief: true}) {
		switch {
		case err != nil:
			return err
		case run.State == Dead:
			return fmt.Errorf("child %s: %w at step %s: %s", run.ID, ErrDead, run.Step, run.Cause)
		case run.Wait != nil && run.Wait.For == "signal":
			return fmt.Errorf("run %s waits without a timeout for the signal %q, which nobody sends", run.ID, run.Wait.Signal)
		}
	}
	return errors.New("the run is " + string(status.State) + ", and nothing will make it go on")
}
