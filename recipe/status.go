package recipe

import (
	"cmp"
	"encoding/json"
	"time"

	"github.com/subscriber/subscriber"
	"github.com/subscriber/subscriber/internal/flow"
)

// A State is where a run is in its life.
type State string

// The states.
const (
	Running   = State(flow.Running) // at a step or an undo: due for it, in it, or waiting to retry it
	Waiting   = State(flow.Waiting) // for its children, a time, a signal or its key
	Done      = State(flow.Done)
	Failed    = State(flow.Failed) // it was undone, or its unrecoverable handler has run
	Dead      = State(flow.Dead)   // it needs a person
	Cancelled = State(flow.Cancelled)
)

// States returns every state.
func States() []State { return []State{Running, Waiting, Done, Failed, Dead, Cancelled} }

// Ended reports whether a run in this state does nothing more by itself.
func (s State) Ended() bool { return !flow.State(s).Live() }

// A Status describes a run.
type Status struct {
	ID            string            `json:"id"`
	Recipe        string            `json:"recipe"`
	State         State             `json:"state"`
	Step          string            `json:"step,omitempty"`     // the one it is at, or stopped at
	Undoing       bool              `json:"undoing,omitempty"`  // it is at that step's undo
	Paused        bool              `json:"paused,omitempty"`   // the pause of its recipe holds it back
	Attempts      int               `json:"attempts,omitempty"` // at that step
	Active        bool              `json:"active,omitempty"`   // a worker holds it
	Wait          *Wait             `json:"wait,omitempty"`
	Cause         string            `json:"cause,omitempty"`  // why it is dead or failed, or its last attempt did
	Reason        subscriber.Reason `json:"reason,omitempty"` // of a dead run
	CorrelationID string            `json:"correlation_id"`
	Parent        string            `json:"parent,omitempty"`
	Key           string            `json:"key,omitempty"`
	Priority      int               `json:"priority,omitempty"`
	Created       time.Time         `json:"created"`
	Changed       time.Time         `json:"changed"` // its state
	Updated       time.Time         `json:"updated"`
	Started       time.Time         `json:"started,omitzero"` // the attempt in progress
	Due           time.Time         `json:"due,omitzero"`     // its next attempt
	Deadline      time.Time         `json:"deadline,omitzero"`
	Message       json.RawMessage   `json:"message,omitempty"`

	// These are only from Inspect and Try.
	Steps   []StepStatus `json:"steps,omitempty"`
	Signals []string     `json:"signals,omitempty"` // the names that it still takes
	Events  []Event      `json:"events,omitempty"`
	// Trail has the steps in the order in which they finished or failed, and an undo as "undo NAME".
	Trail []string `json:"-"`
}

// A Wait says what a run waits for.
type Wait struct {
	For    string    `json:"for"` // "children", "time", "signal", "key" or "worker"
	Signal string    `json:"signal,omitempty"`
	Until  time.Time `json:"until,omitzero"`
	Holder string    `json:"holder,omitempty"` // the run that has the key; only from Inspect
}

// A StepStatus describes one step of a run.
type StepStatus struct {
	Name string `json:"name"`
	// State is the run's at the step it is at. Otherwise it is "done", "pending", "skipped", "failed" or "undone".
	State    string          `json:"state"`
	Attempts []Attempt       `json:"attempts,omitempty"` // of very many failures, the latest
	Undo     []Attempt       `json:"undo,omitempty"`
	Output   json.RawMessage `json:"output,omitempty"` // a list of what it has appended
	Children *Children       `json:"children,omitempty"`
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

// An Event is something that was done to a run from outside.
type Event struct {
	Time time.Time `json:"time"`
	Kind string    `json:"kind"` // "resent", "skipped", "cancelled" or "signalled"
	Step string    `json:"step,omitempty"`
}

func stateOf(run *flow.Run) State {
	if run.Blocked {
		return Waiting
	}
	return State(run.State)
}

// statusOf describes a run. One that was read without its log has no message.
func statusOf(run *flow.Run) Status {
	s := Status{
		ID: run.ID, Recipe: run.Recipe, State: stateOf(run), Wait: waitOf(run), Reason: subscriber.Reason(run.Reason),
		Cause: cmp.Or(run.Cause, run.Failure), CorrelationID: run.Correlation, Parent: run.ParentID, Key: run.Key, Priority: run.Priority,
		Created: run.Created, Changed: run.Changed, Updated: run.Updated, Deadline: run.Deadline,
	}
	if run.Input != nil {
		s.Message = run.Message()
	}
	if s.State != Done {
		s.Step = run.Step
		s.Attempts = run.Used()
		s.Undoing = run.Phase == flow.Undoing && !run.State.Final()
	}
	if run.Lacks != "" && run.State.Live() {
		s.Cause = "waiting for a worker that knows " + run.Lacks
	}
	switch {
	case s.State != Running:
	case run.SitsOutPause():
		s.Paused = true
	case run.Holder != "":
		s.Active = true
		s.Attempts = run.Attempts
		s.Started = run.Updated
	default:
		s.Due = run.Due
	}
	return s
}

func waitOf(run *flow.Run) *Wait {
	switch {
	case run.Blocked:
		return &Wait{For: "key"}
	case run.State.Live() && run.Lacks != "":
		return &Wait{For: "worker"}
	case run.State != flow.Waiting:
		return nil
	case run.Wait == nil:
		return &Wait{For: "children"}
	case run.Wait.Signal:
		return &Wait{For: "signal", Signal: run.Step, Until: run.Wait.Until}
	}
	return &Wait{For: "time", Until: run.Wait.Until}
}
