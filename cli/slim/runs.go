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
	"github.com/subscriber/subscriber/internal/wake"
	"github.com/subscriber/subscriber/recipe"
	"github.com/subscriber/subscriber/store"
)

func (in *invocation) start(ctx context.Context) error {
	b, engine, err := in.openState(ctx, forRuns)
	if err != nil {
		return err
	}
	input, err := in.readBody(ctx, 1)
	if err != nil {
		return err
	}
	opts := []recipe.StartOption{recipe.WithID(in.flags.id), recipe.WithCorrelationID(in.flags.correlationID), recipe.After(in.flags.delay)}
	if b.lacksFile() { // a start that is refused must leave no empty store behind
		if _, err := in.newEngine(in.config, new(store.Memory)).Start(ctx, in.args[0], input, opts...); err != nil {
			return err
		}
	}
	if err := in.createStore(ctx, b); err != nil {
		return err
	}
	id, err := engine.Start(ctx, in.args[0], input, opts...)
	if err != nil {
		return err
	}
	if !in.flags.wait {
		_, err = fmt.Fprintln(in.app.Stdout, id)
		return err
	}
	in.notef("started run %s", id)
	if in.flags.timeout > 0 {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, in.flags.timeout)
		defer cancel()
	}
	stop := in.showRun(ctx, engine, id)
	status, err := engine.Wait(ctx, id)
	stop()
	if status.ID == "" && ctx.Err() != nil {
		return fmt.Errorf("stopped waiting, but run %s goes on: %w", id, err)
	}
	return in.printEnd(status, err)
}

// printEnd prints the final message of a run that is done.
func (in *invocation) printEnd(status recipe.Status, err error) error {
	if err != nil {
		return err
	}
	return in.printBody(append(status.Message, '\n'))
}

// showRun shows a run's progress on a terminal until its result is called.
func (in *invocation) showRun(ctx context.Context, engine *recipe.Engine, id string) (stop func()) {
	p, done := in.newProgress(), make(chan struct{})
	ctx, cancel := context.WithCancel(ctx)
	go func() {
		defer close(done)
		defer p.clear()
		for p.w != nil && wake.Sleep(ctx, 250*time.Millisecond) {
			if s, err := engine.Inspect(ctx, id); err == nil {
				p.show("%s", describe(s))
			}
		}
	}()
	return func() { cancel(); <-done }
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

func (in *invocation) runsList(ctx context.Context) error {
	state := recipe.State(in.flags.state)
	_, engine, err := in.openExisting(ctx, forReading)
	if err != nil {
		return err
	}
	runs := engine.List(ctx, recipe.Filter{Recipe: in.flags.recipe, State: state})
	return printList(in, runs, []string{"ID", "RECIPE", "STATE", "STEP", "STARTED", "CAUSE"}, func(s recipe.Status) []string {
		return []string{s.ID, s.Recipe, string(s.State), s.Step, stamp(s.Created), brief(s.Cause)}
	})
}

func (in *invocation) runsShow(ctx context.Context) error {
	_, engine, err := in.openExisting(ctx, forReading)
	if err != nil {
		return err
	}
	s, err := engine.Inspect(ctx, in.args[0])
	if err != nil {
		return err
	}
	// The dead children are what a waiting run waits for.
	var dead []recipe.Status
	for _, step := range s.Steps {
		if c := step.Children; c != nil && c.States[recipe.Dead] > 0 {
			for child, err := range seq.Take(engine.List(ctx, recipe.Filter{Family: c.Family, State: recipe.Dead}), 20) {
				if err != nil {
					return err
				}
				dead = append(dead, child)
			}
		}
	}
	if in.flags.json {
		return in.printJSON(struct {
			recipe.Status
			Dead []recipe.Status `json:"dead_children,omitempty"`
		}{s, dead})
	}

	t := newTable(in.app.Stdout)
	for _, f := range [][2]string{
		{"ID", s.ID}, {"Recipe", s.Recipe}, {"State", string(s.State)}, {"Correlation", s.CorrelationID}, {"Parent", s.Parent},
		{"Started", stamp(s.Created)}, {"Changed", stamp(s.Updated)}, {"Cause", s.Cause}, {"Message", string(s.Message)},
	} {
		t.field(f[0], f[1])
	}
	if !s.Due.IsZero() {
		t.field("Due", stamp(s.Due))
	}
	for _, child := range dead {
		t.field("Dead child", child.ID+": "+brief(child.Cause))
	}
	_, err = fmt.Fprintln(t)
	t.row("STEP", "STATE", "ATTEMPT", "STARTED", "TOOK", "NOTE")
	for _, step := range s.Steps {
		if len(step.Attempts) == 0 {
			t.row(step.Name, step.State, "", "", "", children(step.Children))
		}
		for _, a := range step.Attempts {
			t.row(step.Name, step.State, strconv.Itoa(a.Number), stamp(a.Start), text.Duration(a.Duration), cmp.Or(brief(a.Error), children(step.Children)))
			step.Name, step.State = " ", " "
		}
	}
	return errors.Join(err, t.Flush())
}

func (in *invocation) runsCancel(ctx context.Context) error {
	_, engine, err := in.openExisting(ctx, forRuns)
	if err != nil {
		return err
	}
	return in.eachID("cancelled", func(id string) error { return engine.Cancel(ctx, id) })
}
