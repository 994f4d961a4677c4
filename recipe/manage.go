package recipe

import (
	"context"
	"time"

	"github.com/subscriber/subscriber/internal/flow"
	"github.com/subscriber/subscriber/internal/pause"
)

// An Option narrows a call that changes a run.
type Option func(*changeSettings)

type changeSettings struct {
	noUndo  bool
	changed time.Time
}

func applyOptions(opts []Option) (s changeSettings) {
	for _, opt := range opts {
		opt(&s)
	}
	return s
}

// NoUndo makes a cancel end the run and its children as they are, with nothing undone.
func NoUndo() Option { return func(s *changeSettings) { s.noUndo = true } }

// IfUnchanged makes the call fail with [ErrConflict] unless the run's [Status.Changed] is still this.
func IfUnchanged(changed time.Time) Option { return func(s *changeSettings) { s.changed = changed } }

// act applies an operator's command to a run, and sets the alarm for what may follow.
func (e *Engine) act(ctx context.Context, id string, event flow.Event, opts []Option) (c change, err error) {
	if changed := applyOptions(opts).changed; !changed.IsZero() {
		event = flow.IfUnchanged{Changed: changed, Event: event}
	}
	err = e.withAlarm(ctx, 0, func() error {
		c, err = e.command(ctx, id, event)
		return err
	})
	return c, err
}

// Resend makes a dead run go on from the step or undo that failed, with fresh attempts.
func (e *Engine) Resend(ctx context.Context, id string, opts ...Option) error {
	_, err := e.act(ctx, id, flow.Resend{}, opts)
	return err
}

// Skip passes the step or undo at which a run is dead or waits for a worker that knows it, and records that.
func (e *Engine) Skip(ctx context.Context, id string, opts ...Option) error {
	_, err := e.act(ctx, id, flow.Skip{}, opts)
	return err
}

// Pause holds back the steps of a recipe, the ticks of a schedule or the
// messages of a handler with this name, in every process on the store, until
// Resume. Steps that are running finish, and starts and signals are still taken.
func (e *Engine) Pause(ctx context.Context, name string) error {
	_, err := pause.Change(ctx, e.storage.store, name, true)
	return err
}

// Resume ends a pause.
func (e *Engine) Resume(ctx context.Context, name string) error {
	return e.withAlarm(ctx, time.Second, func() error {
		_, err := pause.Change(ctx, e.storage.store, name, false)
		return err
	})
}
