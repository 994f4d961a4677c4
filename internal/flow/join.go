package flow

import (
	"fmt"

	"github.com/subscriber/subscriber/internal/splice"
)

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
