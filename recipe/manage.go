package recipe

import (
	"context"
	"errors"
	"fmt"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/subscriber/subscriber"
	"github.com/subscriber/subscriber/store"
)

// Resend makes a dead run go on from the step that failed, with fresh attempts.
func (e *Engine) Resend(ctx context.Context, id string) error {
	return e.withAlarm(ctx, 0, func() error {
		_, err := e.update(ctx, id, func(r *run) (time.Duration, bool, error) {
			if r.state() != Dead {
				return 0, false, fmt.Errorf("%w: run %q is %s, not dead", ErrConflict, id, r.State)
			}
			// The worker that claims it knows the step's queue, which this engine may not.
			r.State, r.Queue, r.Leased, r.Attempts = string(Running), controlLane, false, 0
			if r.Reason == subscriber.ReasonUnmatched {
				r.Planned = 0 // the operator has chosen to go on without the steps that no worker has
			}
			r.Cause, r.Reason, r.ExitCode, r.Publish, r.Unknown = "", "", 0, false, time.Time{}
			return 0, true, nil
		})
		return err
	})
}

// Cancel ends a run that is not done, with its children. A running step's
// context is cancelled: at once in this process, within seconds in another.
// A parent goes on without a cancelled child.
func (e *Engine) Cancel(ctx context.Context, id string) error {
	_ = e.prepare() // for the lease; faulty recipes are no reason not to cancel
	return e.withAlarm(ctx, 0, func() error {
		r, err := e.cancel(ctx, id)
		if err != nil {
			return err
		}
		return e.wakeParent(ctx, r.ParentID, r.Parent)
	})
}

func (e *Engine) cancel(ctx context.Context, id string) (*run, error) {
	changed := false
	r, err := e.update(ctx, id, func(r *run) (time.Duration, bool, error) {
		switch changed = r.state() != Cancelled; {
		case r.state() == Done:
			return 0, false, fmt.Errorf("%w: run %q is already done", ErrConflict, id)
		case r.Leased && r.state() != Dead: // it counts against its queue's limit until the step has stopped
			r.State = string(Cancelled)
			return e.Lease, changed, nil
		}
		r.Publish = false
		return r.end(Cancelled), changed, nil
	})
	if err != nil {
		return nil, err
	}
	if changed {
		e.mu.Lock()
		if w := e.held[r.ID]; w != nil {
			w.cancel(ErrCancelled)
		}
		e.mu.Unlock()
		e.ended(ctx, r)
	}
	return r, e.cancelChildren(ctx, r)
}

// eachChild calls do for a run's children in these states, a page at a time,
// until none is left. do must take them out of the state.
func (e *Engine) eachChild(ctx context.Context, r *run, states []State, do func(store.Record) error) error {
	for _, f := range r.Families {
		for again := true; again; {
			again = false
			for _, state := range states {
				for page, err := range e.consume(ctx, store.Filter{Kind: kindRun, State: string(state), Parent: familyID(r.id(), f.Step)}) {
					var g errgroup.Group
					for _, child := range page {
						g.Go(func() error { return do(child) })
					}
					if err := errors.Join(err, g.Wait()); err != nil {
						return err
					}
					again = true // one may have moved to a state that was looked at before
				}
			}
		}
	}
	return nil
}

func (e *Engine) cancelChildren(ctx context.Context, r *run) error {
	return e.eachChild(ctx, r, unfinished, func(child store.Record) error {
		_, err := e.cancel(ctx, child.ID[len(runPrefix):])
		if errors.Is(err, ErrConflict) || errors.Is(err, subscriber.ErrNotFound) {
			return nil
		}
		return err
	})
}

// Purge removes a run that has ended, with its children. A child is only
// cancelled, which lets its parent go on, and is removed with it. Runs that are done
// or cancelled are purged by themselves after 14 days.
func (e *Engine) Purge(ctx context.Context, id string) error {
	for {
		r, err := e.load(ctx, id)
		switch {
		case err != nil:
			return err
		case !r.state().Ended():
			return fmt.Errorf("%w: run %q is %s; cancel it first", ErrConflict, id, r.State)
		case r.Reply != nil || r.Publish:
			return fmt.Errorf("%w: run %q has yet to publish its response or dead letter", ErrConflict, id)
		case r.Parent != "":
			return e.Cancel(ctx, id)
		}
		if err := e.erase(ctx, r); !errors.Is(err, store.ErrConflict) {
			return err
		}
	}
}

// erase deletes a run's descendants and then the run, so that a crash leaves no orphans.
func (e *Engine) erase(ctx context.Context, r *run) error {
	err := e.eachChild(ctx, r, States(), func(record store.Record) error {
		return firstFailure([]error{e.eraseRecord(ctx, record)})
	})
	if err == nil && (r.Fanout != nil || r.Parent == "") {
		err = e.dropPages(ctx, r)
	}
	if err != nil {
		return err
	}
	return e.write(ctx, store.Write{Op: store.Delete, Record: r.Record})
}

func (e *Engine) eraseRecord(ctx context.Context, record store.Record) error {
	r, err := decode(record)
	if err != nil {
		return err
	}
	return e.erase(ctx, r)
}

// sweepNowAndThen purges the runs whose time is up, at most once a minute.
func (s *shift) sweepNowAndThen() {
	now, last := time.Now().UnixNano(), s.sweptAt.Load()
	if now-last < int64(time.Minute) || !s.sweptAt.CompareAndSwap(last, now) {
		return
	}
	s.busy.Add(1)
	go func() {
		defer s.done()
		if err := s.sweep(s.stopping); err != nil && s.stopping.Err() == nil {
			s.rt.Log.Warn("cannot purge old runs", "error", err)
		}
	}()
}

func (e *Engine) sweep(ctx context.Context) error {
	for {
		expired, err := ask(ctx, &e.writes, func(ctx context.Context) ([]store.Record, error) {
			return e.store.Claim(ctx, store.Claim{Queue: expiryLane, Max: listPage, Lease: time.Hour})
		})
		var g errgroup.Group
		for _, record := range expired {
			g.Go(func() error { return e.eraseRecord(ctx, record) })
		}
		if err := errors.Join(err, g.Wait()); err != nil || len(expired) < listPage {
			return err
		}
	}
}
