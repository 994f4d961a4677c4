package flow

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	"github.com/subscriber/subscriber/internal/splice"
)

const signalType = "signal."

func (m *machine) refuse(format string, args ...any) error {
	return fmt.Errorf("%w: run %q %s", ErrRefused, m.ID, fmt.Sprintf(format, args...))
}

// Signal gives a run the value for the step that awaits Name. Only the first one counts.
type Signal struct {
	Name  string
	Value []byte // compact JSON
}

func (e Signal) apply(m *machine) error {
	if m.Find(SignalKept, e.Name) != nil {
		return nil
	}
	if m.State.Live() {
		m.followDeploy()
	}
	if why := m.RefusesSignal(e.Name, m.env.Now); why != "" {
		return m.refuse("%s", why)
	}
	entry := fmt.Appendf(nil, `{"type":%s,"value":%s}`, splice.Quote(signalType+e.Name), e.Value)
	if err := m.Fits(entry); err != nil {
		return err
	}
	m.record(Entry{Kind: SignalKept, Step: e.Name, At: m.env.Now.UnixMicro(), Output: entry, Result: len(e.Value) + len("}")})
	if m.State == Waiting && m.Step == e.Name {
		m.State = Running
		m.wake()
	}
	return nil
}

// RefusesSignal says why the run would never take a signal, or returns "".
func (r *Run) RefusesSignal(name string, now time.Time) string {
	i := r.Plan.Index(name)
	switch {
	case r.State.Final():
		return fmt.Sprintf("is %s", r.State)
	case r.Ending != "":
		return fmt.Sprintf("is on its way to being %s", r.Ending)
	case slices.Contains(r.Plan.Signals, name):
		return ""
	case i < 0 || !r.Plan.Steps[i].Await && !r.waitsForSignal(name) || r.Plan.removes(name):
		return fmt.Sprintf("has no step that awaits %.100q", name)
	case i < r.Cursor && r.Find(StepDone, name) == nil:
		return fmt.Sprintf("has passed the wait for %q", name)
	case i < r.Cursor || i == r.Cursor && r.Wait != nil && !r.Wait.Until.IsZero() && !now.Before(r.Wait.Until):
		return fmt.Sprintf("has timed out waiting for %q", name)
	}
	return ""
}

// waitsForSignal is true even after a deploy has made the step a call, since only the signal can wake the run.
func (r *Run) waitsForSignal(name string) bool {
	return r.State == Waiting && r.Step == name && r.Wait != nil && r.Wait.Signal
}

// Cancel ends a run, after undoing what it has done unless NoUndo is set.
type Cancel struct {
	NoUndo  bool
	Awaited bool // see [Stop]
}

func (e Cancel) apply(m *machine) error {
	switch {
	case m.State == Cancelled:
		return nil
	case m.State.Final():
		return m.refuse("is already %s", m.State)
	}
	m.ByParent = false
	m.cancel(e.NoUndo, e.Awaited)
	return nil
}

// cancel ends the run at once if there is nothing to undo or to wait for. Otherwise it turns it around.
func (m *machine) cancel(noUndo, awaited bool) {
	m.followDeploy()
	if m.Ending != Cancelled || noUndo {
		m.note(WasCancelled)
	}
	m.NoUndo = noUndo
	if noUndo || len(m.Undoable()) == 0 && !m.mustStopFirst(awaited) {
		m.end(Cancelled)
		// A parent that stops its children looks at them afterwards by itself.
		m.TellParent = m.TellParent && (!m.ByParent || m.Holder != "")
		if m.Fanout != nil && m.Fanout.Stopping {
			m.Fanout = stopping(m.FamilyOf(m.Fanout.Label)) // they are told again, to undo nothing
		}
		m.wakeOrProceed()
		return
	}
	m.Ending = Cancelled
	// An undo that is under way goes on undisturbed.
	if m.Phase == Forward || m.State == Dead {
		m.restartCall()
		m.wakeOrProceed()
	}
	m.changed = true
}

// mustStopFirst reports whether a step of the run or of its children may be
// running, and its parent's undo or the next run of its key must not begin beside that.
func (m *machine) mustStopFirst(awaited bool) bool {
	if m.Fanout != nil {
		return m.Fanout.Waits() && (awaited || m.StoreKey != "")
	}
	return awaited && m.inCall() && !m.mine
}

func (m *machine) wakeOrProceed() {
	if m.mine {
		m.proceed()
	} else {
		m.wake()
	}
}

// Stop is what a parent that ends as Ending does to a child: it cancels one that
// has not ended, and undoes one that is done.
type Stop struct {
	Ending State
	NoUndo bool
	// Awaited means that the parent goes on once the child has ended, so the child ends only when its step has stopped.
	Awaited bool
}

// StopForChildren returns what a run that stops its children does to each.
func (r *Run) StopForChildren() Stop {
	return Stop{Ending: cmp.Or(r.Ending, r.State), NoUndo: r.NoUndo, Awaited: r.State.Live()}
}

func (e Stop) apply(m *machine) error {
	cleaningUp := m.Ending != "" && (m.State != Dead || m.Phase != Handling)
	switch {
	case m.State == Done && !e.NoUndo:
		m.undoFinished(e.Ending)
	case m.State.Final(), cleaningUp && !e.NoUndo:
		if m.mine {
			m.proceed()
		}
	default:
		m.ByParent = true
		m.cancel(e.NoUndo, e.Awaited)
	}
	return nil
}

// undoFinished turns a child that is done around, if it has anything to undo.
func (m *machine) undoFinished(ending State) {
	m.followDeploy()
	if len(m.undoable(false)) == 0 {
		return
	}
	m.State = Running
	m.Ending = ending
	m.ByParent = true
	m.TellParent = false
	if ending == Failed {
		m.Failure = "undone, since its parent failed"
	}
	if m.Key != "" {
		m.askForKey()
		m.Holder = "" // only the store knows whether the key is free
	}
	m.wake()
}

// Resend makes a dead run go on from the call that failed, with fresh attempts.
type Resend struct{}

func (Resend) apply(m *machine) error {
	if m.State != Dead {
		return m.refuse("is %s, not dead", m.State)
	}
	m.note(WasResent)
	m.restartCall()
	m.wake()
	return nil
}

// restartCall gives the current call a fresh start.
func (m *machine) restartCall() {
	if m.State == Dead {
		m.Tried = m.Tried || m.used > 0
		m.used = 0
	}
	if m.State == Dead && m.Wait != nil && m.Wait.Signal {
		m.Wait = nil // its timeout begins anew, while a sleep keeps its end
	}
	m.revive()
	if !m.env.Now.Before(m.Deadline) {
		m.Deadline = time.Time{} // it would only fail again at once
	}
}

// revive makes the run a running one again, and clears what a death has left on it.
func (m *machine) revive() {
	if m.State == Dead {
		m.Cause = ""
		m.ExitCode = 0
		m.Reason = ""
		m.Publish = false
	}
	m.AwaitsReport = false
	m.Abandoned = false
	m.resume()
}

// Skip passes the call at which a run is dead, or waits for a worker that knows it.
type Skip struct{}

func (Skip) apply(m *machine) error {
	switch {
	case m.Blocked && m.State.Live():
		return m.refuse("waits for its key, and only a run that is dead or waits for a worker can skip a step")
	case m.State != Dead && (!m.State.Live() || m.Lacks == ""):
		return m.refuse("is %s, and only a run that is dead or waits for a worker can skip a step", m.State)
	case m.Unchecked && len(m.Failures) == 0, m.Step == "":
		return m.refuse("is at no step yet; resend or cancel it")
	}
	if m.State.Live() {
		m.Holder = "" // what that worker reports would be about the skipped step
	}
	m.restartCall()
	if m.Phase == Undoing {
		m.passOver(UndoPassed)
	} else {
		m.passOver(StepPassed)
	}
	m.wake()
	return nil
}

// Redeployed wakes a run that sleeps, waits or backs off at a step which the recipe has removed.
type Redeployed struct{}

func (Redeployed) apply(m *machine) error {
	waits := m.State == Waiting && m.Wait != nil
	backsOff := m.State == Running && m.Holder == "" && m.used > 0
	if (waits || backsOff) && slices.Contains(m.env.Recipe.Removed, m.Step) {
		m.wake()
	}
	return nil
}

// IfUnchanged is an event that applies only if the run's state has last changed at the given time.
type IfUnchanged struct {
	Changed time.Time
	Event   Event
}

func (e IfUnchanged) apply(m *machine) error {
	if !m.Changed.Equal(e.Changed) {
		return m.refuse("has changed meanwhile")
	}
	return e.Event.apply(m)
}
