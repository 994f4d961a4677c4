package recipe

import (
	"context"
	"errors"
	"sync"

	"github.com/subscriber/subscriber"
	"github.com/subscriber/subscriber/internal/flow"
)

// A wakeUp is one look at a family, on behalf of all its children that end at
// about the same time in this process. The child that opens it stays due in the
// store until it has looked, so a crash loses no wake-up. The others need no write for that.
type wakeUp struct {
	joined       sync.WaitGroup // the others, until their ends are committed
	unsuccessful bool           // guarded by the families' lock
}

// done says that a child which has joined the wake-up has written. The wake-up may be nil.
func (w *wakeUp) done() {
	if w != nil {
		w.joined.Done()
	}
}

// join returns the open wake-up of a family, or a new one that the caller must close.
func (f *families) join(family string, unsuccessful bool) (shared *wakeUp, isNew bool) {
	f.mu.Lock()
	defer f.mu.Unlock()
	shared = f.wakeUps[family]
	isNew = shared == nil
	if isNew {
		if f.wakeUps == nil {
			f.wakeUps = map[string]*wakeUp{}
		}
		shared = new(wakeUp)
		f.wakeUps[family] = shared
	} else {
		shared.joined.Add(1)
	}
	shared.unsuccessful = shared.unsuccessful || unsuccessful
	return shared, isNew
}

// close waits for those who have joined a wake-up, and reports whether any of them failed or was cancelled.
func (f *families) close(family string, shared *wakeUp) (unsuccessful bool) {
	f.mu.Lock()
	delete(f.wakeUps, family)
	f.mu.Unlock()
	shared.joined.Wait()
	return shared.unsuccessful
}

func (w *worker) wakeParent(child *flow.Run) error {
	mayHaveFailed := true // after a crash, nothing is known of the siblings that counted on this child
	if w.wakeUp != nil {
		mayHaveFailed = w.engine.families.close(child.Family, w.wakeUp)
		w.wakeUp = nil
	}
	return w.engine.wakeParent(w.scheduler.stages.Settling, child, mayHaveFailed)
}

// wakeParent makes a parent due if none of these children seems to be left, or one has not succeeded.
func (e *Engine) wakeParent(ctx context.Context, child *flow.Run, mayHaveFailed bool) error {
	left, err := e.childIn(ctx, child.Family, unfinished)
	if err != nil || left != nil && !mayHaveFailed {
		return err
	}
	_, err = e.command(ctx, child.ParentID, flow.ChildrenEnded{Family: child.Family, Unsuccessful: left != nil})
	if errors.Is(err, subscriber.ErrNotFound) {
		return nil
	}
	return err
}
