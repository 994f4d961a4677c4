package recipe

import (
	"context"
	"errors"
	"fmt"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/subscriber/subscriber/internal/flow"
	"github.com/subscriber/subscriber/store"
)

// Purge removes a run that has ended or is dead, with its children. Nothing is
// undone. A child cannot be purged alone. Runs that have ended are purged by
// themselves after 14 days.
func (e *Engine) Purge(ctx context.Context, id string, opts ...Option) error {
	e.results.take(id) // or a later Wait would still find the run
	changed := applyOptions(opts).changed
	for {
		run, err := e.storage.loadHead(ctx, id)
		switch {
		case err != nil:
			return err
		case !changed.IsZero() && !run.Changed.Equal(changed):
			return fmt.Errorf("%w: run %q has changed meanwhile", ErrConflict, id)
		case run.State.Live():
			return fmt.Errorf("%w: run %q is %s; cancel it first", ErrConflict, id, run.State)
		case run.Family != "":
			return fmt.Errorf(`%w: run %q is a child of %q and goes only with it; resend it, or end it with "runs cancel", which may let its parent go on`, ErrConflict, id, run.ParentID)
		case run.Answer || run.Publish:
			return fmt.Errorf("%w: run %q has yet to publish its response or dead letter", ErrConflict, id)
		}
		if run.State == flow.Dead && len(run.Families) > 0 {
			// Otherwise it could be resent while its children are being removed.
			_, err := e.command(ctx, id, flow.IfUnchanged{Changed: run.Changed, Event: flow.Cancel{NoUndo: true}})
			if err != nil {
				return err
			}
			changed = time.Time{}
			continue
		}
		erase := func() error { return e.erase(ctx, &run) }
		if run.StoreKey != "" {
			err = e.withAlarm(ctx, 0, erase) // the key's next run becomes due
		} else {
			err = erase()
		}
		if !errors.Is(err, store.ErrConflict) {
			return err
		}
	}
}

// erase deletes a run's descendants and then the run, so that a crash leaves no orphans.
func (e *Engine) erase(ctx context.Context, run *flow.Run) error {
	for _, family := range run.Families {
		if err := e.eraseFamily(ctx, run.FamilyID(family.Label)); err != nil {
			return err
		}
	}
	// A step that died before its checkpoint may have left pages that the run does not know of.
	if run.HasPages || run.Family == "" {
		if err := e.dropPages(ctx, run.ID); err != nil {
			return err
		}
	}
	return e.storage.Write(ctx, store.Write{Op: store.Delete, Record: store.Record{ID: flow.IDPrefix + run.ID, Version: run.Version}})[0]
}

func (e *Engine) eraseFamily(ctx context.Context, family string) error {
	// A child may move to a state that was looked at before.
	for again := true; again; {
		again = false
		for _, state := range States() {
			err := e.storage.consume(ctx, runsIn(flow.State(state), family), func(children []store.Record) error {
				again = true
				return e.eraseAll(ctx, children)
			})
			if err != nil {
				return err
			}
		}
	}
	return nil
}

func (e *Engine) eraseAll(ctx context.Context, records []store.Record) error {
	_, err := eachAtOnce(records, func(record store.Record) (bool, error) {
		run, err := flow.DecodeHead(record)
		if err != nil {
			return false, err
		}
		return true, firstFailure([]error{e.erase(ctx, &run)})
	})
	return err
}

// eachAtOnce calls do for many items at a time, so that their writes share commits, and counts those for which it reports true.
func eachAtOnce[T any](items []T, do func(T) (bool, error)) (int, error) {
	var count atomic.Int64
	var g errgroup.Group
	g.SetLimit(listPage)
	for _, item := range items {
		g.Go(func() error {
			counts, err := do(item)
			if counts {
				count.Add(1)
			}
			return err
		})
	}
	err := g.Wait()
	return int(count.Load()), err
}

// purgeExpired removes the runs whose time is up.
func (e *Engine) purgeExpired(ctx context.Context) error {
	for {
		// This bypasses the claimer, which after a lost answer would hand these records to workers.
		ask := store.Ask{Queue: flow.ExpiryQueue, Max: listPage}
		claim := store.Claim{Holder: e.storage.claimer.NewHolder(), Lease: time.Hour, Prefix: flow.ExpiryQueue, Asks: []store.Ask{ask}}
		expired, err := read(ctx, e.storage, func(ctx context.Context) (store.Claimed, error) { return e.storage.store.Claim(ctx, claim) })
		if err != nil || len(expired.Records) == 0 {
			return err
		}
		if err := e.eraseAll(ctx, expired.Records); err != nil {
			return err
		}
	}
}
