package deadlist

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"

	"golang.org/x/sync/errgroup"

	"github.com/subscriber/subscriber"
	"github.com/subscriber/subscriber/internal/deadletter"
	"github.com/subscriber/subscriber/recipe"
)

// An Action resolves an entry.
type Action string

// The actions.
const (
	Resend Action = "resend"
	Purge  Action = "purge"
)

// Past returns what became of an entry: "resent" or "purged".
func (a Action) Past() string {
	if a == Resend {
		return "resent"
	}
	return "purged"
}

const (
	maxFailures = 20
	// runsAtOnce lets the writes of many runs share a commit.
	runsAtOnce = 64
)

// A Result counts what became of the entries of a selection.
type Result struct {
	Done     int
	Gone     int     // someone else had resolved them, or they went with their parent
	Foreign  int     // were never selected, since they are not the list's own
	Failed   int     // are still dead, for a cause of their own
	Failures []error // the first of those causes
}

// Seen returns how many selected entries have been dealt with.
func (r Result) Seen() int { return r.Done + r.Gone + r.Failed }

// Do resolves the entry with this ID.
func (l List) Do(ctx context.Context, action Action, id string) error {
	s, err := l.SelectID(ctx, id)
	if err != nil {
		return err
	}
	result, err := l.Apply(ctx, action, s, func(Result) {})
	if result.Gone > 0 {
		return fmt.Errorf("dead letter %q: %w: someone else has just resolved it", id, subscriber.ErrNotFound)
	}
	return errors.Join(append(result.Failures, err)...)
}

// DoAll resolves the list's own entries that match. Its error includes the result's Failures.
func (l List) DoAll(ctx context.Context, action Action, f Filter) (Result, error) {
	s, err := l.Select(ctx, f)
	if err != nil {
		return Result{}, err
	}
	result, err := l.Apply(ctx, action, s, func(Result) {})
	failures := slices.Clone(result.Failures)
	if more := result.Failed - len(failures); more > 0 {
		failures = append(failures, fmt.Errorf("%d more were not %s", more, action.Past()))
	}
	return result, errors.Join(append(failures, err)...)
}

// Apply resolves a selection, oldest first, and calls progress after each entry.
// It goes on past an entry that is refused. The error is that of a queue or the
// store; other queues are not held up by one that fails.
func (l List) Apply(ctx context.Context, action Action, s Selection, progress func(Result)) (Result, error) {
	var mu sync.Mutex
	result := Result{Foreign: s.Foreign}
	report := func(err error) {
		mu.Lock()
		defer mu.Unlock()
		result.count(err)
		progress(result)
	}
	errs := make([]error, len(s.groups)+1)
	var wg sync.WaitGroup
	for i, g := range s.groups {
		wg.Go(func() { errs[i] = l.applyToMessages(ctx, action, g, report) })
	}
	errs[len(s.groups)] = l.applyToRuns(ctx, action, s.runs, report)
	wg.Wait()
	return result, errors.Join(errs...)
}

func (r *Result) count(err error) {
	switch {
	case err == nil:
		r.Done++
	case errors.Is(err, subscriber.ErrNotFound):
		r.Gone++
	default:
		r.Failed++
		if len(r.Failures) < maxFailures {
			r.Failures = append(r.Failures, err)
		}
	}
}

func (l List) applyToMessages(ctx context.Context, action Action, g *group, report func(error)) error {
	switch {
	case action == Purge:
		return deadletter.Purge(ctx, l.Letters.Store, g.refs, report)
	case g.to == nil:
		return g.missing
	}
	return deadletter.Resend(ctx, l.Letters.Store, g.to, g.refs, report)
}

func (l List) applyToRuns(ctx context.Context, action Action, runs []Position, report func(error)) error {
	act := l.Runs.Resend
	if action == Purge {
		act = l.Runs.Purge
	}
	var mu sync.Mutex
	refusals := map[string]error{}
	g, working := errgroup.WithContext(ctx)
	g.SetLimit(runsAtOnce)
	for _, run := range runs {
		if working.Err() != nil {
			break
		}
		g.Go(func() error {
			err := act(ctx, run.ID, recipe.IfUnchanged(run.Time))
			switch {
			case errors.Is(err, recipe.ErrConflict):
				mu.Lock()
				defer mu.Unlock()
				refusals[run.ID] = err
			case err == nil, errors.Is(err, subscriber.ErrNotFound):
				report(err)
			default:
				return err
			}
			return nil
		})
	}
	if err := g.Wait(); err != nil {
		return err
	}
	// These are judged last, since a child that could not be purged may have gone with its parent.
	for _, run := range runs {
		if refusals[run.ID] == nil {
			continue
		}
		now, err := l.Runs.Inspect(ctx, run.ID)
		switch {
		case err != nil && !errors.Is(err, subscriber.ErrNotFound):
			return err
		case err == nil && now.State == recipe.Dead && now.Changed.Equal(run.Time):
			report(refusals[run.ID])
		default:
			report(subscriber.ErrNotFound)
		}
	}
	if len(runs) > 0 {
		return context.Cause(ctx)
	}
	return nil
}
