package slim

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/subscriber/subscriber/internal/text"
	"github.com/subscriber/subscriber/recipe"
)

func (in *invocation) runsList(ctx context.Context) error {
	_, engine, err := in.openExisting(ctx, forReading)
	if err != nil {
		return err
	}
	f := in.flags
	runs := engine.List(ctx, recipe.Filter{Recipe: f.recipe, State: recipe.State(f.state), Search: f.search, Brief: !f.json})
	return printList(in, runs, []string{"ID", "RECIPE", "STATE", "STEP", "CHANGED", "NOTE"}, func(s recipe.Status) []string {
		note := brief(s.Cause)
		if s.Wait != nil {
			note = "waits for " + waitsFor(s)
		}
		if s.Paused {
			note = "its recipe is paused"
		}
		step := s.Step
		if s.Undoing {
			step += "/undo"
		}
		return []string{s.ID, s.Recipe, string(s.State), step, stamp(s.Changed), note}
	})
}

func (in *invocation) runsCancel(ctx context.Context) error {
	if (in.flags.recipe == "") == (len(in.args) == 0) {
		return usagef("give either IDs or --recipe")
	}
	_, engine, err := in.openExisting(ctx, forRuns)
	if err != nil {
		return err
	}
	var opts []recipe.Option
	if in.flags.noUndo {
		opts = append(opts, recipe.NoUndo())
	}
	if in.flags.recipe == "" {
		return in.eachID("cancelled", func(id string) error { return engine.Cancel(ctx, id, opts...) })
	}
	n, err := engine.CancelRecipe(ctx, in.flags.recipe, opts...)
	// A recipe that the config no longer has can still have runs, so a name counts as mistyped only if no run had it.
	if known := engine.Recipes(); n == 0 && err == nil && !slices.Contains(known, in.flags.recipe) {
		return fmt.Errorf("there is no recipe %q, and no run of one%s", in.flags.recipe, text.Suggest(in.flags.recipe, known))
	}
	return errors.Join(err, in.say("cancelled", n))
}

func (in *invocation) runsSkip(ctx context.Context) error {
	_, engine, err := in.openExisting(ctx, forRuns)
	if err != nil {
		return err
	}
	return in.eachID("skipped a step of", func(id string) error { return engine.Skip(ctx, id) })
}

func (in *invocation) signal(ctx context.Context) error {
	_, engine, err := in.openExisting(ctx, forRuns)
	if err != nil {
		return err
	}
	value, err := in.readBody(ctx, 2)
	if err != nil {
		return err
	}
	run, name := in.args[0], in.args[1]
	first, err := engine.Signal(ctx, run, name, value)
	if err != nil {
		return err
	}
	if !first {
		in.notef("The run had this signal already, and keeps its first value.")
	}
	return in.say("signalled", name, "to", run)
}
