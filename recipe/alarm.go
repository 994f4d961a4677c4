package recipe

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"time"
)

// nextDue returns how long it is until any run is due, if one is live.
func (e *Engine) nextDue(ctx context.Context) (in time.Duration, live bool, err error) {
	due, err := e.due(ctx)
	if len(due) == 0 {
		return 0, false, err
	}
	return slices.Min(slices.Collect(maps.Values(due))), true, err
}

func (e *Engine) setAlarm(ctx context.Context) error {
	if e.Alarm == nil {
		return nil
	}
	ctx = context.WithoutCancel(ctx)
	in, live, err := e.nextDue(ctx)
	if err != nil || !live {
		return err
	}
	// What is due and was not claimed is held back by a limit.
	return e.schedule(ctx, max(in, time.Second))
}

func (e *Engine) schedule(ctx context.Context, after time.Duration) error {
	ctx, cancel := context.WithTimeout(ctx, storeTimeout)
	defer cancel()
	if err := e.Alarm.Schedule(ctx, after); err != nil {
		return fmt.Errorf("set the alarm: %w", err)
	}
	return nil
}

// withAlarm makes a change that leaves a run due after some time. An alarm is
// set first as well, so that the run is found even if this process dies.
func (e *Engine) withAlarm(ctx context.Context, after time.Duration, change func() error) error {
	if e.Alarm == nil {
		return change()
	}
	if err := e.schedule(ctx, 2*storeTimeout); err != nil {
		return err
	}
	if err := change(); err != nil {
		return err
	}
	if err := e.schedule(ctx, after); err != nil {
		e.rt.Log.WarnContext(ctx, "the run may start late", "error", err)
	}
	return nil
}
