// Package deadlist shows dead messages and dead runs as one list, for the
// command line and the dashboard.
package deadlist

import (
	"context"
	"errors"
	"fmt"
	"iter"
	"slices"

	"github.com/subscriber/subscriber"
	"github.com/subscriber/subscriber/internal/deadletter"
	"github.com/subscriber/subscriber/internal/runner"
	"github.com/subscriber/subscriber/internal/seq"
	"github.com/subscriber/subscriber/internal/storeio"
	"github.com/subscriber/subscriber/recipe"
)

// A List reads one store. Either half may be missing. Its own entries are those
// of the queues in Letters and of the recipes in Runs.
type List struct {
	Letters subscriber.DeadLetters
	Runs    *recipe.Engine
}

// All yields the entries that match, the latest to die first. They are brief:
// without headers, and with only the start of a message's body. An error ends it.
func (l List) All(ctx context.Context, f Filter) iter.Seq2[Entry, error] {
	return l.list(ctx, f, l.owner(), false)
}

// Whole is like All, but its entries are complete.
func (l List) Whole(ctx context.Context, f Filter) iter.Seq2[Entry, error] {
	return l.list(ctx, f, l.owner(), true)
}

func (l List) list(ctx context.Context, f Filter, o owner, whole bool) iter.Seq2[Entry, error] {
	return func(yield func(Entry, error) bool) {
		m := f.matcher()
		name, err := l.indexedName(ctx, m.handler)
		err = errors.Join(f.Check(), err)
		if err != nil {
			yield(Entry{}, err)
			return
		}
		var sources []iter.Seq2[Entry, error]
		if l.Letters.Store != nil {
			sources = append(sources, l.letters(ctx, m, name, f.Before, whole))
		}
		if l.Runs != nil && m.queue == "" {
			filter := recipe.Filter{State: recipe.Dead, Recipe: name, Search: f.Search, Brief: !whole}
			if f.Before != nil {
				filter.Before = &recipe.Status{ID: f.Before.ID, Changed: f.Before.Time}
			}
			runs := seq.Where(l.Runs.List(ctx, filter), func(s recipe.Status) bool { return m.admits(s.Recipe, "", s.Reason, s.Cause) })
			sources = append(sources, seq.Map(runs, ofRun))
		}
		seq.Map(seq.Merge(newestFirst, sources...), o.mark)(yield)
	}
}

func (l List) letters(ctx context.Context, m matcher, name string, before *Position, whole bool) iter.Seq2[Entry, error] {
	listing := deadletter.Listing{Handler: name, Search: m.search, Whole: func(s deadletter.Summary) bool {
		if !m.admitsLetter(s.Letter) {
			return false
		}
		if m.findsIn(s.Letter) {
			return whole
		}
		return s.Cut
	}}
	if before != nil {
		listing.BeforeTime = before.Time
		listing.BeforeID = before.ID
	}
	matches := seq.Where(deadletter.List(ctx, l.Letters.Store, listing), func(s deadletter.Summary) bool {
		return m.admitsLetter(s.Letter) && m.findsIn(s.Letter)
	})
	return seq.Map(matches, func(s deadletter.Summary) Entry { return ofLetter(s, whole) })
}

// indexedName returns name if an entry has it in this very letter case, so that
// the store can filter by it, and otherwise "".
func (l List) indexedName(ctx context.Context, name string) (string, error) {
	if name == "" || !storeio.Storable(name) {
		return "", nil
	}
	n, err := l.count(ctx, name, 1)
	if n == 0 {
		return "", err
	}
	return name, err
}

// Count returns how many entries match, up to limit. It reports the count as
// unknown for a filter that it could apply only by reading every entry.
func (l List) Count(ctx context.Context, f Filter, limit int) (n int, known bool, _ error) {
	m := f.matcher()
	name, err := l.indexedName(ctx, m.handler)
	if err != nil || name != m.handler || m.queue != "" || m.reason != "" || !m.cause.Empty() || !m.search.Empty() {
		return 0, false, err
	}
	n, err = l.count(ctx, name, limit)
	return min(n, limit), err == nil, err
}

func (l List) count(ctx context.Context, name string, limit int) (int, error) {
	var letters, runs int
	var err error
	if l.Letters.Store != nil {
		letters, err = deadletter.Count(ctx, l.Letters.Store, name, limit)
	}
	if l.Runs != nil && err == nil {
		runs, err = l.Runs.Count(ctx, recipe.Filter{State: recipe.Dead, Recipe: name}, limit)
	}
	return letters + runs, err
}

// Get returns one complete entry, or [subscriber.ErrNotFound].
func (l List) Get(ctx context.Context, id string) (Entry, error) {
	if l.Letters.Store != nil {
		summary, err := deadletter.Get(ctx, l.Letters.Store, id)
		if err == nil {
			return l.owner().mark(ofLetter(summary, true)), nil
		}
		if !errors.Is(err, subscriber.ErrNotFound) {
			return Entry{}, err
		}
	}
	if l.Runs != nil {
		run, err := l.Runs.Inspect(ctx, id)
		switch {
		case err == nil && run.State == recipe.Dead:
			return l.owner().mark(ofRun(run)), nil
		case err == nil:
			return Entry{}, fmt.Errorf("%w: run %q is %s, not dead", recipe.ErrConflict, id, run.State)
		case !errors.Is(err, subscriber.ErrNotFound):
			return Entry{}, err
		}
	}
	return Entry{}, fmt.Errorf("dead letter %q: %w", id, subscriber.ErrNotFound)
}

// An owner tells a list's own entries from those of other configs on the store.
type owner struct {
	queues  deadletter.Queues
	recipes []string
}

func (l List) owner() owner {
	d := l.Letters
	o := owner{queues: deadletter.NewQueues(runner.New(runner.Apply(d.Options).Settings).Client, d.Requests, d.Others, d.Responses)}
	if l.Runs != nil {
		o.recipes = l.Runs.Recipes()
	}
	return o
}

func (o owner) mark(e Entry) Entry {
	if e.Kind == Run {
		e.Foreign = !slices.Contains(o.recipes, e.Handler)
	} else {
		e.Foreign = o.queues.For(e.origin(), false) == nil
	}
	return e
}

// origin returns as much of a letter as says which queue it belongs to.
func (e Entry) origin() subscriber.DeadLetter {
	return subscriber.DeadLetter{ID: e.ID, Reason: e.Reason, Queue: e.Queue, Place: e.Place}
}
