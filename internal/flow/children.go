package flow

import (
	"slices"
	"strings"
	"time"
)

const (
	// PageSize is the most children that are created in one go.
	PageSize = 500
	// MaxID is the length of the longest ID that a run can be started with.
	MaxID = 256
	// SequenceKey begins the key of a trigger whose runs nobody waits for.
	SequenceKey = "sequence."
	// SubSequenceKey begins the key of a trigger whose runs are children.
	SubSequenceKey = "sub-sequence."
	// TriggerPrefix begins the name of a recipe that is a named trigger.
	TriggerPrefix = "trigger."

	// Children wake their parent. It also looks by itself this often, in case a wake-up was lost.
	lookAgain = time.Hour
)

// A Fanout is a call's starting of other runs, or the stopping of them. It never changes in place.
type Fanout struct {
	Label   string `json:"step"` // of the call
	Key     string `json:"key,omitempty"`
	Collect bool   `json:"collect,omitzero"`
	Total   int    `json:"total"`
	// Nonce tells its pages from those of an attempt that was never checkpointed.
	Nonce   int64 `json:"nonce,omitzero"`
	Page    int   `json:"page,omitzero"`
	Started int   `json:"started,omitzero"`
	// Recheck means that children have ended since the parent last began to look.
	Recheck bool `json:"recheck,omitzero"`

	// While Stopping, the first Walked children have been told, and Found of them existed.
	Stopping bool `json:"stopping,omitzero"`
	Walked   int  `json:"walked,omitzero"`
	Found    int  `json:"found,omitzero"`
}

// Waits reports whether the run waits for the runs that it starts, which are then its children.
func (f *Fanout) Waits() bool { return f.Stopping || strings.HasPrefix(f.Key, SubSequenceKey) }

// Target returns the name of the recipe that the trigger key starts, or "".
func (f *Fanout) Target() string {
	for _, prefix := range [...]string{SequenceKey, SubSequenceKey} {
		if name, ok := strings.CutPrefix(f.Key, prefix); ok {
			return name
		}
	}
	if strings.HasPrefix(f.Key, TriggerPrefix) {
		return f.Key
	}
	return ""
}

func (m *machine) changeFanout(change func(*Fanout)) {
	f := *m.Fanout
	change(&f)
	m.Fanout = &f
	m.changed = true
}

func (m *machine) changeFamily(label string, change func(*Family)) {
	m.Families = slices.Clone(m.Families)
	change(m.FamilyOf(label))
	m.changed = true
}

// beginFanout notes a call's trigger result, whose messages are already in pages.
func (m *machine) beginFanout(f Fanout) {
	f.Label = m.Label()
	m.Fanout = &f
	m.HasPages = f.Total > 0
	m.used = 0
	m.Cause = ""
	if f.Waits() {
		m.Families = append(slices.Clip(m.Families), Family{Label: f.Label, Recipe: f.Target(), Total: f.Total})
	}
}

// fanOut starts or stops the runs of a call, and then waits for them.
func (m *machine) fanOut() {
	switch f := m.Fanout; {
	case f.Stopping && f.Walked < f.Total:
		m.assign(StopChildren)
	case f.Waits() && m.pastDeadline():
		m.missDeadline()
	case !f.Stopping && f.Started < f.Total:
		m.assign(SpawnPage)
	case m.HasPages:
		m.assign(DropPages)
	case f.Waits():
		m.assign(JoinChildren)
	default:
		m.finishCall()
	}
}

// stopping returns the fan-out that tells a family's children to stop, from the first.
func stopping(family *Family) *Fanout {
	f := &Fanout{Label: family.Label, Total: family.Total, Stopping: true}
	if family.Reach > 0 {
		f.Total = family.Reach
	}
	return f
}

// cutFanoutShort notes how far a fan-out has come that will not go on. A worker
// that died may have created one more page than it recorded.
func (m *machine) cutFanoutShort() {
	if f := m.Fanout; f != nil && f.Waits() && !f.Stopping && f.Started < f.Total {
		m.changeFamily(f.Label, func(family *Family) { family.Reach = min(f.Total, f.Started+PageSize) })
	}
}

// stopOwnChildren is for a run that was cancelled in the middle of a fan-out.
func (m *machine) stopOwnChildren() {
	m.cutFanoutShort()
	family := m.FamilyOf(m.Fanout.Label)
	m.Fanout = nil
	if family != nil && family.Total > 0 {
		m.Fanout = stopping(family)
	}
	m.changed = true
}

// FailsWithChild reports whether a child that failed or was cancelled fails the step that the run is at.
func (r *Run) FailsWithChild(recipe *Recipe) bool {
	if r.Fanout == nil || r.Fanout.Stopping {
		return false
	}
	if step := recipe.step(r.Step); r.Phase == Forward && step != nil && step.OnChildFailure != "" {
		return step.OnChildFailure == FailParent
	}
	return r.Phase != Handling && len(r.Undoable()) > 0
}

// Spawned reports that the runs of the next page exist, or with Cause that they never can.
type Spawned struct {
	Count int
	Cause string
}

func (e Spawned) apply(m *machine) error {
	switch {
	case e.Cause == "":
		m.clearLack()
		m.changeFanout(func(f *Fanout) {
			f.Page++
			f.Started += e.Count
		})
	case !m.Interrupted():
		m.fail(Rejected, failure{cause: e.Cause})
	}
	m.proceed()
	return nil
}

// PagesDropped reports that no page of the run is left.
type PagesDropped struct{}

func (PagesDropped) apply(m *machine) error {
	m.HasPages = false // it needs no write of its own, since dropping them again does no harm
	m.proceed()
	return nil
}

// Walked reports that the children from one index up to another were told to stop. Any process may report it, not only the holder.
type Walked struct{ From, To, Found int }

func (e Walked) apply(m *machine) error {
	if f := m.Fanout; f != nil && f.Stopping && f.Walked == e.From {
		m.changeFanout(func(f *Fanout) {
			f.Walked = e.To
			f.Found += e.Found
		})
		if m.State.Final() && e.To >= f.Total {
			m.Fanout = nil
		}
	}
	if m.mine {
		m.proceed()
	} else if m.changed {
		m.wake()
	}
	return nil
}
