package flow

import (
	"bytes"
	"slices"
)

// A Plan is the steps of one run: those behind it, and those to come. It is
// stored with the run, so that a deploy can change the recipe under it, and so
// that a process without the recipe can signal or cancel it. It never changes in place.
type Plan struct {
	Steps   []PlannedStep
	Removed []string // the steps that a recipe has said to pass by
	Signals []string // what a process without the steps has declared

	text []byte
}

// A PlannedStep is what a plan keeps of a step.
type PlannedStep struct {
	Name  string
	Await bool
	Undo  bool
	Pivot bool
}

// In a plan's text each name follows one of these marks and ends with a slash, which no name has.
const (
	markPlain     = '-'
	markAwait     = '?'
	markUndo      = '<'
	markAwaitUndo = '&'
	markPivot     = '^' // with no name, after the step that is one
	markRemoved   = '!'
	markSignal    = '+'
)

func newPlan(steps []PlannedStep, removed, signals []string) *Plan {
	p := &Plan{Steps: steps, Removed: removed, Signals: signals}
	add := func(mark byte, name string) { p.text = append(append(append(p.text, mark), name...), '/') }
	for _, s := range steps {
		switch {
		case s.Await && s.Undo:
			add(markAwaitUndo, s.Name)
		case s.Await:
			add(markAwait, s.Name)
		case s.Undo:
			add(markUndo, s.Name)
		default:
			add(markPlain, s.Name)
		}
		if s.Pivot {
			add(markPivot, "")
		}
	}
	for _, name := range removed {
		add(markRemoved, name)
	}
	for _, name := range signals {
		add(markSignal, name)
	}
	return p
}

func parsePlan(text []byte) (*Plan, error) {
	p := &Plan{text: text, Steps: make([]PlannedStep, 0, bytes.Count(text, []byte("/")))}
	for item := range bytes.SplitSeq(text, []byte("/")) {
		if len(item) == 0 {
			continue
		}
		switch mark, name := item[0], string(item[1:]); mark {
		case markRemoved:
			p.Removed = append(p.Removed, name)
		case markSignal:
			p.Signals = append(p.Signals, name)
		case markPlain, markAwait, markUndo, markAwaitUndo:
			p.Steps = append(p.Steps, PlannedStep{Name: name, Await: mark == markAwait || mark == markAwaitUndo, Undo: mark == markUndo || mark == markAwaitUndo})
		case markPivot:
			if len(p.Steps) == 0 {
				return nil, errDamaged
			}
			p.Steps[len(p.Steps)-1].Pivot = true
		default:
			return nil, ErrNewer
		}
	}
	return p, nil
}

// Index returns the position of a step, or -1.
func (p *Plan) Index(name string) int {
	return slices.IndexFunc(p.Steps, func(s PlannedStep) bool { return s.Name == name })
}

func (p *Plan) removes(name string) bool { return slices.Contains(p.Removed, name) }

func (r *Run) setPlan(p *Plan) {
	r.Plan = p
	r.record(Entry{Kind: Planned, Output: p.text})
	if r.Phase == Forward {
		r.Step = r.stepAtCursor()
	}
}

func (r *Run) stepAtCursor() string {
	if r.Cursor < len(r.Plan.Steps) {
		return r.Plan.Steps[r.Cursor].Name
	}
	return ""
}

// follow returns the plan of a run at the cursor after a deploy of the recipe.
// The steps up to the cursor stay. Of those after it none is lost: one that the
// recipe lacks may be from a later deploy than the recipe is. A new step is added
// if it comes after the one that the run is at.
func (p *Plan) follow(recipe *Recipe, cursor int) *Plan {
	behind := p.Steps[:min(cursor+1, len(p.Steps))]
	removed := slices.Concat(p.Removed, slices.DeleteFunc(slices.Clone(recipe.Removed), p.removes))

	planned := make(map[string]int, len(p.Steps))
	position := -1                             // in the recipe, of the last step behind the run that it has
	unknownAfter := map[string][]PlannedStep{} // the steps that the recipe lacks, by the known step before them
	predecessor := ""
	for i, s := range p.Steps {
		planned[s.Name] = i
		at, known := recipe.index[s.Name]
		switch {
		case i < len(behind) && known:
			position = at
		case known:
			predecessor = s.Name
		case i >= len(behind):
			unknownAfter[predecessor] = append(unknownAfter[predecessor], s)
		}
	}

	steps := slices.Concat(behind, unknownAfter[""])
	for at, s := range recipe.plan.Steps {
		i, wasPlanned := planned[s.Name]
		switch {
		case wasPlanned && i < len(behind):
			steps[i] = s.keeping(p.Steps[i])
		case wasPlanned:
			steps = append(append(steps, s.keeping(p.Steps[i])), unknownAfter[s.Name]...)
		case at > position && !slices.Contains(removed, s.Name):
			steps = append(steps, s)
		}
	}
	return newPlan(steps, removed, nil)
}

// keeping returns s with any undo or pivot that the step had before, since the recipe may be the older one.
func (s PlannedStep) keeping(before PlannedStep) PlannedStep {
	s.Undo = s.Undo || before.Undo
	s.Pivot = s.Pivot || before.Pivot
	return s
}
