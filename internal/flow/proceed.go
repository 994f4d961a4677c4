package flow

import (
	"fmt"
	"time"

	"github.com/subscriber/subscriber/internal/splice"
)

// Patience is how long a run waits for a worker that knows its recipe and step.
const Patience = 24 * time.Hour

// proceed moves the run on until it has a task for its holder or is released.
// It is the flowchart: each case below does one of those, or changes the run so that another case applies.
func (m *machine) proceed() {
	for m.task == NoTask && !m.moved {
		switch {
		case !m.State.Live():
			m.conclude()
		case m.Ending != "" && m.Phase == Forward:
			m.beginUndo()
		case !m.knowsRecipe():
			m.leaveToOthers(fmt.Sprintf("recipe %q", m.Recipe))
		case m.Unchecked:
			m.assign(CheckInput)
		case m.Fanout != nil:
			m.fanOut()
		case m.Phase == Undoing:
			m.undoStep()
		case m.Phase == Handling:
			m.runHandler()
		case m.Step == "":
			m.end(Done)
		case m.pastDeadline():
			m.missDeadline()
		default:
			m.forwardStep()
		}
	}
}

func (m *machine) forwardStep() {
	step := m.env.Recipe.step(m.Step)
	switch {
	case m.Plan.removes(m.Step):
		m.passOver(StepSkipped)
	case step == nil:
		m.leaveToOthers(fmt.Sprintf("step %q of recipe %q", m.Step, m.Recipe))
	case step.Consider && !m.Considered:
		m.assign(ConsiderStep)
	case step.Call != nil:
		m.call(step.Call)
	case step.Await:
		m.await(step)
	default:
		m.sleep(step)
	}
}

// call sends the run to the queue of a step, an undo or a handler, and there has it called.
func (m *machine) call(c *Call) {
	m.resume()
	switch {
	case !c.Retry.Allows(m.used + 1):
		m.noAttemptLeft()
	case m.env.Paused && m.Version > 0:
		m.release(PausedPrefix+m.Recipe, 0)
	case m.SitsOutPause():
		m.release(c.Queue, 0)
		m.after = -1 // due from its creation, so that the resumed runs keep their order
	default:
		m.assignOn(c.Queue, MakeCall, m.env.Stay)
	}
}

// noAttemptLeft handles a last attempt that never reported back. Its worker may
// only have been cut off from the store, so it is given time to say what happened.
func (m *machine) noAttemptLeft() {
	if !m.AwaitsReport {
		m.AwaitsReport = true
		m.release(ControlQueue, m.env.Lease/3)
		return
	}
	m.fail(Exhausted, failure{cause: fmt.Sprintf("its worker died or lost the lease during attempt %d", m.used)})
}

func (m *machine) sleep(step *Step) {
	if m.Wait == nil || m.Wait.Signal {
		m.Wait = &Wait{Until: m.env.Now.Add(step.Duration)}
	}
	if m.env.Now.Before(m.Wait.Until) {
		m.park(ControlQueue, m.Wait.Until.Sub(m.env.Now))
		return
	}
	m.note(StepDone)
	m.finishCall()
}

func (m *machine) await(step *Step) {
	if m.Find(SignalKept, m.Step) != nil {
		m.note(SignalTaken)
		m.finishCall()
		return
	}
	if m.Wait == nil || !m.Wait.Signal {
		m.Wait = &Wait{Signal: true}
		if step.Duration > 0 {
			m.Wait.Until = m.env.Now.Add(step.Duration)
		}
	}
	switch {
	case m.Wait.Until.IsZero():
		m.park("", 0)
	case m.env.Now.Before(m.Wait.Until):
		m.park(ControlQueue, m.Wait.Until.Sub(m.env.Now))
	case step.Optional:
		entry := fmt.Appendf(nil, `{"type":%s,"timed_out":true}`, splice.Quote(signalType+m.Step))
		m.record(Entry{Kind: StepDone, Step: m.Step, At: m.env.Now.UnixMicro(), Output: entry})
		m.finishCall()
	default:
		m.fail(Rejected, failure{cause: fmt.Sprintf("timed out waiting for the signal %q", m.Step), unrecoverable: true})
	}
}

// park makes the run wait, at no cost until it is due or woken.
func (m *machine) park(queue string, after time.Duration) {
	m.clearLack()
	m.State = Waiting
	m.release(queue, after)
}

func (m *machine) resume() {
	m.clearLack()
	m.State = Running
}

// passOver leaves the current step or undo behind without its having finished.
func (m *machine) passOver(kind Kind) {
	if kind == StepSkipped && m.tried() {
		kind = StepPassed // it may have half happened, so it can still be undone
	}
	m.note(kind)
	m.nextCall()
}

// finishCall moves on from a step, an undo or a handler that is done.
func (m *machine) finishCall() {
	m.gainsUndo = m.gainsUndo || m.AtUndoableStep()
	m.nextCall()
}

func (m *machine) nextCall() {
	m.resetProgress()
	switch m.Phase {
	case Forward:
		m.Cursor++
		m.Step = m.stepAtCursor()
	case Undoing:
		m.ToUndo = m.ToUndo[1:]
		m.Step = first(m.ToUndo)
	case Handling:
		m.end(m.Ending)
	}
}

func (m *machine) resetProgress() {
	m.resume()
	m.Progress = Progress{}
	m.Cause = ""
	m.used = 0
	m.changed = true
}

func (m *machine) tried() bool { return m.used > 0 || m.Tried || m.Fanout != nil }

func first(names []string) string {
	if len(names) == 0 {
		return ""
	}
	return names[0]
}

// leaveToOthers gives the run back for a worker that knows what this one lacks, until patience runs out.
func (m *machine) leaveToOthers(what string) {
	if m.waitForOthers(what) {
		return
	}
	m.die(Unmatched, failure{cause: fmt.Sprintf("for %v no worker has known %s", Patience, what)})
}

// waitForOthers releases the run for a worker that has what this one lacks. It reports false, and
// releases nothing, once the run has waited for [Patience].
func (m *machine) waitForOthers(what string) (patient bool) {
	if m.Lacks == "" || m.env.OthersWork {
		m.LackedSince = m.env.Now
	}
	m.Lacks = what
	waited := m.env.Now.Sub(m.LackedSince)
	if waited >= Patience {
		m.clearLack()
		return false
	}
	queue := m.Queue
	if m.State.Live() && !m.claimed {
		queue = ControlQueue
	}
	m.release(queue, min(max(waited/10, 250*time.Millisecond), time.Minute))
	return true
}

func (m *machine) clearLack() {
	if m.Lacks != "" {
		m.Lacks = ""
		m.LackedSince = time.Time{}
		m.changed = true
	}
}
