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

// wakeAtRemovedSteps finds the runs that sleep or wait at a step which their
// recipe has removed. After the first look, it reads only those that have begun to wait since.
func (e *Engine) wakeAtRemovedSteps(ctx context.Context) error {
	for name, k := range e.recipes {
		if len(k.recipe.removed) == 0 {
			continue
		}
		since, now := k.removedCheckedAt.Load(), e.now()
		waiting := runsIn(flow.Waiting, "")
		waiting.Name = name
		for record, err := range e.storage.walk(ctx, waiting) {
			if err != nil {
				return err
			}
			if record.Changed.UnixNano() < since {
				break
			}
			if run, err := flow.DecodeHead(record); err != nil || !slices.Contains(k.recipe.removed, run.Step) {
				continue
			}
			_, err := e.command(ctx, record.ID[len(flow.IDPrefix):], flow.Redeployed{})
			if err != nil && !errors.Is(err, subscriber.ErrNotFound) {
				return err
			}
		}
		k.removedCheckedAt.Store(now.Add(-storeTimeout).UnixNano())
	}
	return nil
}
