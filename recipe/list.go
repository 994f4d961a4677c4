package recipe

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"iter"
	"slices"

	"github.com/subscriber/subscriber/internal/flow"
	"github.com/subscriber/subscriber/internal/search"
	"github.com/subscriber/subscriber/internal/seq"
	"github.com/subscriber/subscriber/store"
)

// A Filter selects runs. Its zero fields select all.
type Filter struct {
	Recipe string
	State  State
	Family string  // the children of one step; see [Children]
	Search string  // text in the IDs, the key, the causes or the message, in any letter case
	Before *Status // continue after this run of an earlier page; its ID and Changed are enough
	Brief  bool    // leave the messages out
}

// stored returns the store's filter for each state that f selects.
func (f Filter) stored() ([]store.Filter, error) {
	var filters []store.Filter
	for _, state := range States() {
		if f.State == "" || f.State == state {
			filter := runsIn(flow.State(state), f.Family)
			filter.Name = f.Recipe
			filters = append(filters, filter)
		}
	}
	if filters == nil {
		return nil, fmt.Errorf("%w state %q: want one of %v", ErrInvalid, f.State, States())
	}
	return filters, nil
}

// List yields runs by when their state last changed, newest first. An error ends it.
func (e *Engine) List(ctx context.Context, f Filter) iter.Seq2[Status, error] {
	return func(yield func(Status, error) bool) {
		filters, err := f.stored()
		if err := cmp.Or(err, search.Check(f.Search)); err != nil {
			yield(Status{}, err)
			return
		}
		query := search.New(f.Search)
		var listings []iter.Seq2[store.Record, error]
		for _, filter := range filters {
			filter.Brief = f.Brief && query.Empty()
			if f.Before != nil {
				filter.Before = &store.Record{ID: flow.IDPrefix + f.Before.ID, Changed: f.Before.Changed}
			}
			listings = append(listings, e.storage.walk(ctx, filter))
		}
		newestFirst := func(a, b store.Record) int { return cmp.Or(b.Changed.Compare(a.Changed), cmp.Compare(b.ID, a.ID)) }
		last := ""
		for record, err := range seq.Merge(newestFirst, listings...) {
			if err != nil {
				yield(Status{}, err)
				return
			}
			// A run that has just got its key can be in two listings.
			if record.ID == last || !mentions(&record, query) {
				continue
			}
			last = record.ID
			status, err := listed(record, f.Brief)
			if !yield(status, err) || err != nil {
				return
			}
		}
	}
}

func listed(record store.Record, brief bool) (Status, error) {
	decode := flow.Decode
	if brief {
		decode = flow.DecodeHead
	}
	run, err := decode(record)
	if errors.Is(err, flow.ErrNewer) {
		id := record.ID[len(flow.IDPrefix):]
		return Status{ID: id, Recipe: record.Name, State: State(record.State), Cause: err.Error(), Created: record.Created, Changed: record.Changed}, nil
	}
	status := statusOf(&run)
	if brief {
		status.Message = nil
	}
	return status, err
}

func mentions(record *store.Record, query search.Query) bool {
	if query.Empty() || query.InAny(record.ID[len(flow.IDPrefix):]) {
		return true
	}
	// The stored bytes have all that is searched, and more. Most runs need no decoding.
	if !query.In(record.Data) && !slices.ContainsFunc(record.Log, query.In) {
		return false
	}
	run, err := flow.Decode(*record)
	if err != nil {
		return false
	}
	if run.Reply != nil {
		for name, value := range run.Reply.Headers {
			if query.InAny(name, value) {
				return true
			}
		}
	}
	return query.InAny(run.Correlation, run.Key, run.Cause, run.Failure) || query.In(run.Message())
}
