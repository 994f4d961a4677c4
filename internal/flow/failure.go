package flow

import (
	"fmt"
	"slices"
	"time"
)

// A failure is the reason why a call will not be tried again.
type failure struct {
	cause         string
	exitCode      int
	unrecoverable bool
}

func (m *machine) missDeadline() {
	m.fail(Rejected, failure{cause: "the run passed its deadline, " + m.Deadline.UTC().Format(time.RFC3339), unrecoverable: true})
}

// fail decides what a final failure leads to.
func (m *machine) fail(reason Reason, f failure) {
	handled := f.unrecoverable && m.env.Recipe.Handler != nil
	if m.Phase != Forward || !handled && len(m.undoable(m.tried())) == 0 {
		m.die(reason, f)
		m.Abandoned = f.unrecoverable && m.Fanout != nil
		return
	}
	m.Ending = Failed
	m.Failure = f.cause
	m.ExitCode = f.exitCode
	m.beginUndo()
}

func (m *machine) die(reason Reason, f failure) {
	m.clearLack()
	m.State = Dead
	m.Reason = reason
	m.Cause = f.cause
	m.ExitCode = f.exitCode
	m.Publish = m.env.HasDeadQueue
}

// Undoable returns the steps that a cancel would undo, in that order.
func (r *Run) Undoable() []string {
	if r.Phase != Forward {
		return r.ToUndo
	}
	return r.undoable(r.Used() > 0 || r.Tried || r.Fanout != nil || r.inCall())
}

// inCall reports whether a worker holds the run at a step, which may then be running.
func (r *Run) inCall() bool { return r.Holder != "" && r.State == Running && r.Queue != ControlQueue }

// AtUndoableStep reports whether the step that the run is going forward at has an undo.
func (r *Run) AtUndoableStep() bool {
	return r.Phase == Forward && r.Cursor < len(r.Plan.Steps) && r.Plan.Steps[r.Cursor].Undo
}

// undoable returns the steps since the last pivot that were tried and have an
// undo, or whose children have something to undo. The last comes first.
func (r *Run) undoable(currentTried bool) []string {
	return r.triedSteps(currentTried, func(step PlannedStep, family *Family) bool { return step.Undo || family != nil && family.Undo })
}

// triedSteps returns the names of the tried steps that match, from the last back to the last pivot that is done.
func (r *Run) triedSteps(currentTried bool, matches func(PlannedStep, *Family) bool) (names []string) {
	passedOver := map[string]Kind{}
	for _, e := range r.Log {
		if e.Kind == StepSkipped || e.Kind == StepPassed {
			passedOver[e.Step] = e.Kind
		}
	}
	end := r.Cursor
	if currentTried && r.Cursor < len(r.Plan.Steps) {
		end++
	}
	for i, step := range slices.Backward(r.Plan.Steps[:end]) {
		how, passed := passedOver[step.Name]
		if how != StepSkipped && matches(step, r.FamilyOf(step.Name)) {
			names = append(names, step.Name)
		}
		if step.Pivot && !passed && i < r.Cursor {
			break
		}
	}
	return names
}

// beginUndo turns a run that has failed or was cancelled around.
func (m *machine) beginUndo() {
	// All children are told, since some may still run, and a deploy may have given the others an undo.
	m.ToUndo = m.triedSteps(m.tried(), func(step PlannedStep, family *Family) bool { return step.Undo || family != nil })
	m.cutFanoutShort()
	m.resetProgress()
	m.Unchecked = false
	m.Phase = Undoing
	m.Step = first(m.ToUndo)
}

// undoStep undoes the first of the steps that are left: its children, and then the step itself.
func (m *machine) undoStep() {
	if m.Step == "" {
		m.afterUndo()
		return
	}
	family := m.FamilyOf(m.Step)
	step := m.env.Recipe.step(m.Step)
	switch {
	case family != nil && !m.ChildrenStopped:
		m.Fanout = stopping(family)
		m.changed = true
	case !m.Plan.Steps[m.Plan.Index(m.Step)].Undo:
		if family != nil && family.Undo {
			m.note(StepUndone)
		}
		m.nextCall()
	case step != nil && step.Undo != nil:
		m.call(step.Undo)
	case m.Plan.removes(m.Step):
		m.passOver(UndoPassed)
	default:
		m.leaveToOthers(fmt.Sprintf("the undo of step %q of recipe %q", m.Step, m.Recipe))
	}
}

func (m *machine) afterUndo() {
	handler := m.env.Recipe.Handler
	if handler == nil || m.Ending == Cancelled || m.ByParent {
		m.end(m.Ending)
		return
	}
	m.Phase = Handling
	m.Step = handler.Name
	m.changed = true
}

func (m *machine) runHandler() {
	switch handler := m.env.Recipe.Handler; {
	case handler != nil:
		m.call(handler.Call)
	case slices.Contains(m.env.Recipe.Removed, m.Step):
		m.passOver(StepSkipped)
	default:
		m.leaveToOthers(fmt.Sprintf("step %q of recipe %q", m.Step, m.Recipe))
	}
}

// end gives the run a final state.
func (m *machine) end(state State) {
	m.clearLack()
	m.State = state
	m.Ending = ""
	m.ToUndo = nil
	m.Wait = nil
	m.Reason = ""
	m.Publish = false
	m.TellParent = m.Family != ""
	if state != Done {
		m.Step = m.stepAtCursor()
	}
}

// conclude does what is left for a run that has ended or is dead. The run stays
// due until all of it has worked, so that a crash loses none of it.
func (m *machine) conclude() {
	final := m.State.Final()
	if final && m.Fanout != nil && !m.Fanout.Stopping {
		m.stopOwnChildren()
	}
	if final && m.Fanout == nil {
		m.StoreKey = "" // a dead run keeps its key
	}
	switch {
	case final && m.Fanout != nil:
		m.assign(StopChildren)
	case m.TellParent:
		m.assign(WakeParent)
	case final && m.HasPages:
		m.assign(DropPages)
	case m.Answer:
		m.respond()
	case m.Publish:
		m.publish()
	case !final || m.Family != "":
		m.release("", 0)
	default:
		m.release(ExpiryQueue, Retention)
	}
}

func (m *machine) respond() {
	// A worker of another program on this store has another response queue.
	ours := m.env.ResponseQueue == m.Reply.Queue
	switch {
	case ours || !m.claimed || m.Queue != ReplyQueue:
		m.assignOn(ReplyQueue, SendResponse, false)
	case !m.waitForOthers(fmt.Sprintf("the response queue %q", m.Reply.Queue)):
		m.Answer = false
		m.conclude()
	}
}

func (m *machine) publish() {
	ours := m.env.HasDeadQueue && m.env.Recipe != nil
	switch {
	case ours || !m.claimed || m.Queue != DeadQueue:
		m.assignOn(DeadQueue, PublishDead, false)
	case !m.waitForOthers("the dead-letter queue"):
		m.Publish = false
		m.conclude()
	}
}
