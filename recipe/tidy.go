package recipe

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/subscriber/subscriber"
	"github.com/subscriber/subscriber/internal/flow"
)

const tidyEvery = time.Minute

// tidyNowAndThen does the engine's housekeeping in the background, at most once a minute.
func (s *scheduler) tidyNowAndThen() {
	e := s.engine
	now, last := time.Now().UnixNano(), e.tidiedAt.Load()
	if now-last < int64(tidyEvery) || !e.tidiedAt.CompareAndSwap(last, now) {
		return
	}
	s.begin()
	go func() {
		defer s.finish(nil)
		ctx := s.stages.Taking
		err := errors.Join(e.storeSchedules(ctx), e.wakeAtRemovedSteps(ctx), e.purgeExpired(ctx))
		if err != nil && ctx.Err() == nil {
			e.runner.Log.Warn("housekeeping failed, and is tried again in a minute", "error", err)
		}
		s.written.Ring() // a schedule may be due soon
	}()
}

// wakeAtRemovedSteps finds the runs that are not due and are at a step which their recipe
// has removed. After the first look, it reads only those whose state has changed since.
func (e *Engine) wakeAtRemovedSteps(ctx context.Context) error {
	for _, prepared := range e.recipes {
		if len(prepared.recipe.removed) == 0 {
			continue
		}
		since, now := time.Unix(0, prepared.removedCheckedAt.Load()), e.now()
		for _, state := range []flow.State{flow.Waiting, flow.Running} {
			if err := e.wakeRemoved(ctx, prepared.recipe, state, since); err != nil {
				return err
			}
		}
		prepared.removedCheckedAt.Store(now.Add(-storeTimeout).UnixNano())
	}
	return nil
}

func (e *Engine) wakeRemoved(ctx context.Context, recipe *Recipe, state flow.State, since time.Time) error {
	filter := runsIn(state, "")
	filter.Name = recipe.name
	for record, err := range e.storage.walk(ctx, filter) {
		if err != nil || record.Changed.Before(since) {
			return err
		}
		run, err := flow.DecodeHead(record)
		if err != nil || !slices.Contains(recipe.removed, run.Step) {
			continue
		}
		_, err = e.command(ctx, run.ID, flow.Redeployed{})
		if err != nil && !errors.Is(err, subscriber.ErrNotFound) {
			return err
		}
	}
	return nil
}
