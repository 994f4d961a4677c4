package flow

import (
	"errors"
	"time"

	"github.com/subscriber/subscriber/internal/outcome"
	"github.com/subscriber/subscriber/internal/retry"
	"github.com/subscriber/subscriber/internal/text"
)

// Started is the first event of a run from [New]. It leaves the run ready to be created.
type Started struct{ Delay time.Duration }

func (e Started) apply(m *machine) error {
	if deadline := m.env.Recipe.Deadline; deadline > 0 {
		m.Deadline = m.env.Now.Add(deadline)
	}
	m.Unchecked = m.Unchecked || !m.knowsRecipe()
	// A wait begins only after the delay, and once the run has its key.
	later := e.Delay > 0 || m.StoreKey != ""
	if m.Unchecked || later && m.env.Recipe.Steps[0].Call == nil {
		m.release(ControlQueue, 0)
	} else {
		m.proceed()
	}
	if e.Delay > 0 {
		m.release(m.Queue, e.Delay)
	}
	return nil
}

// Claimed is the first event after a claim.
type Claimed struct{}

func (Claimed) apply(m *machine) error {
	m.claimed = true
	if m.State.Live() {
		m.followDeploy()
	}
	m.proceed()
	return nil
}

// Checked reports the key and priority that the recipe gives the run, or with Cause that it refuses the input.
type Checked struct {
	Key         string
	Priority    int
	HasPriority bool
	Cause       string
}

func (e Checked) apply(m *machine) error {
	switch {
	case m.Interrupted():
	case e.Cause != "":
		m.die(Rejected, failure{cause: e.Cause})
	default:
		m.accept(e)
	}
	m.proceed()
	return nil
}

func (m *machine) accept(e Checked) {
	keyBefore := m.StoreKey
	m.Accept(e)
	m.changed = true
	if deadline := m.env.Recipe.Deadline; deadline > 0 && m.Deadline.IsZero() {
		m.Deadline = m.Created.Add(deadline)
	}
	if m.StoreKey != keyBefore {
		m.release(ControlQueue, 0) // only the store knows whether the key is free
	}
}

// Considered reports whether a step's condition holds and when its sleep ends,
// or with Cause that they cannot be computed.
type Considered struct {
	Skip  bool
	Until time.Time
	Cause string
}

func (e Considered) apply(m *machine) error {
	switch {
	case m.Interrupted():
	case e.Cause != "":
		m.fail(Rejected, failure{cause: e.Cause})
	case e.Skip:
		m.passOver(StepSkipped)
	default:
		m.Considered = true
		if !e.Until.IsZero() {
			m.Wait = &Wait{Until: e.Until}
		}
	}
	m.proceed()
	return nil
}

// Returned reports an attempt at a step, an undo or a handler.
type Returned struct {
	Start time.Time
	Took  time.Duration
	// Err is nil after a success, and Cause is its text as it may be stored.
	Err   error
	Cause string

	Output []byte // the inside of a list
	Result int    // see [Entry]
	Fanout *Fanout
}

func (e Returned) apply(m *machine) error {
	if m.State.Live() {
		m.returned(e)
	}
	m.proceed()
	return nil
}

func (m *machine) returned(e Returned) {
	call := m.currentCall()
	decision := retry.Decide(call.Retry, m.used+1, e.Err)
	delay := decision.After + time.Duration(m.env.Random*float64(decision.Jitter))
	switch {
	case decision.Verdict == retry.Done:
		m.succeed(e)
		return
	case decision.Verdict == retry.Excused || m.Interrupted():
		m.Tried = true
		if !m.Interrupted() {
			m.release(call.Queue, delay)
		}
		return
	}

	m.used++
	m.Cause = e.Cause
	m.noteFailure(Attempt{m.Step, m.Phase == Undoing, m.used, e.Start.UnixMicro(), int64(e.Took), text.Shorten(e.Cause, 1000)})
	f := failure{cause: e.Cause, unrecoverable: decision.Verdict == retry.Unrecoverable}
	if exit, ok := errors.AsType[*outcome.ExitError](e.Err); ok {
		f.exitCode = exit.Code
	}
	switch {
	case m.pastDeadline():
		m.missDeadline()
	case decision.Verdict == retry.Again:
		m.release(call.Queue, delay)
	case decision.Verdict == retry.Exhausted:
		m.fail(Exhausted, f)
	default:
		m.fail(Rejected, f)
	}
}

// currentCall returns the call that a worker with the recipe was given.
func (m *machine) currentCall() *Call {
	switch m.Phase {
	case Undoing:
		return m.env.Recipe.step(m.Step).Undo
	case Handling:
		return m.env.Recipe.Handler.Call
	}
	return m.env.Recipe.step(m.Step).Call
}

func (m *machine) succeed(e Returned) {
	kind := StepDone
	if m.Phase == Undoing {
		kind = StepUndone
	}
	m.record(Entry{kind, m.Step, m.used + 1, e.Start.UnixMicro(), e.Took, e.Output, e.Result})
	if e.Fanout != nil {
		m.beginFanout(*e.Fanout)
	} else {
		m.finishCall()
	}
}

// ReturnedLate reports an attempt whose worker has lost the lease. A success
// still counts if nobody else is at work on the run. Otherwise the attempt is
// given back, since it was the worker's own trouble that ended it.
type ReturnedLate struct {
	Place   Place
	Success *Returned
}

func (e ReturnedLate) apply(m *machine) error {
	presumedDead := m.State == Dead && m.AwaitsReport
	if m.Place() != e.Place || m.Fanout != nil || m.State != Running && !presumedDead {
		return nil
	}
	waited := m.AwaitsReport
	m.revive()
	m.changed = true
	if e.Success != nil && m.Holder == "" {
		m.succeed(*e.Success)
		m.wake()
		return nil
	}
	m.used = max(m.used-1, 0)
	m.Tried = true
	if waited {
		m.wake()
	}
	return nil
}

// Postponed reports that the holder cannot do its task now, through no fault of
// the run's. Lacks, if set, is what another worker may have.
type Postponed struct {
	After time.Duration
	Lacks string
}

func (e Postponed) apply(m *machine) error {
	switch {
	case m.State.Live() && m.Interrupted():
	case m.State.Live() && e.Lacks != "":
		m.leaveToOthers(e.Lacks)
	default:
		m.release(m.Queue, e.After)
	}
	m.proceed()
	return nil
}

// Answered reports that the response has been sent.
type Answered struct{}

func (Answered) apply(m *machine) error {
	m.Answer = false
	m.clearLack()
	m.proceed()
	return nil
}

// Published reports that the dead-letter queue has the run.
type Published struct{}

func (Published) apply(m *machine) error {
	m.Publish = false
	m.clearLack()
	m.proceed()
	return nil
}
