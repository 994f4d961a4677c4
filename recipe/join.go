package recipe

import (
	"context"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/subscriber/subscriber/internal/flow"
	"github.com/subscriber/subscriber/internal/splice"
	"github.com/subscriber/subscriber/store"
)

var (
	// A child in one of these states keeps its parent waiting.
	unfinished   = []flow.State{flow.Running, flow.Waiting, flow.Dead}
	unsuccessful = []flow.State{flow.Failed, flow.Cancelled}
)

// childIn returns a child in one of these states, or nil.
func (e *Engine) childIn(ctx context.Context, family string, states []flow.State) (*store.Record, error) {
	for _, state := range states {
		if child, err := e.storage.first(ctx, runsIn(state, family)); err != nil || child != nil {
			return child, err
		}
	}
	return nil, nil
}

// countChildren finds out how the children that a run waits for stand.
func (w *worker) countChildren(ctx context.Context, parent *flow.Run) (flow.Event, error) {
	e, f := w.engine, parent.Fanout
	family := parent.FamilyID(f.Label)
	left, err := e.childIn(ctx, family, unfinished)
	if err != nil {
		return nil, err
	}
	counted := flow.Counted{Left: true}
	if left == nil {
		counted, err = e.countEnded(ctx, family, f)
	}
	if err == nil && (len(counted.Failed) > 0 || counted.Left && parent.FailsWithChild(w.recipe.flow)) {
		counted.Unsuccessful, err = e.describeUnsuccessful(ctx, family)
	}
	return counted, err
}

func (e *Engine) describeUnsuccessful(ctx context.Context, family string) (string, error) {
	record, err := e.childIn(ctx, family, unsuccessful)
	if record == nil {
		return "", err
	}
	child, err := flow.DecodeHead(*record)
	if child.State == flow.Cancelled {
		return fmt.Sprintf("child %s was cancelled", child.ID), err
	}
	return fmt.Sprintf("child %s failed: %s", child.ID, child.Failure), err
}

// countEnded counts the children that have ended, and compares that with their total. Finding
// no unfinished child is no proof: one that changes its state can slip past a look at each state in turn.
func (e *Engine) countEnded(ctx context.Context, family string, f *flow.Fanout) (counted flow.Counted, err error) {
	counted.Processed, err = e.storage.count(ctx, runsIn(flow.Done, family))
	if err != nil {
		return counted, err
	}
	ended, expected := counted.Processed, f.Total
	if f.Stopping {
		expected = f.Found
	}
	for i := 0; i < len(unsuccessful) && ended < expected; i++ {
		for child, err := range e.storage.walk(ctx, runsIn(unsuccessful[i], family)) {
			if err != nil {
				return counted, err
			}
			index, _ := strconv.Atoi(child.ID[strings.LastIndexByte(child.ID, '/')+1:])
			counted.Failed = append(counted.Failed, index)
			ended++
			if child.State == string(flow.Failed) {
				counted.Processed++
			}
		}
	}
	slices.Sort(counted.Failed)
	counted.Left = ended < expected
	if f.Collect && !counted.Left {
		err = e.collect(ctx, family, f.Total, &counted)
	}
	return counted, err
}

func (e *Engine) collect(ctx context.Context, family string, total int, into *flow.Counted) error {
	for from := 0; from < total; from += listPage {
		records, err := e.storage.Get(ctx, childIDs(family, from, min(from+listPage, total))...)
		if err != nil {
			return err
		}
		for _, record := range records {
			child, err := flow.Decode(record)
			if err != nil {
				return err
			}
			result := []byte("null")
			if child.State != flow.Cancelled {
				result = child.Data()
			}
			into.Results = splice.Extend(into.Results, result)
		}
		if err := flow.CheckSize(len(into.Results)); err != nil {
			into.Cause = "collecting the children's results: " + err.Error()
			return nil
		}
	}
	return nil
}

// childIDs returns the IDs of the records of some children.
func childIDs(family string, from, to int) (ids []string) {
	for i := from; i < to; i++ {
		ids = append(ids, flow.IDPrefix+flow.ChildID(family, i))
	}
	return ids
}
