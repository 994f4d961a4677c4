package recipe

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"iter"
	"time"

	"github.com/subscriber/subscriber"
	"github.com/subscriber/subscriber/internal/seq"
	"github.com/subscriber/subscriber/internal/storeio"
	"github.com/subscriber/subscriber/store"
)

// A State is where a run is in its life.
type State string

// The states.
const (
	Running   State = "running" // at a step: due for it, in it, or waiting to retry it
	Waiting   State = "waiting" // for its children
	Done      State = "done"
	Dead      State = "dead"
	Cancelled State = "cancelled"
)

// States returns every state.
func States() []State { return []State{Running, Waiting, Done, Dead, Cancelled} }

// Ended reports whether a run in this state does nothing more by itself.
func (s State) Ended() bool { return s != Running && s != Waiting }

// A Status describes a run.
type Status struct {
	ID            string            `json:"id"`
	Recipe        string            `json:"recipe"`
	State         State             `json:"state"`
	Step          string            `json:"step,omitempty"`     // the one it is at, or stopped at
	Attempts      int               `json:"attempts,omitempty"` // at that step
	Active        bool              `json:"active,omitempty"`   // a worker holds it
	Cause         string            `json:"cause,omitempty"`    // why it is dead, or its last attempt failed
	Reason        subscriber.Reason `json:"reason,omitempty"`   // of a dead run
	CorrelationID string            `json:"correlation_id"`
	Parent        string            `json:"parent,omitempty"`
	Created       time.Time         `json:"created"`
	Updated       time.Time         `json:"updated"`
	Due           time.Time         `json:"due,omitzero"` // of its next attempt
	Message       json.RawMessage   `json:"message"`
	Steps         []StepStatus      `json:"steps,omitempty"` // only from Inspect
}

// A StepStatus describes one step of a run.
type StepStatus struct {
	Name string `json:"name"`
	// State is the run's at the step it is at. Before that it is "done", and after it "pending".
	// An unrecoverable step is "failed", and those after it are "skipped".
	State    string    `json:"state"`
	Attempts []Attempt `json:"attempts,omitempty"` // of a very long history, the latest
	Children *Children `json:"children,omitempty"`
}

// An Attempt is one finished call of a step.
type Attempt struct {
	Number   int           `json:"number"`
	Start    time.Time     `json:"start"`
	Duration time.Duration `json:"duration_ns"`
	Error    string        `json:"error,omitempty"`
}

// Children describes the runs that a step waits, or waited, for.
type Children struct {
	Family string        `json:"family"` // for [Filter]; a child's ID is this, a slash and its index
	Recipe string        `json:"recipe"`
	Total  int           `json:"total"`
	States map[State]int `json:"states"`
}

func (r *run) status() Status {
	s := Status{
		ID: r.id(), Recipe: r.Name, State: r.state(), Cause: r.Cause, Reason: r.Reason, CorrelationID: r.Correlation,
		Parent: r.ParentID, Created: r.Created, Updated: r.Updated, Message: r.message(),
	}
	if s.State != Done {
		s.Step, s.Attempts = r.at(), r.Attempts
	}
	if s.State == Dead && r.Leased { // the claim for publishing it is no attempt
		s.Attempts--
	}
	if s.Active = r.Leased && s.State == Running; !r.Leased && s.State == Running {
		s.Due = r.Due
	}
	return s
}

// Inspect describes a run with its steps, or returns [subscriber.ErrNotFound].
func (e *Engine) Inspect(ctx context.Context, id string) (Status, error) {
	r, err := e.load(ctx, id)
	if err != nil {
		return Status{}, err
	}
	attempts, children := map[string][]Attempt{}, map[string]*Children{}
	for encoded := range bytes.Lines(r.history) {
		var line historyLine
		if err := json.Unmarshal(encoded, &line); err != nil {
			return Status{}, fmt.Errorf("the history of run %q is damaged: %w", id, err)
		}
		attempts[line.Step] = append(attempts[line.Step], Attempt{line.Attempt, time.UnixMicro(line.Start), line.Took, line.Error})
	}
	for _, f := range r.Families {
		c := &Children{Family: familyID(id, f.Step), Recipe: f.Recipe, Total: f.Total}
		if c.States, err = e.countStates(ctx, c.Family, States()...); err != nil {
			return Status{}, err
		}
		children[f.Step] = c
	}

	s := r.status()
	add := func(name, state string) {
		if name == s.Step {
			state = string(s.State)
		}
		s.Steps = append(s.Steps, StepStatus{name, state, attempts[name], children[name]})
	}
	for _, name := range splitPlan(r.plan[:r.Cursor]) {
		add(name, "done")
	}
	for i, name := range splitPlan(r.plan[r.Cursor:]) {
		switch {
		case r.Handler == "":
			add(name, "pending")
		case i == 0:
			add(name, "failed")
		default:
			add(name, "skipped")
		}
	}
	if r.Handler != "" {
		add(r.Handler, "done")
	}
	return s, nil
}

// Counts returns how many runs are in each state, children included.
func (e *Engine) Counts(ctx context.Context) (map[State]int, error) {
	return e.countStates(ctx, "", States()...)
}

func (e *Engine) countStates(ctx context.Context, family string, states ...State) (_ map[State]int, err error) {
	counts := map[State]int{}
	for _, state := range states {
		if counts[state], err = e.count(ctx, store.Filter{Kind: kindRun, State: string(state), Parent: family}); err != nil {
			return nil, err
		}
	}
	return counts, nil
}

// A Filter selects runs. Its zero fields select all.
type Filter struct {
	Recipe string
	State  State
	Family string  // the children of one step; see [Children]
	Before *Status // continue after this run of an earlier page; its ID and Created are enough
}

// List yields runs, newest first. An error ends it.
func (e *Engine) List(ctx context.Context, f Filter) iter.Seq2[Status, error] {
	var listings []iter.Seq2[store.Record, error]
	filter := store.Filter{Kind: kindRun, Name: f.Recipe, Parent: f.Family, Limit: listPage}
	if f.Before != nil {
		filter.Before = &store.Record{ID: runPrefix + f.Before.ID, Created: f.Before.Created}
	}
	for _, state := range States() {
		if filter.State = string(state); f.State == "" || f.State == state {
			listings = append(listings, storeio.Walk(ctx, e.store, filter))
		}
	}
	newestFirst := func(a, b store.Record) int { return cmp.Or(b.Created.Compare(a.Created), cmp.Compare(b.ID, a.ID)) }
	return func(yield func(Status, error) bool) {
		if listings == nil {
			yield(Status{}, fmt.Errorf("%w state %q: want one of %v", ErrInvalid, f.State, States()))
		}
		last := ""
		for record, err := range seq.Merge(newestFirst, listings...) {
			var r *run
			if err == nil {
				r, err = decode(record)
			}
			if err != nil {
				yield(Status{}, err)
				return
			}
			// A run that has just changed its state can be in two listings.
			if r.ID != last && !yield(r.status(), nil) {
				return
			}
			last = r.ID
		}
	}
}
