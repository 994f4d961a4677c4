package recipe

import (
	"context"
	"fmt"
	"time"

	"github.com/subscriber/subscriber/internal/flow"
	"github.com/subscriber/subscriber/store"
)

// Arm stores the schedules and sets the Alarm for the next due time. A program
// that scales to zero calls it as it starts, since nothing else may ever wake it.
func (e *Engine) Arm(ctx context.Context) error {
	if err := e.usable(); err != nil {
		return err
	}
	if err := e.storeSchedules(ctx); err != nil {
		return err
	}
	return e.setAlarm(ctx)
}

// nextDue returns how long it is until this engine has anything to claim, or never.
func (e *Engine) nextDue(ctx context.Context) (time.Duration, error) {
	claimed, err := read(ctx, e.storage, func(ctx context.Context) (store.Claimed, error) {
		return e.storage.store.Claim(ctx, store.Claim{Prefix: flow.QueuePrefix})
	})
	soonest := never
	for queue, next := range claimed.Next {
		if e.isPausedSchedule(ctx, queue) {
			continue
		}
		in := next.In
		if e.queues[queue] == nil {
			in, _ = e.visitIn(ctx, queue, in)
		}
		soonest = min(soonest, in)
	}
	return soonest, err
}

func (e *Engine) setAlarm(ctx context.Context) error {
	if e.Alarm == nil {
		return nil
	}
	ctx = context.WithoutCancel(ctx)
	in, err := e.nextDue(ctx)
	if err != nil || in == never {
		return err
	}
	// What is due and was not claimed is held back by a limit.
	return e.setAlarmIn(ctx, max(in, time.Second))
}

// setCrashAlarm sets an alarm for when this process's leases would end, in case it dies at its work.
func (e *Engine) setCrashAlarm(ctx context.Context) error {
	if e.Alarm == nil {
		return nil
	}
	in, err := e.nextDue(ctx)
	if err != nil || in > e.Lease {
		return err
	}
	return e.setAlarmIn(ctx, e.Lease+time.Second)
}

func (e *Engine) setAlarmIn(ctx context.Context, after time.Duration) error {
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
	if err := e.setAlarmIn(ctx, 2*storeTimeout); err != nil {
		return err
	}
	if err := change(); err != nil {
		return err
	}
	if err := e.setAlarmIn(ctx, after); err != nil {
		e.runner.Log.WarnContext(ctx, "the run may start late", "error", err)
	}
	return nil
}
