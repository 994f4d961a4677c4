package recipe

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"strconv"

	"github.com/subscriber/subscriber"
	"github.com/subscriber/subscriber/internal/flow"
	"github.com/subscriber/subscriber/internal/health"
	"github.com/subscriber/subscriber/internal/storeio"
	"github.com/subscriber/subscriber/internal/text"
	"github.com/subscriber/subscriber/store"
)

// A fan-out's messages are stored in pages before the step is checkpointed, and
// only then does any child exist. So a step that runs again cannot change the list.
const (
	kindPage    = "page"
	stateFrozen = "frozen"
)

func pageID(runID string, f *flow.Fanout, page int) string {
	return fmt.Sprint("page:", text.Digest(flow.IDPrefix+runID), ":", f.Nonce, ":", page)
}

// storePages waits out an outage of the store, since the step's work is done.
func (w *worker) storePages(run *flow.Run, f *flow.Fanout, pages [][]byte) error {
	ctx := w.scheduler.stages.Settling
	f.Nonce = rand.Int64()
	writes := make([]store.Write, len(pages))
	for i, page := range pages {
		writes[i].Record = store.Record{ID: pageID(run.ID, f, i), Kind: kindPage, State: stateFrozen, Parent: flow.IDPrefix + run.ID}
		writes[i].Append = page
	}
	return health.Outlast(ctx, func() error { return firstFailure(w.engine.storage.Write(ctx, writes...)) })
}

func (e *Engine) dropPages(ctx context.Context, runID string) error {
	pages := store.Filter{Kind: kindPage, State: stateFrozen, Parent: flow.IDPrefix + runID, Brief: true}
	return e.storage.consume(ctx, pages, func(page []store.Record) error { return e.storage.remove(ctx, page) })
}

// spawn creates the runs of the next page, unless they exist.
func (w *worker) spawn(ctx context.Context, parent *flow.Run) (flow.Event, error) {
	e, f := w.engine, parent.Fanout
	target := e.recipes[f.Target()]
	if target == nil {
		return flow.Postponed{Lacks: fmt.Sprintf("recipes %q and %q", parent.Recipe, f.Target())}, nil
	}
	page, err := storeio.Lookup(ctx, e.storage, pageID(parent.ID, f, f.Page))
	if err != nil {
		return nil, err
	}
	if page.Version == 0 {
		return flow.Spawned{Cause: fmt.Sprintf("page %d of the fan-out is missing from the store", f.Page)}, nil
	}
	messages := page.Data // where store format 1 has them
	if len(page.Log) > 0 {
		messages = page.Log[0]
	}

	family := parent.FamilyID(f.Label)
	seed := flow.Seed{Priority: parent.Priority, Head: flow.Head{Correlation: parent.Correlation, Trace: parent.Trace, Origin: originOf(f)}}
	if f.Waits() {
		seed.Family = family
		seed.Head.ParentID = parent.ID
	}
	keyHolders, err := e.keysHeldAbove(ctx, parent, target)
	if err != nil {
		return nil, err
	}
	children := make([]proposal, 0, bytes.Count(messages, []byte("\n")))
	for line := range bytes.Lines(messages) {
		seed.ID = flow.ChildID(family, f.Started+len(children))
		seed.Input, seed.Data, _ = splitMessage(line[:len(line)-1]) // checked before the page was stored
		child := e.newRun(ctx, target, seed, 0)
		if holder := keyHolders[child.run.StoreKey]; holder != "" {
			return flow.Spawned{Cause: fmt.Sprintf("a child would wait for ever for its key %q, which run %q holds until that child has ended", child.run.Key, holder)}, nil
		}
		children = append(children, child)
	}
	displaced, err := e.createMissing(ctx, parent, children)
	switch {
	case err != nil || len(displaced) == 0:
	case f.Waits():
		return flow.Spawned{Cause: fmt.Sprintf("another run has taken the child's ID %q", displaced[0].run.ID)}, nil
	default:
		// A purged run had this ID, and what it triggered is still there.
		for i := range displaced {
			displaced[i].run.ID += "~" + originOf(f)
		}
		_, err = e.createMissing(ctx, parent, displaced)
	}
	return flow.Spawned{Count: len(children)}, err
}

// keysHeldAbove returns the nearest runs that will wait for a fan-out's children, by their keys in the store.
func (e *Engine) keysHeldAbove(ctx context.Context, parent *flow.Run, target *preparedRecipe) (map[string]string, error) {
	const generations = 16 // so that a deep family is not read again for each of its members
	if !parent.Fanout.Waits() || target.recipe.key == nil {
		return nil, nil
	}
	held := map[string]string{}
	run := *parent
	for range generations {
		if run.StoreKey != "" {
			held[run.StoreKey] = run.ID
		}
		if run.ParentID == "" {
			break
		}
		var err error
		run, err = e.storage.loadHead(ctx, run.ParentID)
		if err != nil && !errors.Is(err, subscriber.ErrNotFound) {
			return nil, err
		}
	}
	return held, nil
}

// originOf tells the runs of one fan-out from those of any other.
func originOf(f *flow.Fanout) string { return strconv.FormatInt(f.Nonce, 36) }

// createMissing creates a parent's runs, and returns those whose IDs belong to
// runs that it did not start. Its own are there already if a worker has died.
func (e *Engine) createMissing(ctx context.Context, parent *flow.Run, runs []proposal) (displaced []proposal, _ error) {
	results := e.createAll(ctx, e.storage, runs...)
	var taken []proposal
	var ids []string
	for i, err := range results {
		if errors.Is(err, store.ErrConflict) {
			taken = append(taken, runs[i])
			ids = append(ids, flow.IDPrefix+runs[i].run.ID)
		}
	}
	if err := firstFailure(results); err != nil || len(ids) == 0 {
		return nil, err
	}
	existing, err := e.storage.peek(ctx, ids...)
	format1Origin := strconv.FormatInt(parent.Created.UnixMicro(), 10)
	for i, record := range existing {
		run, _ := flow.DecodeHead(record) // one that cannot be read has no origin
		isChild := record.Parent != "" && record.Parent == taken[i].run.Family
		if !isChild && run.Origin != originOf(parent.Fanout) && run.Origin != format1Origin {
			displaced = append(displaced, taken[i])
		}
	}
	return displaced, err
}
