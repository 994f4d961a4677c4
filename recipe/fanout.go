package recipe

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"strconv"
	"time"

	"github.com/subscriber/subscriber"
	"github.com/subscriber/subscriber/internal/text"
	"github.com/subscriber/subscriber/internal/wake"
	"github.com/subscriber/subscriber/store"
)

const (
	kindPage    = "page"
	stateFrozen = "frozen"
)

func pageID(r *run, page int) string {
	return fmt.Sprint("page:", text.Digest(r.ID), ":", r.Fanout.Nonce, ":", page)
}

// freeze stores a step's messages, and then checkpoints the step. Only after
// that does any child exist, so a step that runs again cannot change the list.
func (w *worker) freeze(spec *StepSpec, out output) {
	r, f := w.run, out.fanout
	f.Step, f.Nonce, f.Since = spec.name, r.Version, r.Updated
	if r.Fanout = f; f.waits() {
		r.Families = append(r.Families, family{spec.name, f.target(), f.Total})
	}
	writes := make([]store.Write, len(out.pages))
	for i, page := range out.pages {
		writes[i].Record = store.Record{ID: pageID(r, i), Kind: kindPage, State: stateFrozen, Parent: r.ID, Data: page}
	}
	for try := 1; firstFailure(w.writer.WriteAll(w.writing, writes)) != nil; try++ {
		if !wake.Sleep(w.writing, storeRetry.Delay(try, nil)) {
			return
		}
	}
	r.passStep()
	r.Cause, r.Attempts, r.Queue = "", 0, controlLane
	w.release(0)
}

// fanOut creates the children that are still missing, and then joins them or goes on.
func (w *worker) fanOut() {
	r, f := w.run, w.run.Fanout
	child := w.recipes[f.target()]
	if child == nil || w.recipe == nil {
		w.unknown(fmt.Sprintf("recipes %q and %q", r.Name, f.target()))
		return
	}
	r.Unknown, r.Cause = time.Time{}, ""
	var err error
	for f.Started < f.Total && err == nil {
		if w.stopping.Err() != nil || !w.holds() {
			w.giveBack(0)
			return
		}
		if err = w.spawn(child); err == nil && !w.checkpoint() {
			return
		}
	}
	if err == nil && r.state() != Waiting {
		err = w.dropPages(w.ctx, r)
	}
	if err == nil && f.waits() {
		err = w.join()
	}
	switch {
	case errors.Is(err, errChildrenLeft):
		w.wait()
	case errors.Is(err, subscriber.ErrRejected):
		w.die(subscriber.ReasonRejected, err)
	case err != nil:
		w.postpone(err)
	default:
		r.Fanout = nil
		w.proceed()
	}
}

// spawn creates the children of the next page, unless they exist.
func (w *worker) spawn(recipe *Recipe) error {
	r, f := w.run, w.run.Fanout
	pages, err := w.get(w.ctx, pageID(r, f.Page))
	if err != nil {
		return err
	}
	if pages[0].Version == 0 {
		return subscriber.Reject(fmt.Errorf("page %d of the fan-out is missing from the store", f.Page))
	}
	var writes []store.Write
	family := familyID(r.id(), f.Step)
	for line := range bytes.Lines(pages[0].Data) {
		input, data, _ := splitMessage(line[:len(line)-1]) // checked before it was frozen
		child := w.runOf(family+"/"+strconv.Itoa(f.Started+len(writes)), recipe, input, data)
		if child.Correlation, child.Trace = r.Correlation, r.Trace; f.waits() {
			child.Parent, child.ParentID = family, r.id()
		} else {
			child.Origin = r.incarnation()
		}
		writes = append(writes, child.write(store.Put, 0))
	}
	results := w.writer.WriteAll(w.ctx, writes)
	w.ring()
	if err := errors.Join(firstFailure(results), w.checkExisting(writes, results)); err != nil {
		return err
	}
	f.Page, f.Started = f.Page+1, f.Started+len(writes)
	return nil
}

// checkExisting makes sure that a child which was there already is ours, from before a crash.
func (w *worker) checkExisting(writes []store.Write, results []error) error {
	var ids []string
	for i, err := range results {
		if errors.Is(err, store.ErrConflict) {
			ids = append(ids, writes[i].ID)
		}
	}
	if ids == nil {
		return nil
	}
	existing, err := w.get(w.ctx, ids...)
	for i, record := range existing {
		r, err := decode(record)
		if err != nil || r.Parent != writes[0].Parent || r.Parent == "" && r.Origin != w.run.incarnation() {
			return subscriber.Reject(fmt.Errorf("another run has taken the child's ID %q", ids[i][len(runPrefix):]))
		}
	}
	return err
}

// incarnation tells a run from a purged one that had its ID, whose triggered runs may be left.
func (r *run) incarnation() string { return strconv.FormatInt(r.Created.UnixMicro(), 10) }

func (e *Engine) dropPages(ctx context.Context, r *run) error {
	for pages, err := range e.consume(ctx, store.Filter{Kind: kindPage, State: stateFrozen, Parent: r.ID}) {
		if err == nil {
			err = e.remove(ctx, pages)
		}
		if err != nil {
			return err
		}
	}
	return nil
}
