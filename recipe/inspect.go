package recipe

import (
	"cmp"
	"context"
	"slices"
	"strings"
	"time"

	"github.com/subscriber/subscriber/internal/flow"
	"github.com/subscriber/subscriber/internal/splice"
)

// Inspect describes a run with its steps, or returns [subscriber.ErrNotFound].
func (e *Engine) Inspect(ctx context.Context, id string) (Status, error) {
	run, err := e.storage.load(ctx, id)
	if err != nil {
		return Status{}, err
	}
	s := statusOf(&run)
	s.Steps = stepsOf(&run)
	s.Events = eventsOf(&run)
	s.Trail = trailOf(&run)
	for _, name := range signalNames(run.Plan) {
		if run.Find(flow.SignalKept, name) == nil && run.RefusesSignal(name, e.now()) == "" {
			s.Signals = append(s.Signals, name)
		}
	}
	for i, step := range s.Steps {
		if f := run.FamilyOf(step.Name); f != nil {
			children := &Children{Family: run.FamilyID(f.Label), Recipe: f.Recipe, Total: f.Total}
			children.States, err = e.countStates(ctx, children.Family, States()...)
			if err != nil {
				return Status{}, err
			}
			s.Steps[i].Children = children
		}
	}
	if run.Blocked {
		holder, err := read(ctx, e.storage, func(ctx context.Context) (string, error) { return e.storage.store.KeyHolder(ctx, run.StoreKey) })
		if err != nil {
			return Status{}, err
		}
		s.Wait.Holder = strings.TrimPrefix(holder, flow.IDPrefix)
	}
	return s, nil
}

func signalNames(plan *flow.Plan) []string {
	names := slices.Clone(plan.Signals)
	for _, step := range plan.Steps {
		if step.Await {
			names = append(names, step.Name)
		}
	}
	return names
}

// stepsOf describes the planned steps, and then the unrecoverable handler if the run has come to it.
func stepsOf(run *flow.Run) []StepStatus {
	steps := make([]StepStatus, 0, len(run.Plan.Steps)+1) // so that the pointers below stay good
	byName := map[string]*StepStatus{}
	step := func(name string) *StepStatus {
		if byName[name] == nil && len(steps) < cap(steps) {
			steps = append(steps, StepStatus{Name: name, State: "failed"})
			byName[name] = &steps[len(steps)-1]
		}
		return cmp.Or(byName[name], &steps[len(steps)-1]) // a deploy may have renamed the handler
	}
	for i, planned := range run.Plan.Steps {
		step(planned.Name).State = plannedState(run, i)
	}
	for _, failure := range run.Failures {
		s := step(failure.Step)
		attempt := Attempt{failure.Number, time.UnixMicro(failure.Start), time.Duration(failure.Took), failure.Error}
		if failure.Undo {
			s.Undo = append(s.Undo, attempt)
		} else {
			s.Attempts = append(s.Attempts, attempt)
		}
	}
	for i := range run.Log {
		entry := &run.Log[i]
		switch entry.Kind {
		case flow.StepDone, flow.StepUndone, flow.StepSkipped, flow.StepPassed, flow.Joined, flow.SignalTaken:
			step(entry.Step).add(run, entry)
		}
	}
	if run.Step != "" && !run.State.Final() {
		step(run.Step).State = string(stateOf(run))
	}
	for i := range steps {
		if len(steps[i].Output) > 0 {
			steps[i].Output = slices.Concat([]byte("["), steps[i].Output, []byte("]"))
		}
	}
	return steps
}

// plannedState returns the state of a step as the run's position tells it.
func plannedState(run *flow.Run, i int) string {
	stopped := run.Phase != flow.Forward || run.State.Final()
	switch {
	case i < run.Cursor:
		return "done"
	case i == run.Cursor && run.Failure != "":
		return "failed"
	case i == run.Cursor && stopped:
		return "cancelled"
	case stopped:
		return "skipped"
	}
	return "pending"
}

func (s *StepStatus) add(run *flow.Run, entry *flow.Entry) {
	s.Output = splice.Extend(s.Output, run.Appended(entry))
	attempt := Attempt{Number: entry.Attempt, Start: time.UnixMicro(entry.At), Duration: entry.Took}
	switch entry.Kind {
	case flow.StepSkipped, flow.StepPassed:
		s.State = "skipped"
	case flow.StepUndone:
		s.State = "undone"
		if entry.Attempt > 0 {
			s.Undo = append(s.Undo, attempt)
		}
	case flow.StepDone:
		if run.Plan.Index(s.Name) < 0 { // the handler
			s.State = "done"
		}
		if entry.Attempt > 0 {
			s.Attempts = append(s.Attempts, attempt)
		}
	}
}

var eventKinds = map[flow.Kind]string{
	flow.WasResent: "resent", flow.StepPassed: "skipped", flow.UndoPassed: "skipped", flow.WasCancelled: "cancelled", flow.SignalKept: "signalled",
}

func eventsOf(run *flow.Run) (events []Event) {
	for _, entry := range run.Log {
		if kind := eventKinds[entry.Kind]; kind != "" {
			events = append(events, Event{time.UnixMicro(entry.At), kind, entry.Step})
		}
	}
	return events
}

func trailOf(run *flow.Run) (trail []string) {
	var failed []string // the step at which the run turned around or died, unless it has an entry
	if run.Cursor < len(run.Plan.Steps) && (run.Failure != "" || run.State == flow.Dead) {
		name := run.Plan.Steps[run.Cursor].Name
		if run.Find(flow.StepDone, name) == nil {
			failed = []string{name}
		}
	}
	for _, entry := range run.Log {
		switch {
		case entry.Kind == flow.StepUndone:
			trail = append(append(trail, failed...), "undo "+entry.Step)
			failed = nil
		case entry.Kind == flow.StepDone && run.Plan.Index(entry.Step) < 0:
			trail = append(append(trail, failed...), entry.Step)
			failed = nil
		case entry.Kind == flow.StepDone || entry.Kind == flow.SignalTaken:
			trail = append(trail, entry.Step)
		}
	}
	return append(trail, failed...)
}
