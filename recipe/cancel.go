package recipe

import (
	"context"
	"errors"
	"fmt"

	"github.com/subscriber/subscriber"
	"github.com/subscriber/subscriber/internal/flow"
	"github.com/subscriber/subscriber/internal/pause"
	"github.com/subscriber/subscriber/internal/wake"
)

// Cancel ends a run, with its children. A running step's context is cancelled:
// at once in this process, and within 3 s in another. A run that has something
// to undo goes on until that is done, and one that has a key until its children have stopped.
// See [Engine.PreviewCancel] for what its parent does.
func (e *Engine) Cancel(ctx context.Context, id string, opts ...Option) error {
	run, err := e.storage.loadHead(ctx, id)
	if err != nil {
		return err
	}
	parentFails, err := e.parentFailsWith(ctx, &run)
	if err != nil {
		return err
	}
	c, err := e.act(ctx, id, flow.Cancel{NoUndo: applyOptions(opts).noUndo, Awaited: parentFails}, opts)
	if err != nil || c.after.State != flow.Cancelled || c.after.Fanout == nil {
		return err
	}
	// Workers would do this too, but there may be none running.
	for pending := []string{id}; len(pending) > 0 && err == nil; pending = pending[1:] {
		err = e.cancelChildren(ctx, pending[0], func(child string) { pending = append(pending, child) })
	}
	return err
}

// cancelChildren stops the children of a cancelled run, and passes those that have children to nested.
func (e *Engine) cancelChildren(ctx context.Context, id string, nested func(id string)) error {
	run, err := e.storage.load(ctx, id)
	for err == nil && run.State == flow.Cancelled && run.Fanout != nil && run.Fanout.Stopping {
		var walked flow.Walked
		walked, err = e.stopChildren(ctx, &run, nested)
		if err == nil {
			var c change
			c, err = e.command(ctx, id, walked)
			run = c.after
		}
	}
	return err
}

// CancelRecipe cancels every run of a recipe that has not ended, and returns how
// many there were. It pauses the recipe meanwhile, so that it also ends one that
// keeps triggering itself.
func (e *Engine) CancelRecipe(ctx context.Context, name string, opts ...Option) (cancelled int, err error) {
	paused, err := pause.Change(ctx, e.storage.store, name, true)
	if err != nil {
		return 0, err
	}
	if paused {
		defer func() { err = errors.Join(err, e.Resume(context.WithoutCancel(ctx), name)) }()
	}
	// A step that had begun before the pause took hold may still start runs.
	for quietRounds := 0; quietRounds < 2; {
		n, err := e.cancelAll(ctx, name, opts)
		cancelled += n
		if err != nil {
			return cancelled, err
		}
		quietRounds++
		if n > 0 {
			quietRounds = 0
		}
		if quietRounds < 2 && !wake.Sleep(ctx, pause.MaxAge) {
			return cancelled, ctx.Err()
		}
	}
	return cancelled, nil
}

func (e *Engine) cancelAll(ctx context.Context, name string, opts []Option) (int, error) {
	noUndo := applyOptions(opts).noUndo
	var ids []string
	for _, state := range unfinished {
		filter := runsIn(state, "")
		filter.Name = name
		for record, err := range e.storage.walk(ctx, filter) {
			if err != nil {
				return 0, err
			}
			if run, err := flow.DecodeHead(record); err == nil && (run.Ending != flow.Cancelled || noUndo) {
				ids = append(ids, run.ID)
			}
		}
	}
	return eachAtOnce(ids, func(id string) (bool, error) {
		err := e.Cancel(ctx, id, opts...)
		if errors.Is(err, ErrConflict) || errors.Is(err, subscriber.ErrNotFound) {
			return false, nil // it has ended meanwhile
		}
		return err == nil, err
	})
}

// A CancelPreview says what cancelling a run would do.
type CancelPreview struct {
	Undo        []string // the steps that would be undone, in that order
	Children    int      // that have not ended, and would be cancelled
	Parent      string   // the run that waits for this one, if any
	ParentFails bool     // its step would fail; otherwise it goes on without this run
}

// PreviewCancel says what Cancel would do now, and changes nothing.
func (e *Engine) PreviewCancel(ctx context.Context, id string) (CancelPreview, error) {
	run, err := e.storage.load(ctx, id)
	if err != nil {
		return CancelPreview{}, err
	}
	cancelled, _, err := flow.Apply(run, flow.Cancel{}, e.env(run.Recipe))
	if err != nil {
		return CancelPreview{}, err
	}
	preview := CancelPreview{Parent: run.ParentID}
	if cancelled.State != flow.Cancelled {
		preview.Undo = cancelled.Undoable()
	}
	if run.Fanout != nil && run.Fanout.Waits() {
		counts, err := e.countStates(ctx, run.FamilyID(run.Fanout.Label), Running, Waiting, Dead)
		if err != nil {
			return preview, err
		}
		preview.Children = counts[Running] + counts[Waiting] + counts[Dead]
	}
	preview.ParentFails, err = e.parentFailsWith(ctx, &run)
	return preview, err
}

// parentFailsWith reports whether cancelling a run would fail the step of its parent.
func (e *Engine) parentFailsWith(ctx context.Context, run *flow.Run) (bool, error) {
	if run.ParentID == "" {
		return false, nil
	}
	parent, err := e.storage.load(ctx, run.ParentID)
	if errors.Is(err, subscriber.ErrNotFound) {
		return false, nil
	}
	if err != nil {
		return false, fmt.Errorf("read its parent: %w", err)
	}
	return parent.FailsWithChild(e.lookUp(parent.Recipe).definition()), nil
}

// stopChildren tells the next page of a run's children to stop, oldest first, as
// workers take them. It passes each that has children of its own to nested, unless that is nil.
func (e *Engine) stopChildren(ctx context.Context, parent *flow.Run, nested func(id string)) (flow.Walked, error) {
	f := parent.Fanout
	walked := flow.Walked{From: f.Walked, To: min(f.Walked+flow.PageSize, f.Total)}
	stop := parent.StopForChildren()
	family := parent.FamilyID(f.Label)
	for from := walked.From; from < walked.To; from += listPage {
		children, err := e.commandAll(ctx, childIDs(family, from, min(from+listPage, walked.To)), family, stop)
		if err != nil {
			return walked, err
		}
		walked.Found += len(children)
		for _, child := range children {
			if nested != nil && child.Fanout != nil {
				nested(child.ID)
			}
		}
	}
	return walked, nil
}
