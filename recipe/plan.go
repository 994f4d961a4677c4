package recipe

import (
	"bytes"
	"strings"
)

// Each name in a plan ends with a slash, which no name contains.
func joinPlan(names []string) []byte { return []byte(strings.Join(names, "/") + "/") }

func splitPlan(plan []byte) []string {
	return strings.FieldsFunc(string(plan), func(r rune) bool { return r == '/' })
}

// step returns the name of the step that is next, or "" if none is.
func (r *run) step() string {
	switch {
	case r.Recovered:
		return ""
	case r.Handler != "":
		return r.Handler
	}
	name, _, _ := bytes.Cut(r.plan[r.Cursor:], []byte("/"))
	return string(name)
}

// at returns the step that the run is at, as people see it.
func (r *run) at() string {
	if r.Fanout != nil {
		return r.Fanout.Step
	}
	return r.step()
}

func (r *run) passStep() {
	if r.Recovered = r.Handler != ""; !r.Recovered {
		r.Cursor += len(r.step()) + 1
	}
}

// replan follows a deploy that changed the recipe. No step runs twice, none
// that the run still had to do is skipped for having moved, and a new one runs
// if it comes after the step that the run is at.
//
// A step that the recipe lacks was removed if this process was born after the
// plan's. Otherwise it may be new, and replan returns its name and does nothing.
func (r *run) replan(recipe *Recipe, born int64) (unknown string) {
	at := r.at()
	position, known := recipe.index[at]
	if !known || r.Handler != "" || bytes.Equal(r.plan, recipe.plan) {
		return ""
	}
	kept := r.Cursor
	if r.Fanout == nil {
		kept += len(at) + 1
	}
	names, toCome := splitPlan(r.plan[:kept]), map[string]bool{}
	for _, s := range recipe.steps[position+1:] {
		toCome[s.name] = true
	}
	for _, name := range splitPlan(r.plan[kept:]) {
		if _, known := recipe.index[name]; !known && born < r.Planned {
			return name
		}
		toCome[name] = true
	}
	for _, name := range names {
		delete(toCome, name)
	}
	for _, s := range recipe.steps {
		if toCome[s.name] {
			names = append(names, s.name)
		}
	}
	r.plan, r.Planned = joinPlan(names), max(r.Planned, born)
	return ""
}

// spec returns the step that is next, or nil if the recipe has no such step.
func (r *run) spec(recipe *Recipe) *StepSpec {
	if recipe == nil {
		return nil
	}
	if r.Handler != "" {
		return recipe.unrecoverable
	}
	if i, ok := recipe.index[r.step()]; ok {
		return recipe.steps[i]
	}
	return nil
}
