package recipe

import (
	"context"
	"errors"
	"slices"

	"github.com/subscriber/subscriber/internal/flow"
	"github.com/subscriber/subscriber/store"
)

// env returns what this engine knows when it applies an event to a run of a recipe.
func (e *Engine) env(recipe string) flow.Env {
	definition := e.lookUp(recipe).definition()
	return flow.Env{
		Now: e.now(), Recipe: definition, Lease: e.Lease,
		ResponseQueue: e.runner.Responses.Name(), HasDeadQueue: e.runner.DeadLetters.Queue != nil,
	}
}

// A change is a run before and after an event.
type change struct{ before, after flow.Run }

// command applies an event to a run that the caller does not hold, and starts over if the run changes meanwhile.
func (e *Engine) command(ctx context.Context, id string, event flow.Event) (change, error) {
	return e.commandWith(ctx, e.storage, id, event, true)
}

// commandWith is command through some records. With announce, this process learns of the change at once.
func (e *Engine) commandWith(ctx context.Context, records store.Records, id string, event flow.Event, announce bool) (change, error) {
	for try := 1; ; try++ {
		before, err := loadFrom(ctx, records, id)
		if err != nil {
			return change{}, err
		}
		after, effects, err := flow.Apply(before, event, e.env(before.Recipe))
		if err != nil || !effects.Write {
			return change{before, after}, err
		}
		err = records.Write(ctx, after.Encode(effects, nil))[0]
		switch {
		case err == nil && announce:
			e.commanded(ctx, &before, &after)
		case errors.Is(err, store.ErrConflict):
			continue
		case waitIfBusy(ctx, err, try):
			continue
		}
		return change{before, after}, err
	}
}

// commandAll applies an event to those of some records that are children of a family, and returns them.
func (e *Engine) commandAll(ctx context.Context, ids []string, family string, event flow.Event) (children []flow.Run, _ error) {
	for len(ids) > 0 {
		records, err := e.storage.Get(ctx, ids...)
		if err != nil {
			return nil, err
		}
		var changes []change
		var writes []store.Write
		for _, record := range slices.DeleteFunc(records, func(r store.Record) bool { return r.Parent != family }) {
			before, err := flow.Decode(record)
			if err != nil {
				return nil, err
			}
			after, effects, err := flow.Apply(before, event, e.env(before.Recipe))
			if err != nil || !effects.Write {
				children = append(children, before)
				continue
			}
			writes = append(writes, after.Encode(effects, nil))
			changes = append(changes, change{before, after})
		}
		results := e.storage.Write(ctx, writes...)
		if err := firstFailure(results); err != nil {
			return nil, err
		}
		ids = nil
		for i := range changes {
			if results[i] != nil {
				ids = append(ids, writes[i].ID)
				continue
			}
			e.commanded(ctx, &changes[i].before, &changes[i].after)
			children = append(children, changes[i].after)
		}
	}
	return children, nil
}

// commanded tells this process of a change that did not come from the run's holder.
func (e *Engine) commanded(ctx context.Context, before, after *flow.Run) {
	if w := e.local.holder(after.ID); w != nil && after.Interrupted() {
		run := *after
		run.Log = slices.Clip(run.Log)
		go w.notice(&run)
	}
	e.committed(ctx, before, after)
}

// committed tells this process of any change of a run.
func (e *Engine) committed(ctx context.Context, before, after *flow.Run) {
	if f := before.Fanout; f != nil && f.Waits() && !after.ByParent {
		family := before.FamilyID(f.Label)
		stopped, _ := before.Stops(family)
		stops, _ := after.Stops(family)
		if stops != stopped || stops && after.NoUndo != before.NoUndo {
			e.announceStop(ctx)
		}
	}
	if after.State != before.State && !after.State.Live() {
		e.noteEnd(ctx, after)
		e.results.keep(after)
		e.local.ended(after)
	}
}
