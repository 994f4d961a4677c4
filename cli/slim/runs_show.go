package slim

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/subscriber/subscriber/internal/seq"
	"github.com/subscriber/subscriber/internal/text"
	"github.com/subscriber/subscriber/recipe"
)

func (in *invocation) runsShow(ctx context.Context) error {
	_, engine, err := in.openExisting(ctx, forReading)
	if err != nil {
		return err
	}
	s, err := engine.Inspect(ctx, in.args[0])
	if err != nil {
		return err
	}
	dead, err := deadChildren(ctx, engine, s)
	if err != nil {
		return err
	}
	if in.flags.json {
		return in.printJSON(struct {
			recipe.Status
			Dead []recipe.Status `json:"dead_children,omitempty"`
		}{s, dead})
	}
	t := text.NewTable(in.app.Stdout)
	printRun(t, s, dead)
	t.Row()
	printSteps(t, s)
	return t.Flush()
}

// deadChildren returns some of the children that keep a run waiting for a person.
func deadChildren(ctx context.Context, engine *recipe.Engine, s recipe.Status) (dead []recipe.Status, _ error) {
	for _, step := range s.Steps {
		if step.Children == nil || step.Children.States[recipe.Dead] == 0 {
			continue
		}
		for child, err := range seq.Take(engine.List(ctx, recipe.Filter{Family: step.Children.Family, State: recipe.Dead}), 20) {
			if err != nil {
				return nil, err
			}
			dead = append(dead, child)
		}
	}
	return dead, nil
}

// fullState tells a run that is undoing or paused from one that goes forward.
func fullState(s recipe.Status) string {
	state := string(s.State)
	if s.Undoing {
		state += ", undoing"
	}
	if s.Paused {
		state += ", paused"
	}
	return state
}

func printRun(t text.Table, s recipe.Status, dead []recipe.Status) {
	t.Field("ID", s.ID)
	t.Field("Recipe", s.Recipe)
	t.Field("State", fullState(s))
	if s.Wait != nil {
		t.Field("Waits for", waitsFor(s))
	} else {
		t.Field("Due", stamp(s.Due))
	}
	t.Field("Takes signals", strings.Join(s.Signals, ", "))
	t.Field("Key", s.Key)
	if s.Priority > 0 {
		t.Field("Priority", strconv.Itoa(s.Priority))
	}
	t.Field("Deadline", stamp(s.Deadline))
	t.Field("Correlation", s.CorrelationID)
	t.Field("Parent", s.Parent)
	t.Field("Started", stamp(s.Created))
	t.Field("Changed", stamp(s.Updated))
	t.Field("Cause", s.Cause)
	t.Field("Message", string(s.Message))
	for _, e := range s.Events {
		t.Field("Event", fmt.Sprint(stamp(e.Time), " ", e.Kind, " ", e.Step))
	}
	for _, child := range dead {
		t.Field("Dead child", child.ID+": "+brief(child.Cause))
	}
}

func printSteps(t text.Table, s recipe.Status) {
	t.Row("STEP", "STATE", "ATTEMPT", "STARTED", "TOOK", "NOTE")
	for _, step := range s.Steps {
		note := describeChildren(step.Children)
		attempts := attemptRows(step.Attempts, note)
		undos := attemptRows(step.Undo, "")
		if s.Active && s.Step == step.Name {
			current := []string{strconv.Itoa(s.Attempts), stamp(s.Started), "", cmp.Or(note, "in progress")}
			if s.Undoing {
				undos = append(undos, current)
			} else {
				attempts = append(attempts, current)
			}
		}
		if len(attempts) == 0 {
			attempts = [][]string{{"", "", "", note}}
		}
		printAttempts(t, step.Name, step.State, attempts)
		printAttempts(t, "  undo", " ", undos)
	}
}

func attemptRows(attempts []recipe.Attempt, note string) (rows [][]string) {
	for _, a := range attempts {
		rows = append(rows, []string{strconv.Itoa(a.Number), stamp(a.Start), text.Duration(a.Duration), cmp.Or(brief(a.Error), note)})
	}
	return rows
}

func printAttempts(t text.Table, name, state string, rows [][]string) {
	for _, row := range rows {
		t.Row(append([]string{name, state}, row...)...)
		name, state = " ", " "
	}
}

// waitsFor returns the words that follow "waits for" in the description of a run.
func waitsFor(s recipe.Status) string {
	w := s.Wait
	switch w.For {
	case "time":
		return "the time " + stamp(w.Until)
	case "signal":
		if w.Until.IsZero() {
			return "the signal " + w.Signal
		}
		return fmt.Sprintf("the signal %s, until %s", w.Signal, stamp(w.Until))
	case "key":
		if w.Holder == "" {
			return "its key " + s.Key
		}
		return fmt.Sprintf("its key %s, which run %s holds", s.Key, w.Holder)
	case "worker":
		return "a worker that has its step"
	}
	return "its children"
}

// progressOf says in one line how far a run has come.
func progressOf(s recipe.Status) string {
	i := slices.IndexFunc(s.Steps, func(step recipe.StepStatus) bool { return step.Name == s.Step })
	if i < 0 {
		return string(s.State)
	}
	line := fmt.Sprintf("step %d of %d: %s", i+1, len(s.Steps), s.Step)
	switch {
	case s.Steps[i].Children != nil:
		return line + ", " + describeChildren(s.Steps[i].Children)
	case s.Paused:
		return line + ", paused"
	case s.Wait != nil:
		return line + ", waiting for " + waitsFor(s)
	case time.Until(s.Due) > 0:
		return fmt.Sprintf("%s, attempt %d in %s", line, s.Attempts+1, text.Duration(time.Until(s.Due)))
	case !s.Active && time.Since(s.Due) > 2*time.Second:
		return line + ", waiting for a worker"
	}
	return line
}

func describeChildren(c *recipe.Children) string {
	if c == nil {
		return ""
	}
	parts := []string{fmt.Sprintf("%d × %s", c.Total, c.Recipe)}
	for _, state := range recipe.States() {
		if n := c.States[state]; n > 0 {
			parts = append(parts, fmt.Sprint(n, " ", state))
		}
	}
	return strings.Join(parts, ", ")
}
