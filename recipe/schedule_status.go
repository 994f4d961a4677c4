package recipe

import (
	"cmp"
	"context"
	"errors"
	"time"

	"github.com/subscriber/subscriber"
)

// A ScheduleStatus describes a schedule.
type ScheduleStatus struct {
	Name     string    `json:"name"`
	Recipe   string    `json:"recipe"`
	Cron     string    `json:"cron"`
	TimeZone string    `json:"time_zone,omitempty"`
	Next     time.Time `json:"next"`
	Paused   bool      `json:"paused,omitempty"`
	// Overdue is how long ago the earliest tick that has not started a run was due.
	Overdue   time.Duration `json:"overdue_ns,omitempty"`
	LastRun   string        `json:"last_run,omitempty"`
	LastState State         `json:"last_state,omitempty"`
	LastTick  time.Time     `json:"last_tick,omitzero"`
}

// Schedules describes the engine's schedules, in the order in which they were added.
func (e *Engine) Schedules(ctx context.Context) ([]ScheduleStatus, error) {
	if err := e.usable(); err != nil {
		return nil, err
	}
	var all []ScheduleStatus
	now := e.now()
	for _, s := range e.schedules {
		_, state, err := e.loadSchedule(ctx, s.Name)
		if err != nil {
			return nil, err
		}
		status := ScheduleStatus{
			Name: s.Name, Recipe: s.Recipe, Cron: s.Cron, TimeZone: s.TimeZone, Next: e.timetables[scheduleQueuePrefix+s.Name].next(now),
			Paused: e.pauses.Get(ctx).Has(s.Name), LastRun: state.LastRun, LastTick: state.LastTick,
		}
		if missed := cmp.Or(state.Skipped, state.Next); !missed.IsZero() && !status.Paused {
			status.Overdue = max(now.Sub(missed), 0)
		}
		if state.LastRun != "" {
			last, err := e.storage.loadHead(ctx, state.LastRun)
			if err != nil && !errors.Is(err, subscriber.ErrNotFound) {
				return nil, err
			}
			status.LastState = stateOf(&last)
		}
		all = append(all, status)
	}
	return all, nil
}
