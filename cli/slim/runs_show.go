package slim

import (
	"cmp"
	"context"
	"errors"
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
	t := newTable(in.app.Stdout)
	printRun(t, s, dead)
	_, err = fmt.Fprintln(t)
	printSteps(t, s.Steps)
	return errors.Join(err, t.Flush())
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

func printRun(t table, s recipe.Status, dead []recipe.Status) {
	state := string(s.State)
	if s.Undoing {
		state += ", undoing"
	}
	t.field("ID", s.ID)
	t.field("Recipe", s.Recipe)
	t.field("State", state)
	if s.Wait != nil {
		t.field("Waits for", waitsFor(s))
	} else {
		t.field("Due", stamp(s.Due))
	}
	t.field("Takes signals", strings.Join(s.Signals, ", "))
	t.field("Key", s.Key)
	if s.Priority > 0 {
		t.field("Priority", strconv.Itoa(s.Priority))
	}
	t.field("Deadline", stamp(s.Deadline))
	t.field("Correlation", s.CorrelationID)
	t.field("Parent", s.Parent)
	t.field("Started", stamp(s.Created))
	t.field("Changed", stamp(s.Updated))
	t.field("Cause", s.Cause)
	t.field("Message", string(s.Message))
	for _, e := range s.Events {
		t.field("Event", fmt.Sprint(stamp(e.Time), " ", e.Kind, " ", e.Step))
	}
	for _, child := range dead {
		t.field("Dead child", child.ID+": "+brief(child.Cause))
	}
}

func printSteps(t table, steps []recipe.StepStatus) {
	t.row("STEP", "STATE", "ATTEMPT", "STARTED", "TOOK", "NOTE")
	for _, step := range steps {
		if len(step.Attempts) == 0 {
			t.row(step.Name, step.State, "", "", "", children(step.Children))
		}
		printAttempts(t, step.Name, step.State, step.Attempts, children(step.Children))
		printAttempts(t, "  undo", " ", step.Undo, "")
	}
}

func printAttempts(t table, name, state string, attempts []recipe.Attempt, note string) {
	for _, a := range attempts {
		t.row(name, state, strconv.Itoa(a.Number), stamp(a.Start), text.Duration(a.Duration), cmp.Or(brief(a.Error), note))
		name, state = " ", " "
	}
}

// waitsFor completes "waits for".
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

func describe(s recipe.Status) string {
	i := slices.IndexFunc(s.Steps, func(step recipe.StepStatus) bool { return step.Name == s.Step })
	if i < 0 {
		return string(s.State)
	}
	line := fmt.Sprintf("step %d of %d: %s", i+1, len(s.Steps), s.Step)
	switch {
	case s.Steps[i].Children != nil:
		return line + ", " + children(s.Steps[i].Children)
	case s.Wait != nil:
		return line + ", waiting for " + waitsFor(s)
	case time.Until(s.Due) > 0:
		return fmt.Sprintf("%s, attempt %d in %s", line, s.Attempts+1, text.Duration(time.Until(s.Due)))
	case !s.Active && time.Since(s.Due) > 2*time.Second:
		return line + ", waiting for a worker"
	}
	return line
}

func children(c *recipe.Children) string {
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
