package recipe

import (
	"cmp"
	"context"
	"errors"
	"time"

	"github.com/subscriber/subscriber"
	"github.com/subscriber/subscriber/internal/flow"
	"github.com/subscriber/subscriber/queue"
	"github.com/subscriber/subscriber/store"
)

// This file is what other goroutines do to a worker between its commits.

// renewals is how often a lease is renewed in its own length. That is also how
// a worker learns that its run was cancelled from another process.
const renewals = 8

// renew extends the lease, and looks for a cancel of the run or of one of its ancestors.
func (w *worker) renew(ctx context.Context) (time.Duration, error) {
	start := time.Now()
	run, err := w.extend(ctx)
	if errors.Is(err, queue.ErrLeaseLost) {
		w.logger(&run).Warn("lease lost")
	}
	if err != nil {
		return 0, err
	}
	if stop, _ := w.engine.stopFromAncestors(ctx, &run); stop != nil {
		_, _ = w.engine.command(ctx, run.ID, *stop) // if this fails, the parent's own walk over its children stops the run
	}
	return w.engine.Lease - time.Since(start), nil
}

// extend renews the lease in the store, and returns the run.
func (w *worker) extend(ctx context.Context) (flow.Run, error) {
	w.mu.Lock()
	defer w.mu.Unlock()
	for w.latest().Holder == w.holder {
		run := w.latest()
		renewal := store.Write{Op: store.Renew, Record: store.Record{ID: flow.IDPrefix + run.ID, Version: run.Version}, After: w.engine.Lease}
		err := w.engine.storage.Write(ctx, renewal)[0]
		if !errors.Is(err, store.ErrConflict) {
			return *run, err
		}
		stored, err := w.engine.storage.load(ctx, run.ID)
		if errors.Is(err, subscriber.ErrNotFound) || err == nil && stored.Holder != w.holder {
			return *run, queue.ErrLeaseLost
		}
		if err != nil {
			return *run, err
		}
		w.newer = &stored
		w.stopIfInterrupted(&stored)
	}
	return *w.latest(), nil
}

// notice tells the worker of a change that another goroutine has made to its run.
func (w *worker) notice(run *flow.Run) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if known := w.latest(); run.Version > known.Version && run.Holder == w.holder && known.Holder == w.holder {
		w.newer = run
		w.stopIfInterrupted(run)
	}
}

// latest returns the run as the store is known to have it. The caller holds w.mu.
func (w *worker) latest() *flow.Run { return cmp.Or(w.newer, &w.run) }

// stopIfInterrupted ends the step of a run that was cancelled. The caller holds w.mu.
func (w *worker) stopIfInterrupted(run *flow.Run) {
	if run.Interrupted() {
		w.interrupt(ErrCancelled)
	}
}
