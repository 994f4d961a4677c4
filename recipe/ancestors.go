package recipe

import (
	"context"
	"errors"
	"sync"
	"time"

	"github.com/subscriber/subscriber"
	"github.com/subscriber/subscriber/internal/flow"
	"github.com/subscriber/subscriber/internal/wake"
	"github.com/subscriber/subscriber/store"
)

// A cancel reaches a wide or deep family slowly, one page of children at a time.
// So each child also asks its ancestors before a step. The answers are kept until
// some family is stopped, which the version of one record in the store tells.
const (
	stopsRecord = "stops"
	stopsMaxAge = 400 * time.Millisecond
	maxLineages = 50_000
)

// families is what an engine knows of the families whose children it works on.
type families struct {
	mu        sync.Mutex
	wakeUps   map[string]*wakeUp
	lineages  map[lineageKey]*lineage
	stops     int64 // the version of stopsRecord that the lineages are from
	checkedAt time.Time
}

// A lineageKey has the origin too, since a purged run's ID can be used again.
type lineageKey struct{ family, origin string }

// A lineage is what a family's ancestors have said.
type lineage struct {
	loading   wake.Lock
	loaded    bool
	stop      *flow.Stop
	parent    *flow.Run // with only the fields that name its own family
	knowsUndo bool      // all ancestors know that the family has something to undo
}

// stopFromAncestors returns the Stop event for a run whose ancestors have stopped its family, or nil.
func (e *Engine) stopFromAncestors(ctx context.Context, run *flow.Run) (*flow.Stop, error) {
	return e.checkAncestors(ctx, run, false)
}

// checkAncestors is stopFromAncestors before a call. If the call can be undone,
// it first tells the ancestors, who must undo their children from then on.
func (e *Engine) checkAncestors(ctx context.Context, run *flow.Run, undoable bool) (*flow.Stop, error) {
	if run.Family == "" || run.Ending != "" || !run.State.Live() {
		return nil, nil
	}
	if err := e.refreshLineages(ctx); err != nil {
		return nil, err
	}
	l, err := e.lineageOf(ctx, run)
	if err != nil || l.stop != nil || !undoable {
		return l.stop, err
	}
	return nil, e.reportUndo(ctx, run)
}

func (e *Engine) refreshLineages(ctx context.Context) error {
	f := &e.families
	f.mu.Lock()
	now := time.Now()
	fresh := now.Sub(f.checkedAt) < stopsMaxAge
	f.mu.Unlock()
	if fresh {
		return nil
	}
	records, err := e.storage.peek(ctx, stopsRecord)
	if err != nil {
		return err
	}
	f.mu.Lock()
	defer f.mu.Unlock()
	if records[0].Version != f.stops || len(f.lineages) > maxLineages {
		f.lineages = nil
	}
	f.stops = records[0].Version
	f.checkedAt = now
	return nil
}

// announceStop makes every engine ask the ancestors anew. If it fails, the children are still told, only later.
func (e *Engine) announceStop(ctx context.Context) {
	records, err := e.storage.peek(ctx, stopsRecord)
	if err == nil { // a conflict means that someone else has just announced one
		e.storage.Write(ctx, store.Write{Record: store.Record{ID: stopsRecord, Version: records[0].Version}})
	}
	e.families.mu.Lock()
	defer e.families.mu.Unlock()
	e.families.lineages = nil
}

func (f *families) lineage(key lineageKey) *lineage {
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.lineages == nil {
		f.lineages = map[lineageKey]*lineage{}
	}
	if f.lineages[key] == nil {
		f.lineages[key] = &lineage{loading: wake.NewLock()}
	}
	return f.lineages[key]
}

// lineageOf returns what the ancestors of a child say, and asks them if it is not known.
func (e *Engine) lineageOf(ctx context.Context, child *flow.Run) (*lineage, error) {
	l := e.families.lineage(lineageKey{child.Family, child.Origin})
	l.loading.Lock()
	defer l.loading.Unlock()
	if l.loaded {
		return l, nil
	}
	parent, err := e.storage.loadHead(ctx, child.ParentID)
	if err != nil && !errors.Is(err, subscriber.ErrNotFound) {
		return new(lineage), err
	}
	l.parent = &flow.Run{Family: parent.Family, Head: flow.Head{ParentID: parent.ParentID, Origin: parent.Origin}}
	switch stops, decided := parent.Stops(child.Family); {
	case stops:
		l.stop = new(parent.StopForChildren())
	case !decided && parent.Family != "":
		above, err := e.lineageOf(ctx, l.parent)
		if err != nil {
			return new(lineage), err
		}
		l.stop = above.stop
	}
	l.loaded = true
	return l, nil
}

// reportUndo tells a child's ancestors that it has something to undo, unless they know.
func (e *Engine) reportUndo(ctx context.Context, child *flow.Run) error {
	l, err := e.lineageOf(ctx, child)
	if err != nil {
		return err
	}
	l.loading.Lock()
	defer l.loading.Unlock()
	if l.knowsUndo {
		return nil
	}
	if l.parent.Family != "" {
		if err := e.reportUndo(ctx, l.parent); err != nil {
			return err
		}
	}
	_, err = e.command(ctx, child.ParentID, flow.ChildHasUndo{Family: child.Family})
	if err != nil && !errors.Is(err, subscriber.ErrNotFound) {
		return err
	}
	l.knowsUndo = true
	return nil
}
