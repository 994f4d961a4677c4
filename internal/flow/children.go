package flow

import (
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/subscriber/subscriber/internal/splice"
	"github.com/subscriber/subscriber/internal/text"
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

// A Family is the children of one call.
type Family struct {
	Label  string `json:"step"`
	Recipe string `json:"recipe"`
	Total  int    `json:"total"`
	// Reach bounds the indexes of the children that exist, if the fan-out was cut short.
	Reach int  `json:"reach,omitzero"`
	Undo  bool `json:"undo,omitzero"` // one of them has had something to undo
}

// FamilyOf returns the children of a call, or nil.
func (r *Run) FamilyOf(label string) *Family {
	for i := range r.Families {
		if r.Families[i].Label == label {
			return &r.Families[i]
		}
	}
	return nil
}

// FamilyID names the runs that a call has started. Their own IDs add their index to it.
func (r *Run) FamilyID(label string) string {
	id := r.ID
	if len(id) > 2*MaxID { // so that any depth fits
		id = "~" + text.Digest(id)
	}
	return id + "/" + label
}

// ChildID returns the ID of a family's child.
func ChildID(family string, index int) string { return family + "/" + strconv.Itoa(index) }

// familyByID returns the children that have this family ID, or nil.
func (r *Run) familyByID(id string) *Family {
	label, _ := strings.CutPrefix(id, r.FamilyID(""))
	return r.FamilyOf(label)
}

// waitsFor reports whether the family is the one that the run is at.
func (r *Run) waitsFor(family string) bool {
	return r.Fanout != nil && r.FamilyID(r.Fanout.Label) == family
}

// Stops reports whether the run wants the family's children to stop. decided is
// false if it is going forward, so that its own parent has the say.
func (r *Run) Stops(family string) (stops, decided bool) {
	switch {
	case r.State == Cancelled || r.State == Failed, r.Abandoned && r.waitsFor(family):
		return true, true
	case r.Ending == "":
		return false, false
	}
	startedByUndo := r.Phase != Forward && r.waitsFor(family) && !r.Fanout.Stopping
	return !startedByUndo, true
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

// Counted reports how a run's children stand.
type Counted struct {
	Left bool // some have not ended
	// Unsuccessful describes a child that failed or was cancelled, if there is one and that matters.
	Unsuccessful string

	// These are set once none is left.
	Processed int    // done or failed
	Failed    []int  // the indexes of those that failed or were cancelled
	Results   []byte // the inside of the list, with Collect
	Cause     string // why the results cannot be collected
}

func (e Counted) apply(m *machine) error {
	switch {
	case m.Interrupted() || m.Fanout == nil:
	case e.Unsuccessful != "" && m.FailsWithChild(m.env.Recipe):
		m.fail(Rejected, failure{cause: e.Unsuccessful, unrecoverable: true})
	case e.Left && m.Fanout.Recheck:
		m.changeFanout(func(f *Fanout) { f.Recheck = false })
	case e.Left:
		m.park(ControlQueue, lookAgain)
	case m.Fanout.Stopping:
		m.resetProgress()
		m.ChildrenStopped = true
	case e.Cause != "":
		m.fail(Rejected, failure{cause: e.Cause})
	default:
		m.join(e)
	}
	m.proceed()
	return nil
}

func (m *machine) join(e Counted) {
	entry := fmt.Appendf(nil, `{"type":%s,"id":%d`, splice.Quote(m.Fanout.Key+".processed"), e.Processed)
	if len(e.Failed) > 0 {
		indexes, _ := splice.Marshal(e.Failed) // numbers always encode
		entry = fmt.Appendf(entry, `,"failed":%s`, indexes)
	}
	if m.Fanout.Collect {
		entry = fmt.Appendf(entry, `,"results":[%s]`, e.Results)
	}
	entry = append(entry, '}')
	if err := m.Fits(entry); err != nil {
		m.fail(Rejected, failure{cause: err.Error()})
		return
	}
	m.record(Entry{Kind: Joined, Step: m.Step, At: m.env.Now.UnixMicro(), Output: entry})
	m.finishCall()
}

// ChildrenEnded tells a parent that the last of a family has ended, or with
// Unsuccessful that one has failed or was cancelled. The parent then checks for itself.
type ChildrenEnded struct {
	Family       string
	Unsuccessful bool
}

func (e ChildrenEnded) apply(m *machine) error {
	// A process without the recipe cannot know the step's policy.
	matters := !e.Unsuccessful || !m.knowsRecipe() || m.FailsWithChild(m.env.Recipe)
	if matters && m.waitsFor(e.Family) {
		m.lookAtChildren()
	}
	return nil
}

func (m *machine) lookAtChildren() {
	switch {
	case m.Holder != "":
		m.changeFanout(func(f *Fanout) { f.Recheck = true })
	case m.State == Waiting:
		m.wake()
	}
}

// ChildHasUndo tells a parent that a child is about to do something that can be undone.
type ChildHasUndo struct{ Family string }

func (e ChildHasUndo) apply(m *machine) error {
	family := m.familyByID(e.Family)
	if family == nil || family.Undo {
		return nil
	}
	m.changeFamily(family.Label, func(f *Family) { f.Undo = true })
	if m.waitsFor(e.Family) {
		m.lookAtChildren() // a child that has already failed matters from now on
	}
	return nil
}

// ParentTold reports that the parent of an ended run will hear of it.
type ParentTold struct{}

func (ParentTold) apply(m *machine) error {
	m.TellParent = false
	if m.mine {
		m.proceed()
	} else if m.State.Final() {
		m.wake()
	}
	return nil
}
